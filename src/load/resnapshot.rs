//! A connector's snapshot says nothing of the keys that it lacks: they were deleted while it was away, or
//! the snapshot was filtered. So its keys are tried as a snapshot of keys alone, at its place in the log.

use super::options::{Limit, LoadOptions, LoadReport, Resnapshot};
use crate::error::{Result, counted, refuse};
use crate::input::Input;
use crate::input::change_log::{LogSnapshot, Outline};
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, SyncMark};
use crate::model::settings::TableOptions;
use crate::model::time::{Form, Time};
use crate::store::commit::draft::{Decision, Draft};

/// The snapshots of a log that may lack a key, if the table `is_blank` before it or not.
pub(super) fn doubtful(
    outline: &Outline,
    options: &LoadOptions,
    is_blank: bool,
) -> Vec<LogSnapshot> {
    let mut snapshots = outline.snapshots();
    snapshots.retain(|snapshot| match options.resnapshot {
        Some(said) => said == Resnapshot::Whole,
        None => snapshot.is_whole() && !(is_blank && outline.earliest >= Some(snapshot.time())),
    });
    snapshots
}

/// Follows the load of a log with the deletes that its snapshots call for, or refuses it.
pub(super) fn settle(
    draft: &mut Draft,
    mut decision: Decision<LoadReport>,
    snapshots: Vec<LogSnapshot>,
    input: &Input,
    options: &LoadOptions,
) -> Result<Decision<LoadReport>> {
    for snapshot in snapshots {
        let is_repeat = matches!(decision, Decision::Discard(_));
        let clock = &draft.state.settings.clock;
        let at = Time::new(snapshot.time(), Form::Instant);
        let (when, before) = (clock.show(clock.tick(at)), draft.state.clone());
        if (is_repeat && options.resnapshot.is_none()) || before.settings.columns.is_empty() {
            break;
        }
        // A later run of `sync` has settled which keys exist.
        let mut runs = before
            .ledger
            .in_force()
            .filter_map(|load| Some((load.at, load.sync.as_deref()?)));
        let is_later =
            |(tick, mark): (_, &SyncMark)| tick >= clock.tick(at) && mark.read_at > snapshot.time();
        if options.resnapshot.is_none() && runs.any(is_later) {
            continue;
        }
        drop(runs);
        let of_keys = LoadOptions {
            at: Some(at),
            keys_only: true,
            is_live: true,
            reading: Some(snapshot.reading()),
            log_snapshot: Some(snapshot),
            max_deletes: Some(Limit::Percent(100.0)),
            set: options.set.clone(),
            filter: options.filter.clone(),
            deleted_when: options.deleted_when.clone(),
            exclude: options.exclude.clone(),
            allow_future: options.allow_future,
            ..LoadOptions::default()
        };
        super::run(
            draft,
            Kind::Snapshot,
            input,
            &of_keys,
            &TableOptions::default(),
        )?;
        // The load's own count includes the keys that later changes keep.
        let alive = before.open_rows();
        let lacking = alive.saturating_sub(draft.state.open_rows());
        let keys = counted(lacking, "key");
        match options.resnapshot {
            None if lacking > 0 => refuse!(
                "the log has a snapshot of {when} that lacks {keys} of the table; if it is of the whole source, pass \
                 [`resnapshot`] whole to delete what it lacks, and if it was filtered, [`resnapshot`] part"
            ),
            Some(_)
                if options
                    .max_deletes
                    .is_some_and(|most| most.is_exceeded(lacking, alive)) =>
            {
                refuse!(
                    "the log's snapshot of {when} would delete {lacking} of {alive} rows; if it is complete, pass \
                 [`max_deletes`] {lacking}"
                )
            }
            Some(_) if lacking > 0 || !is_repeat => {
                let (Decision::Commit(mut report) | Decision::Discard(mut report)) = decision;
                let loads = &mut draft.state.ledger.loads;
                let number = loads.len();
                loads[number - 1].counts = Counts {
                    deleted: lacking,
                    ..Default::default()
                };
                (report.deleted, report.skipped) = (report.deleted + lacking, false);
                report.notes.push(format!(
                    "load {number} deleted {keys} that the snapshot of {when} lacks"
                ));
                decision = Decision::Commit(report);
            }
            _ => draft.state = before,
        }
    }
    Ok(decision)
}
