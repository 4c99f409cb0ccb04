//! `undo` and `rollback`: take facts out of force, then fold the keys that they spoke of.

use crate::error::{Result, counted, listed, refuse};
use crate::load::merge::{Goal, Merge};
use crate::load::options::Revision;
use crate::load::splice;
use crate::load::stage::Staging;
use crate::model::clock::{Clock, Tick};
use crate::model::ledger::{Kind, Ledger, Standing, check_kept};
use crate::model::time::Time;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::commit::state::State;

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
            return Ok(Decision::Discard(Revision {
                notes: vec![format!("load {number} is already undone")],
                ..Revision::default()
            }));
        }
        Standing::ReplacedBy(other) => {
            refuse!("load {number} is no longer in force: load {other} replaced it")
        }
        Standing::RolledBack => refuse!("load {number} is no longer in force: it was rolled back"),
        Standing::InForce | Standing::CutAfter(_) => load.standing = Standing::Undone,
    }
    check_not_expired(&before, &clock, number)?;
    let revision = refold(draft, &before)?;
    draft.state.ledger.record(
        Kind::Undo,
        None,
        format!("withdrew load {number}"),
        draft.began,
    );
    Ok(Decision::Commit(revision))
}

pub(crate) fn rollback(draft: &mut Draft, to: Time) -> Result<Decision<Revision>> {
    let (before, clock) = (
        draft.state.ledger.clone(),
        draft.state.settings.clock.clone(),
    );
    let to = clock.tick(to);
    check_kept(before.earliest, &clock, to)?;
    if before.horizon().is_none_or(|horizon| horizon <= to) {
        return Ok(Decision::Discard(Revision {
            notes: vec![format!("nothing is dated after {}", clock.show(to))],
            ..Revision::default()
        }));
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
    let revision = refold(draft, &before)?;
    draft.state.ledger.record(
        Kind::Rollback,
        Some(to),
        format!("touched loads {}", listed(&revision.loads)),
        draft.began,
    );
    Ok(Decision::Commit(revision))
}

/// Without a load, the table at its first tick follows from the tick before.
pub(crate) fn check_not_expired(ledger: &Ledger, clock: &Clock, number: u64) -> Result<()> {
    check_kept(
        ledger.earliest,
        clock,
        ledger.loads[number as usize - 1].span.0 - 1,
    )
    .map_err(|error| error.within(format!("load {number}")))
}

/// Brings the versions in line with the draft's ledger, which differs from `before` by withdrawals.
pub(crate) fn refold(draft: &mut Draft, before: &Ledger) -> Result<Revision> {
    let goal = if draft.is_dry_run {
        Goal::Count
    } else {
        Goal::Write
    };
    let merge = Merge::new(
        &draft.state,
        &Staging::empty(&draft.state.settings),
        None,
        before,
        goal,
    )?;
    let merged = merge.run_all(&draft.workspace, &draft.state.files, Vec::new())?;
    splice::finish(draft, merged.edits, merged.written)?;
    drop_dead_journal(&mut draft.state);
    let dropped = crate::load::evolve::drop_orphans(draft)?;
    let touched = before
        .loads
        .iter()
        .zip(&draft.state.ledger.loads)
        .filter(|(old, new)| old.standing != new.standing);
    Ok(Revision {
        loads: touched.map(|(load, _)| load.number).collect(),
        added: merged.added,
        removed: merged.removed,
        changed: merged.changed,
        notes: dropped
            .iter()
            .map(|name| format!("the column '{name}' goes with the load that added it"))
            .collect(),
    })
}

/// Drops the journal files that have no line in force. Other dead lines go when files are joined.
pub(crate) fn drop_dead_journal(state: &mut State) {
    let visibility = state.ledger.visibility();
    let is_dead = |first_tick: Tick, (first, last): (u64, u64)| {
        !(first..=last).any(|load| visibility.holds(load, first_tick))
    };
    state.files.retain(|file| {
        !file
            .loads
            .is_some_and(|loads| is_dead(file.starts.0, loads))
    });
}
