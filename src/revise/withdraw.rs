//! `undo` and `rollback`: take facts out of force, then fold the keys that they spoke of.

use crate::error::{Result, counted, listed, refuse};
use crate::load::admit::check_withdrawable;
use crate::load::options::Revision;
use crate::load::refold;
use crate::model::ledger::{Kind, Load, Standing, check_kept, undo_note};
use crate::model::time::Time;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

pub(crate) fn undo(draft: &mut Draft, number: u64) -> Result<Decision<Revision>> {
    let (before, clock) = (
        draft.state.ledger.clone(),
        draft.state.settings.clock.clone(),
    );
    let Some(load) = draft
        .state
        .ledger
        .loads
        .iter_mut()
        .find(|load| load.number == number)
    else {
        refuse!(
            "there is no load {number}; `zipper log` lists the table's {}",
            counted(before.loads.len(), "load")
        );
    };
    match load.standing {
        // So that running it again after a crash succeeds.
        Standing::Undone => {
            return Ok(Decision::Discard(Revision::noting(format!(
                "load {number} is already undone"
            ))));
        }
        Standing::ReplacedBy(other) => {
            refuse!("load {number} is no longer in force: load {other} replaced it")
        }
        Standing::RolledBack => refuse!("load {number} is no longer in force: it was rolled back"),
        Standing::InForce | Standing::CutAfter(_) => load.standing = Standing::Undone,
    }
    check_withdrawable(&before, &clock, load)?;
    // The loads of one run of `sync` go together.
    let run = load.sync.as_ref().map(|mark| mark.run);
    let is_of_run = |load: &&Load| load.sync.as_ref().is_some_and(|mark| Some(mark.run) == run);
    for load in before.in_force().filter(is_of_run) {
        check_withdrawable(&before, &clock, load)?;
        draft.state.ledger.loads[load.number as usize - 1].standing = Standing::Undone;
    }
    let revision = refold::draft(draft, &before)?;
    for number in &revision.loads {
        let ledger = &mut draft.state.ledger;
        ledger.record(Kind::Undo, None, undo_note(*number), draft.began);
    }
    Ok(Decision::Commit(revision))
}

pub(crate) fn rollback(draft: &mut Draft, to: Time) -> Result<Decision<Revision>> {
    let (before, clock) = (
        draft.state.ledger.clone(),
        draft.state.settings.clock.clone(),
    );
    let to = clock.period_end(to);
    check_kept(before.earliest, &clock, to)?;
    if before.horizon().is_none_or(|horizon| horizon <= to) {
        return Ok(Decision::Discard(Revision::noting(format!(
            "nothing is dated after {}",
            clock.show(to)
        ))));
    }
    for load in draft
        .state
        .ledger
        .loads
        .iter_mut()
        .filter(|load| load.last_tick().is_some_and(|last| last > to))
    {
        load.standing = if load.span.0 > to {
            Standing::RolledBack
        } else {
            Standing::CutAfter(to)
        };
    }
    let revision = refold::draft(draft, &before)?;
    draft.state.ledger.record(
        Kind::Rollback,
        Some(to),
        format!("touched loads {}", listed(&revision.loads)),
        draft.began,
    );
    Ok(Decision::Commit(revision))
}

/// The table as if no load after `last` had been made. The result's new files wait in `workspace`.
pub(crate) fn without_later_loads(
    workspace: &Workspace,
    state: &State,
    last: u64,
) -> Result<State> {
    let mut past = state.clone();
    let loads = past.ledger.loads.iter_mut();
    for load in loads.filter(|load| load.number > last && load.is_in_force()) {
        check_withdrawable(&state.ledger, &state.settings.clock, load)?;
        load.standing = Standing::Undone;
    }
    if past.ledger.in_force().count() < state.ledger.in_force().count() {
        refold::state(workspace, &mut past, &state.ledger)?;
    }
    Ok(past)
}
