//! Many snapshots from one input, in one commit.

use std::time::Instant;

use super::Table;
use super::drafting;
use crate::error::Result;
use crate::input::Input;
use crate::load::copies::Copies;
use crate::load::options::{LoadOptions, LoadReport};
use crate::load::{publish, remember};
use crate::model::ledger::Kind;
use crate::model::time::Time;
use crate::store::commit::command::Command;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::workspace::Placement;

impl Table {
    /// Loads one snapshot for each date in `column`, oldest first. The column is not stored.
    ///
    /// The input is read once, and all of the loads land or none does. The last report has the plan.
    pub async fn snapshots_dated_by(
        &mut self,
        column: &str,
        input: impl Into<Input>,
        options: &LoadOptions,
    ) -> Result<Vec<(Time, LoadReport)>> {
        let began = Instant::now();
        let (column, mut input, mut options) = (column.to_owned(), input.into(), options.clone());
        let manner = options.manner();
        let repeated = self.options.clone();
        let work = move |draft: &mut Draft| {
            let state = &mut draft.state;
            let mut changes = remember::complete(state, Kind::Snapshot, &mut input, &mut options)?;
            let mut copies = Copies::stage(draft, &column, &input, &options, &repeated)?;
            let mut reports = Vec::new();
            while let Some((date, is_last)) = copies.next_date() {
                // A dry run writes no files, so each date meets the table as it is.
                let before = draft.is_dry_run.then(|| draft.state.clone());
                draft.workspace.placement = Placement::Published;
                if !draft.state.files.is_empty() && (options.defer || !is_last) {
                    publish::defer(draft);
                }
                let report = match copies.load_next(draft)? {
                    Decision::Discard(report) => report,
                    Decision::Commit(report) => {
                        changes = true;
                        if !is_last && !draft.is_dry_run {
                            drafting::settle(draft, Command::Snapshot)?;
                        }
                        report
                    }
                };
                reports.push((date, report));
                if let Some(before) = before {
                    draft.state = before;
                }
            }
            Ok(Decision::Discard(reports).or_commit(changes))
        };
        let mut written = self.write(Command::Snapshot, manner, work).await?;
        let mut reports = std::mem::take(&mut written.result);
        if let Some((_, last)) = reports.last_mut() {
            written.tell(last, manner, began);
        }
        Ok(reports)
    }
}
