//! One key's versions, read straight from the few pages that can hold them.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};

use super::temporal::check_period;
use crate::error::Result;
use crate::model::clock::{OPEN, Tick};
use crate::model::keys::Keys;
use crate::model::layout::Layout;
use crate::model::ledger::check_kept;
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

/// `key` is one key. By time. With a period, only those that are valid at some time of it.
pub(crate) fn versions(
    workspace: &Workspace,
    state: &State,
    layout: &Layout,
    key: &Keys,
    from: Option<Tick>,
    to: Option<Tick>,
) -> Result<RecordBatch> {
    let clock = layout.clock();
    check_period(clock, from, to)?;
    from.iter()
        .chain(&to)
        .try_for_each(|tick| check_kept(state.ledger.earliest, clock, *tick))?;
    let (has_period, from, to) = (
        from.or(to).is_some(),
        from.unwrap_or(Tick::MIN),
        to.unwrap_or(OPEN),
    );

    let files = state
        .history_files()
        .filter(|file| file.starts.0 <= to && from < file.reach());
    let (firsts, lasts) = (
        layout
            .codec
            .read(files.clone().map(|file| &file.first_key))?,
        layout
            .codec
            .read(files.clone().map(|file| &file.last_key))?,
    );
    let files = files
        .enumerate()
        .filter(|(index, _)| (firsts.get(*index)..=lasts.get(*index)).contains(&key.get(0)))
        .map(|(_, file)| file);
    let columns: Vec<_> = (0..layout.history.fields().len()).collect();
    let found = workspace
        .context
        .each("reading", files.collect(), |entry| {
            let file = workspace.open(entry)?;
            let rows: Vec<_> = file
                .find(&workspace.storage, layout, key)?
                .iter()
                .map(|hit| hit.row)
                .collect();
            (!rows.is_empty())
                .then(|| file.pick(&workspace.storage, &columns, &rows))
                .transpose()
        })?;
    let versions = concat_batches(&layout.history, found.iter().flatten())?;
    let spans = clock
        .ticks(versions.column(layout.start()))
        .into_iter()
        .zip(clock.ends(versions.column(layout.end())));
    let mut rows: Vec<_> = spans
        .zip(0..)
        .filter(|((_, end), _)| !clock.is_removed(*end))
        .filter(|((start, end), _)| !has_period || (start < end && *start <= to && from < *end))
        .collect();
    rows.sort_unstable();
    Ok(take_record_batch(
        &versions,
        &UInt32Array::from_iter_values(rows.into_iter().map(|(_, row)| row)),
    )?)
}
