//! The methods that change a table.

use super::{Head, Table, blocking};
use crate::error::{Result, counted};
use crate::input::Input;
use crate::load::options::{LoadOptions, LoadReport, Revision};
use crate::load::{self, import};
use crate::model::ledger::Kind;
use crate::model::time::Time;
use crate::revise::{compact, forget, withdraw};
use crate::store::commit::command::Command;
use crate::store::commit::draft::{Decision, Draft};

/// Whether a command changes the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Do it.
    Write,
    /// Do it, and keep the files that it replaces for so long. `erase` and `expire` keep none.
    WriteRetaining(std::time::Duration),
    /// Report what it would do, and change nothing.
    DryRun,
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
        self.revise(Command::Undo, mode, move |draft| {
            withdraw::undo(draft, load)
        })
        .await
    }

    /// Forgets everything that is dated after `to`.
    pub async fn rollback(&mut self, to: impl Into<Time>, mode: Mode) -> Result<Revision> {
        let to = to.into();
        self.revise(Command::Rollback, mode, move |draft| {
            withdraw::rollback(draft, to)
        })
        .await
    }

    /// Removes for good every trace of the keys in `keys`, which has the key columns. Later loads skip them.
    pub async fn erase(&mut self, keys: impl Into<Input>, mode: Mode) -> Result<Revision> {
        let (keys, mode) = (keys.into(), mode.without_retaining());
        self.revise(Command::Erase, mode, move |draft| {
            forget::erase(draft, &keys)
        })
        .await
    }

    /// Drops the versions that ended by `before`. Earlier times are refused from then on.
    pub async fn expire(&mut self, before: impl Into<Time>, mode: Mode) -> Result<Revision> {
        let (before, mode) = (before.into(), mode.without_retaining());
        self.revise(Command::Expire, mode, move |draft| {
            forget::expire(draft, before)
        })
        .await
    }

    /// Merges live files by key, moves ended versions out of them, and joins small files. Loads do
    /// the same when it pays. It changes no answer.
    pub async fn compact(&mut self, mode: Mode) -> Result<Revision> {
        self.revise(Command::Compact, mode, |draft| {
            let before = draft.state.files.len();
            let has_changed = compact::fully(draft)?;
            let note = if has_changed {
                format!(
                    "{} became {}",
                    counted(before, "file"),
                    draft.state.files.len()
                )
            } else {
                "the table is compact already".into()
            };
            let revision = Revision {
                notes: vec![note],
                ..Revision::default()
            };
            Ok(if has_changed {
                Decision::Commit(revision)
            } else {
                Decision::Discard(revision)
            })
        })
        .await
    }

    async fn load(&mut self, kind: Kind, input: Input, options: LoadOptions) -> Result<LoadReport> {
        let (repeated, mode) = (
            self.options.clone(),
            if options.dry_run {
                Mode::DryRun
            } else {
                options.retain.map_or(Mode::Write, Mode::WriteRetaining)
            },
        );
        let work = move |draft: &mut Draft| {
            let decision = if kind == Kind::Import {
                import::run(draft, &input, &options, &repeated)
            } else {
                load::run(draft, kind, &input, &options, &repeated)
            }?;
            if matches!(decision, Decision::Commit(_)) && !draft.is_dry_run {
                compact::when_it_pays(draft)?;
            }
            Ok(decision)
        };
        let (mut report, untidy) = self.write(kind.into(), mode, work).await?;
        report.notes.extend(untidy);
        Ok(report)
    }

    async fn revise(
        &mut self,
        command: Command,
        mode: Mode,
        work: impl FnOnce(&mut Draft) -> Result<Decision<Revision>> + Send + 'static,
    ) -> Result<Revision> {
        let (mut revision, untidy) = self.write(command, mode, work).await?;
        if let Some(untidy) = untidy.as_ref().filter(|_| command.forgets()) {
            return Err(crate::Error::new(
                crate::ErrorKind::Failed,
                format!("{untidy}; run this {command} again to finish it"),
            ));
        }
        revision.notes.extend(untidy);
        Ok(revision)
    }

    /// Returns what `work` gave, and a note if the write stands but tidying up after it failed.
    pub(super) async fn write<T: Send + 'static>(
        &mut self,
        command: Command,
        mode: Mode,
        work: impl FnOnce(&mut Draft) -> Result<Decision<T>> + Send + 'static,
    ) -> Result<(T, Option<String>)> {
        let table = self.clone();
        let landed = blocking(move || {
            let table = table.newer()?.unwrap_or(table);
            let mut draft = Draft::begin(
                &table.storage,
                table.commit(),
                table.state().clone(),
                &table.resources,
                mode == Mode::DryRun,
            )?;
            draft.retain = if let Mode::WriteRetaining(time) = mode {
                Some(time)
            } else {
                None
            };
            draft.run(command, work)
        });
        let landed = landed.await?;
        if let Some(commit) = landed.commit {
            self.head = Head::Committed(commit);
        }
        Ok((
            landed.result,
            landed.untidy.map(|error| {
                format!("the write stands, but old files are left until the next one: {error}")
            }),
        ))
    }
}

impl Mode {
    fn without_retaining(self) -> Self {
        if self == Self::DryRun {
            self
        } else {
            Self::Write
        }
    }
}
