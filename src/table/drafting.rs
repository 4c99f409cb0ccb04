//! What every write goes through: a draft of the latest commit, the work, publishing, and the commit.

use std::time::{Duration, Instant};

use super::{Head, Table, blocking};
use crate::error::Result;
use crate::exec::explain::Explain;
use crate::load::options::{LoadOptions, LoadReport};
use crate::load::publish;
use crate::revise::compact;
use crate::store::commit::command::Command;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::workspace::Placement;

/// How a write is to land.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    pub is_dry_run: bool,
    pub defers: bool,
    pub retain: Option<Duration>,
    pub explain: Option<Explain>,
}

pub(super) struct Written<T> {
    pub result: T,
    pub notes: Vec<String>,
    /// A note, if the write stands but tidying up after it failed.
    pub untidy: Option<String>,
    /// The plans that ran, if they were asked for.
    pub plans: String,
    /// The time from the end of the last plan on.
    pub committing: Duration,
}

impl LoadOptions {
    pub(super) fn manner(&self) -> Manner {
        Manner {
            is_dry_run: self.dry_run || self.explain == Some(Explain::Plan),
            defers: self.defer,
            retain: self.retain,
            explain: self.explain,
        }
    }
}

impl<T> Written<T> {
    /// Adds the notes and the plan to a load's report.
    pub(super) fn tell(self, report: &mut LoadReport, manner: Manner, began: Instant) {
        report
            .notes
            .extend(self.notes.into_iter().chain(self.untidy));
        report.plan = manner.explain.map(|explain| {
            let LoadReport {
                inserted,
                updated,
                deleted,
                unchanged,
                late,
                ..
            } = *report;
            let figures = match explain {
                Explain::Plan => String::new(),
                Explain::Analyze => format!(
                    ", metrics=[inserted={inserted}, updated={updated}, deleted={deleted}, \
                     unchanged={unchanged}, late={late}, elapsed={:.2?}, whole_load={:.2?}]",
                    self.committing,
                    began.elapsed()
                ),
            };
            let below = self.plans.lines().map(|line| format!("  {line}\n"));
            format!(
                "Commit: load={}{figures}\n{}",
                report.load,
                String::from_iter(below)
            )
        });
    }
}

impl Table {
    /// Dropping the future cancels the write, unless its commit has begun.
    pub(super) async fn write<T: Send + 'static>(
        &mut self,
        command: Command,
        manner: Manner,
        work: impl FnOnce(&mut Draft) -> Result<Decision<T>> + Send + 'static,
    ) -> Result<Written<T>> {
        self.check_present("a write")?;
        let mut table = self.clone();
        let cancellation = table
            .resources
            .cancellation
            .unwrap_or_default()
            .child_token();
        table.resources.cancellation = Some(cancellation.clone());
        let _cancel_when_dropped = cancellation.drop_guard();
        let span = tracing::info_span!("write", %command, table = self.storage.show(""));
        let (written, head) = blocking(move || {
            let _span = span.entered();
            let table = table.newer()?.unwrap_or(table);
            table.draft_and_commit(command, manner, work)
        })
        .await?;
        self.head = head;
        Ok(written)
    }

    fn draft_and_commit<T>(
        &self,
        command: Command,
        manner: Manner,
        work: impl FnOnce(&mut Draft) -> Result<Decision<T>>,
    ) -> Result<(Written<T>, Head)> {
        let state = self.state().clone();
        let mut draft = Draft::begin(
            &self.storage,
            self.commit(),
            state,
            &self.resources,
            manner.is_dry_run,
        )?;
        draft.retain = manner.retain;
        draft.workspace.context.explain = manner.explain;
        if manner.defers {
            publish::defer(&mut draft);
        }
        let context = draft.workspace.context.clone();
        let mut notes = Vec::new();
        let mut planned = Instant::now();
        let landed = draft.run(command, |draft| {
            let was_full = draft.workspace.placement == Placement::Published;
            let decision = work(draft).and_then(|decision| finish(draft, command, decision))?;
            let is_published = draft.workspace.placement == Placement::Published;
            if manner.defers && is_published && matches!(decision, Decision::Commit(_)) {
                let why = match was_full {
                    true => "so much was waiting that reading would slow",
                    false => "the columns changed, so every file was written again",
                };
                notes.push(format!("published, and not deferred: {why}"));
            }
            context.check_cancelled()?;
            planned = Instant::now();
            Ok(decision)
        })?;
        let untidy =
            |error| format!("the write stands, but old files are left until the next one: {error}");
        let written = Written {
            result: landed.result,
            notes,
            untidy: landed.untidy.map(untidy),
            plans: context.explained(),
            committing: planned.elapsed(),
        };
        Ok((
            written,
            landed
                .commit
                .map_or_else(|| self.head.clone(), Head::Committed),
        ))
    }
}

/// Publishes what waits, or adds to it, and merges files where that pays.
fn finish<T>(draft: &mut Draft, command: Command, decision: Decision<T>) -> Result<Decision<T>> {
    let placement = draft.workspace.placement;
    // Even a write that has nothing else to do publishes.
    let must_publish = placement == Placement::Published
        && draft.state.waiting.is_some()
        && command != Command::Init;
    let result = match decision {
        _ if draft.is_dry_run => return Ok(decision),
        Decision::Discard(_) if !must_publish => return Ok(decision),
        Decision::Commit(result) | Decision::Discard(result) => result,
    };
    settle(draft, command)?;
    Ok(Decision::Commit(result))
}

/// What follows each write that a draft takes.
pub(super) fn settle(draft: &mut Draft, command: Command) -> Result<()> {
    match draft.workspace.placement {
        Placement::Published => publish::now(draft)?,
        Placement::Deferred => publish::later(draft),
    }
    if matches!(
        command,
        Command::Snapshot | Command::Apply | Command::Import | Command::Sync | Command::Publish
    ) {
        compact::when_it_pays(draft)?;
    }
    Ok(())
}
