//! The methods that change a table.

use std::time::{Duration, Instant};

use super::Table;
use super::drafting::Manner;
use crate::error::{Error, ErrorKind, Result, counted};
use crate::input::Input;
use crate::load::options::{LoadOptions, LoadReport, Revision};
use crate::load::{self, import, remember};
use crate::model::ledger::Kind;
use crate::model::time::Time;
use crate::revise::alter::options::Alteration;
use crate::revise::{alter, compact, forget, withdraw};
use crate::store::commit::command::Command;
use crate::store::commit::draft::{Decision, Draft};

/// Whether a command changes the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Do it.
    Write,
    /// Do it, and keep the files that it replaces for so long. `erase` and `expire` keep none.
    WriteRetaining(Duration),
    /// Report what it would do, and change nothing.
    DryRun,
    /// Do it without rewriting any data file, as [`LoadOptions::defer`] does. Only `undo` and
    /// `rollback` can wait; the other commands take it for [`Mode::Write`].
    Defer,
}

impl Mode {
    fn manner(self, command: Command) -> Manner {
        Manner {
            is_dry_run: self == Self::DryRun,
            defers: self == Self::Defer && matches!(command, Command::Undo | Command::Rollback),
            retain: match self {
                Self::WriteRetaining(time) if !command.forgets() => Some(time),
                _ => None,
            },
            explain: None,
        }
    }
}

impl Table {
    /// Loads a full copy of the source: at its time, the keys that it holds have its values and all others are deleted.
    pub async fn snapshot(
        &mut self,
        input: impl Into<Input>,
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        self.load(Kind::Snapshot, input.into(), options.clone())
            .await
    }

    /// Loads new, changed and deleted rows, each at its own time.
    pub async fn apply(
        &mut self,
        input: impl Into<Input>,
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        self.load(Kind::Apply, input.into(), options.clone()).await
    }

    /// Starts the table from a history kept elsewhere, whose rows have a start and an end.
    pub async fn import(
        &mut self,
        input: impl Into<Input>,
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        self.load(Kind::Import, input.into(), options.clone()).await
    }

    /// Withdraws a load, as if it had never happened.
    pub async fn undo(&mut self, load: u64, mode: Mode) -> Result<Revision> {
        let work = move |draft: &mut Draft| withdraw::undo(draft, load);
        self.revise(Command::Undo, mode, work).await
    }

    /// Forgets everything that is dated after `to`.
    pub async fn rollback(&mut self, to: impl Into<Time>, mode: Mode) -> Result<Revision> {
        let to = to.into();
        let work = move |draft: &mut Draft| withdraw::rollback(draft, to);
        self.revise(Command::Rollback, mode, work).await
    }

    /// Removes for good every trace of the keys in `keys`, which has the key columns. Later loads skip them.
    pub async fn erase(&mut self, keys: impl Into<Input>, mode: Mode) -> Result<Revision> {
        let keys = keys.into();
        let work = move |draft: &mut Draft| forget::erase(draft, &keys);
        self.revise(Command::Erase, mode, work).await
    }

    /// Drops the versions that ended by `before`. Earlier times are refused from then on.
    pub async fn expire(&mut self, before: impl Into<Time>, mode: Mode) -> Result<Revision> {
        let before = before.into();
        let work = move |draft: &mut Draft| forget::expire(draft, before);
        self.revise(Command::Expire, mode, work).await
    }

    /// Renames, adds or drops columns, or changes which of them are compared.
    pub async fn alter(&mut self, alteration: &Alteration, mode: Mode) -> Result<Revision> {
        let alteration = alteration.clone();
        let work = move |draft: &mut Draft| alter::run(draft, &alteration);
        self.revise(Command::Alter, mode, work).await
    }

    /// Brings the files that outside readers see up to date with the deferred writes.
    pub async fn publish(&mut self, mode: Mode) -> Result<Revision> {
        let work = |draft: &mut Draft| {
            let Some(waiting) = draft.state.waiting else {
                return Ok(Decision::Discard(Revision::noting("nothing waits")));
            };
            let verb = if draft.is_dry_run {
                "would publish"
            } else {
                "published"
            };
            let note = format!("{verb} {}", counted(waiting.loads, "deferred load"));
            Ok(Decision::Commit(Revision::noting(note)))
        };
        self.revise(Command::Publish, mode, work).await
    }

    /// Merges live files by key, moves ended versions out of them, and joins small files. Loads do
    /// the same when it pays. It changes no answer.
    pub async fn compact(&mut self, mode: Mode) -> Result<Revision> {
        let work = |draft: &mut Draft| {
            let before = counted(draft.state.files.len(), "file");
            if !compact::fully(draft)? {
                return Ok(Decision::Discard(Revision::noting(
                    "the table is compact already",
                )));
            }
            let note = format!("{before} became {}", draft.state.files.len());
            Ok(Decision::Commit(Revision::noting(note)))
        };
        self.revise(Command::Compact, mode, work).await
    }

    async fn load(
        &mut self,
        kind: Kind,
        mut input: Input,
        mut options: LoadOptions,
    ) -> Result<LoadReport> {
        let began = Instant::now();
        let manner = options.manner();
        let repeated = self.options.clone();
        let work = move |draft: &mut Draft| {
            if kind == Kind::Import {
                return import::run(draft, &input, &options, &repeated);
            }
            let remembers = remember::complete(&mut draft.state, kind, &mut input, &mut options)?;
            Ok(load::run(draft, kind, &input, &options, &repeated)?.or_commit(remembers))
        };
        let mut written = self.write(kind.into(), manner, work).await?;
        let mut report = std::mem::take(&mut written.result);
        written.tell(&mut report, manner, began);
        Ok(report)
    }

    async fn revise(
        &mut self,
        command: Command,
        mode: Mode,
        work: impl FnOnce(&mut Draft) -> Result<Decision<Revision>> + Send + 'static,
    ) -> Result<Revision> {
        let written = self.write(command, mode.manner(command), work).await?;
        if let Some(untidy) = written.untidy.as_ref().filter(|_| command.forgets()) {
            let message = format!("{untidy}; run this {command} again to finish it");
            return Err(Error::new(ErrorKind::Failed, message));
        }
        let mut revision = written.result;
        revision
            .notes
            .extend(written.notes.into_iter().chain(written.untidy));
        Ok(revision)
    }
}
