//! Brings the versions in line with a ledger in which loads stand otherwise.

use super::merge::{Goal, Merge};
use super::options::Revision;
use super::{evolve, record};
use crate::error::Result;
use crate::model::ledger::Ledger;
use crate::store::commit::draft::Draft;
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

/// The draft's ledger differs from `before` by the standing of some loads.
pub(crate) fn draft(draft: &mut Draft, before: &Ledger) -> Result<Revision> {
    let mut revision = state(&draft.workspace, &mut draft.state, before, Goal::Write)?;
    revision.notes = evolve::follow_loads(&mut draft.state);
    Ok(revision)
}

/// The same for a state that need not be committed.
pub(crate) fn state(
    workspace: &Workspace,
    state: &mut State,
    before: &Ledger,
    goal: Goal,
) -> Result<Revision> {
    let merge = Merge::new(workspace, state, before, None, goal)?;
    let merged = merge.run(&state.files, Vec::new())?;
    let loads = before.loads.iter().zip(state.ledger.loads.iter());
    let touched = loads.filter(|(old, new)| old.standing != new.standing);
    let revision = Revision {
        loads: touched.map(|(load, _)| load.number).collect(),
        added: merged.folded.added,
        removed: merged.folded.removed,
        changed: merged.folded.changed,
        notes: Vec::new(),
    };
    record::write_files(workspace, state, merged.sunk)?;
    Ok(revision)
}
