//! One key's versions, read straight from the few pages that can hold them.
//!
//! A key's versions do not overlap. So the files are read from the oldest on, and one whose
//! versions all start within a version that has been found is never opened.

use std::collections::VecDeque;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};

use super::temporal::check_period;
use crate::error::Result;
use crate::model::clock::{OPEN, Tick};
use crate::model::keys::Keys;
use crate::model::layout::Layout;
use crate::model::ledger::check_kept;
use crate::store::commit::state::State;
use crate::store::file::entry::FileEntry;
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
    for tick in from.into_iter().chain(to) {
        check_kept(state.ledger.earliest, clock, tick)?;
    }
    let has_period = from.or(to).is_some();
    let (from, to) = (from.unwrap_or(Tick::MIN), to.unwrap_or(OPEN));
    let files = state.history_files();
    let files = files.filter(|file| file.starts.0 <= to && from < file.reach());
    let mut files = spanning(layout, files.collect(), key)?;

    let mut found = Vec::new();
    let mut periods = Vec::new();
    // Ever more files are read at once, so that a key with a long gap waits for few round trips.
    let mut at_once = 1;
    while !files.is_empty() {
        let next = files.drain(..at_once.min(files.len())).collect();
        let read = workspace
            .context
            .each("reading", next, |file| read(workspace, layout, file, key))?;
        for versions in read.into_iter().flatten() {
            let starts = clock.ticks(versions.column(layout.start()));
            let own: Vec<_> = starts
                .into_iter()
                .zip(clock.ends(versions.column(layout.end())))
                .collect();
            files.retain(|file| !own.iter().any(|period| starts_within(file, *period)));
            periods.extend(own);
            found.push(versions);
        }
        at_once *= 2;
    }

    let is_wanted = |(start, end): (Tick, Tick)| match has_period {
        true => start < end && start <= to && from < end,
        false => !clock.is_removed(end),
    };
    let rows = periods.into_iter().zip(0..);
    let mut rows: Vec<_> = rows.filter(|(period, _)| is_wanted(*period)).collect();
    rows.sort_unstable();
    let rows = UInt32Array::from_iter_values(rows.into_iter().map(|(_, row)| row));
    Ok(take_record_batch(
        &concat_batches(&layout.history, &found)?,
        &rows,
    )?)
}

/// The files whose range of keys holds `key`, by their first start.
fn spanning<'a>(
    layout: &Layout,
    mut files: Vec<&'a FileEntry>,
    key: &Keys,
) -> Result<VecDeque<&'a FileEntry>> {
    files.sort_by_key(|file| file.starts.0);
    let firsts = layout
        .codec
        .read(files.iter().map(|file| &file.first_key))?;
    let lasts = layout.codec.read(files.iter().map(|file| &file.last_key))?;
    let spans = |place: usize| (firsts.get(place)..=lasts.get(place)).contains(&key.get(0));
    let files = files.into_iter().enumerate();
    Ok(files
        .filter_map(|(place, file)| spans(place).then_some(file))
        .collect())
}

fn read(
    workspace: &Workspace,
    layout: &Layout,
    file: &FileEntry,
    key: &Keys,
) -> Result<Option<RecordBatch>> {
    let file = workspace.open(file)?;
    let hits = file.find(&workspace.storage, layout, key)?;
    let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
    let columns = Vec::from_iter(0..layout.history.fields().len());
    (!rows.is_empty())
        .then(|| file.pick(&workspace.storage, &columns, &rows))
        .transpose()
}

/// Whether every version of a file starts within a period, and lasts. One that ends as it starts
/// may lie within another version of its key.
fn starts_within(file: &FileEntry, (start, end): (Tick, Tick)) -> bool {
    let all_last = file.ends.is_none_or(|ends| ends.0 > file.starts.1);
    all_last && start <= file.starts.0 && file.starts.1 < end
}
