//! Brings the versions in line with a ledger from which loads were withdrawn.

use super::merge::{Goal, Merge};
use super::options::Revision;
use super::{evolve, record};
use crate::error::Result;
use crate::model::ledger::Ledger;
use crate::store::commit::draft::Draft;
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

/// The draft's ledger differs from `before` by withdrawals.
pub(crate) fn draft(draft: &mut Draft, before: &Ledger) -> Result<Revision> {
    let mut revision = state(&draft.workspace, &mut draft.state, before)?;
    let note = |name| format!("the column '{name}' goes with the load that added it");
    revision.notes = evolve::drop_orphans(draft)?.into_iter().map(note).collect();
    Ok(revision)
}

/// The same for a state that need not be committed. Its columns stay.
pub(crate) fn state(workspace: &Workspace, state: &mut State, before: &Ledger) -> Result<Revision> {
    let merge = Merge::new(workspace, state, before, None, Goal::Write)?;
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
