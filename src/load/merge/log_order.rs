//! Applies [log order](crate::model::log_order) among the changes of one load.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batches::{self, Facts};
use crate::error::Result;
use crate::load::fields::{SEQUENCE, TICK, TIME};
use crate::model::layout::Layout;
use crate::model::log_order::{Line, Moment, shifts};
use crate::model::log_place::LogPlace;

/// Changes that are sorted by key and then in input order, each at the moment at which it counts.
pub(super) fn shifted(layout: &Layout, sorted: RecordBatch) -> Result<RecordBatch> {
    let facts = Facts::of(layout, &sorted)?;
    if facts.sequences.value_data().is_empty() {
        return Ok(sorted);
    }
    let mut moved = Vec::new();
    for rows in batches::key_groups(&batches::repeats(&facts.keys)).filter(|rows| rows.len() > 1) {
        let lines: Option<Vec<_>> = rows.clone().map(|row| line(&facts, row)).collect();
        let lines = lines.unwrap_or_default();
        for ((row, line), shift) in rows.zip(&lines).zip(shifts(&lines)) {
            moved.extend(shift.map(|shift| (row, shift.to, shift.sequence(line.place))));
        }
    }
    if moved.is_empty() {
        return Ok(sorted);
    }
    let (mut ticks, mut times) = (facts.ticks.to_vec(), facts.times.to_vec());
    let sequences = (0..ticks.len()).map(|row| Cow::from(facts.sequences.value(row)));
    let mut sequences: Vec<_> = sequences.collect();
    for (row, moment, sequence) in moved {
        (ticks[row], times[row], sequences[row]) = (moment.tick, moment.time, sequence.into());
    }
    let changed: [(_, ArrayRef); 3] = [
        (TICK, Arc::new(Int64Array::from(ticks))),
        (TIME, Arc::new(Int64Array::from(times))),
        (SEQUENCE, Arc::new(BinaryArray::from_iter_values(sequences))),
    ];
    let mut columns = sorted.columns().to_vec();
    for (name, values) in changed {
        columns[sorted.schema_ref().index_of(name)?] = values;
    }
    Ok(RecordBatch::try_new(sorted.schema(), columns)?)
}

fn line<'a>(facts: &Facts<'a>, row: usize) -> Option<Line<'a>> {
    let (sequence, is_delete) = (facts.sequences.value(row), facts.deleted.value(row));
    let place = LogPlace::of(sequence)?;
    let held = facts.held(row).map_or(&[][..], |held| held.0);
    let said = facts.contents[row] ^ u64::from(is_delete);
    let said = xxh3_64_with_seed(held, xxh3_64_with_seed(sequence, said));
    Some(Line {
        moment: Moment {
            time: facts.times[row],
            tick: facts.ticks[row],
        },
        sequence,
        place,
        is_delete,
        input: Some((facts.inputs[row] as usize, said)),
    })
}
