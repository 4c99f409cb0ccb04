//! Applies [log order](crate::model::log_order) among the changes of one load.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};

use super::batches::{self, Facts};
use crate::error::Result;
use crate::load::fields::{SEQUENCE, TICK, TIME};
use crate::model::layout::Layout;
use crate::model::log_order::{Moment, Predecessors};
use crate::model::sequence::{self, LogPlace, Origin};

/// The columns that postponing changes.
const COLUMNS: [&str; 3] = [TICK, TIME, SEQUENCE];

/// Changes that are sorted by key and then in input order, each at the moment at which it counts.
pub(super) fn postpone(layout: &Layout, sorted: RecordBatch) -> Result<RecordBatch> {
    let facts = Facts::of(layout, &sorted)?;
    if facts.sequences.value_data().is_empty() {
        return Ok(sorted);
    }
    let mut postponed = Vec::new();
    for rows in batches::key_groups(&batches::repeats(&facts.keys)).filter(|rows| rows.len() > 1) {
        of_key(&facts, rows, &mut postponed);
    }
    if postponed.is_empty() {
        return Ok(sorted);
    }
    let mut ticks = facts.ticks.to_vec();
    let mut times = facts.times.to_vec();
    let mut sequences: Vec<_> = (0..ticks.len())
        .map(|row| Cow::from(facts.sequences.value(row)))
        .collect();
    for (row, moment, held_by) in postponed {
        ticks[row] = moment.tick;
        times[row] = moment.time;
        // The snapshot's row is about to lose to this one, which must hold back later loads in its place.
        if held_by == Origin::SnapshotRow {
            sequences[row] = sequence::with_origin(facts.sequences.value(row), Some(held_by));
        }
    }
    let columns: [ArrayRef; 3] = [
        Arc::new(Int64Array::from(ticks)),
        Arc::new(Int64Array::from(times)),
        Arc::new(BinaryArray::from_iter_values(sequences)),
    ];
    with_columns(&sorted, columns)
}

/// A batch with others in place of its [`COLUMNS`].
fn with_columns(
    batch: &RecordBatch,
    others: impl IntoIterator<Item = ArrayRef>,
) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    for (name, values) in COLUMNS.into_iter().zip(others) {
        columns[batch.schema_ref().index_of(name)?] = values;
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn of_key(facts: &Facts<'_>, rows: Range<usize>, postponed: &mut Vec<(usize, Moment, Origin)>) {
    let logged = rows.filter_map(|row| Some((LogPlace::of(facts.sequences.value(row))?, row)));
    let mut logged: Vec<_> = logged.collect();
    let has_positions = logged.iter().all(|(place, _)| !place.position.is_empty());
    if has_positions {
        logged.sort_unstable();
    }
    if logged.is_sorted_by_key(|(_, row)| facts.times[*row]) {
        return;
    }
    let file = |row: usize| facts.inputs[row];
    for log in logged.chunk_by(|a, b| has_positions || file(a.1) == file(b.1)) {
        let mut predecessors = Predecessors::default();
        let mut seen = HashSet::new();
        for &(place, row) in log {
            let own = Moment {
                time: facts.times[row],
                tick: facts.ticks[row],
            };
            // A line that is delivered again does not follow those that came between.
            let line = (
                own.time,
                facts.contents[row],
                facts.held(row).map(|held| held.0),
                facts.deleted.value(row),
                facts.sequences.value(row),
            );
            let is_first = seen.insert(line);
            if let Some((moment, held_by)) = predecessors
                .postponement(own)
                .filter(|_| is_first || has_positions)
            {
                postponed.push((row, moment, held_by));
            }
            predecessors.add(own, place.origin);
        }
    }
}
