//! Compares a snapshot's sorted keys with the versions that are valid at its time.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;

use super::{MOST_EXAMPLES, Merged};
use crate::error::Result;
use crate::load::stage::chunks::StagedRange;
use crate::model::clock::Tick;
use crate::model::keys::{Place, gallop};
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;
use crate::store::ranges::Bounds;
use crate::store::workspace::Workspace;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    New,
    Differs,
    Same,
}

/// Leaves in `places` only the rows that are new or differ. Returns the keys that the snapshot lacks.
#[expect(
    clippy::too_many_arguments,
    reason = "one call, and each is a different thing"
)]
pub(crate) fn with_table(
    workspace: &Workspace,
    layout: &Layout,
    bounds: &Bounds,
    files: &[FileEntry],
    staged: &StagedRange,
    places: &mut Vec<Place>,
    tick: Tick,
    merged: &mut Merged,
) -> Result<Vec<RecordBatch>> {
    let (mut verdicts, mut lacking, clock) =
        (vec![Match::New; places.len()], Vec::new(), layout.clock());
    for entry in files
        .iter()
        .filter(|file| file.is_history() && file.starts.0 <= tick && tick < file.reach())
    {
        // Ended files keep no hashes, so theirs are computed from the rows.
        let has_hashes = entry.area == Area::Live;
        let first = if has_hashes {
            layout.key_columns.clone()
        } else {
            layout.source_columns()
        };
        let columns = [&first[..], &[layout.start(), layout.end(), layout.hash()]].concat();
        let (file, mut next) = (workspace.open(entry)?, 0);
        for batch in bounds.scan(workspace, layout, &file, &columns)? {
            let batch = batch?;
            let key_batch = if has_hashes {
                batch.project(&(0..first.len()).collect::<Vec<_>>())?
            } else {
                batch.project(&layout.key_columns)?
            };
            let (starts, ends) = (
                clock.ticks(batch.column(first.len())),
                clock.ends(batch.column(first.len() + 1)),
            );
            let stored = batch
                .column(first.len() + 2)
                .as_primitive::<Int64Type>()
                .values()
                .inner()
                .clone();
            let hashes: arrow::buffer::ScalarBuffer<u64> = if has_hashes {
                stored.into()
            } else {
                layout.row_hashes(&batch)?.into()
            };
            let (keys, mut lacks) = (
                layout.codec.keys(key_batch.columns())?,
                vec![false; batch.num_rows()],
            );
            for row in (0..batch.num_rows()).filter(|row| starts[*row] <= tick && tick < ends[*row])
            {
                let key = keys.get(row);
                let is_match = |next: usize| {
                    places
                        .get(next)
                        .is_some_and(|place| staged.key(*place) == key)
                };
                if !is_match(next) {
                    next = gallop(next..places.len(), |index| staged.key(places[index]) < key);
                    lacks[row] = !is_match(next);
                }
                if !lacks[row] {
                    verdicts[next] = if staged.row(places[next]).hash == hashes[row] {
                        Match::Same
                    } else {
                        Match::Differs
                    };
                    next += 1;
                }
            }
            if lacks.contains(&true) {
                lacking.push(filter_record_batch(&key_batch, &BooleanArray::from(lacks))?);
            }
        }
    }

    let count = |wanted| {
        verdicts
            .iter()
            .filter(|decision| **decision == wanted)
            .count() as u64
    };
    let counts = &mut merged.counts;
    (counts.inserted, counts.updated, counts.unchanged) =
        (count(Match::New), count(Match::Differs), count(Match::Same));
    counts.deleted = lacking.iter().map(|keys| keys.num_rows() as u64).sum();
    let differing = places
        .iter()
        .zip(&verdicts)
        .filter(|(_, decision)| **decision != Match::Same)
        .map(|(place, decision)| {
            format!(
                "{} {}",
                staged.describe(layout, *place),
                if *decision == Match::New {
                    "is only in the input"
                } else {
                    "has other values in the input"
                }
            )
        });
    let absent = lacking.iter().flat_map(|keys| {
        (0..keys.num_rows()).map(|row| {
            format!(
                "{} is only in the table",
                layout.codec.describe(keys.columns(), row)
            )
        })
    });
    merged.examples = differing.chain(absent).take(MOST_EXAMPLES).collect();
    let mut verdicts = verdicts.into_iter();
    places.retain(|_| verdicts.next() != Some(Match::Same));
    Ok(lacking)
}
