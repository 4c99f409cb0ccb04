//! Moving rows between batches.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;

use crate::error::Result;
use crate::model::keys::Place;

/// The rows in a batch, in a page, and between two fence keys.
pub(crate) const BLOCK_ROWS: usize = 8192;

/// The bytes that these rows take, whatever larger batch they were sliced from.
pub(crate) fn size(batch: &RecordBatch) -> u64 {
    let size = |column: &ArrayRef| {
        column
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| column.get_array_memory_size())
    };
    batch.columns().iter().map(size).sum::<usize>() as u64
}

/// The given columns of the rows at `places`. Rows that already lie side by side are not copied.
pub(crate) fn gather(
    batches: &[RecordBatch],
    columns: impl IntoIterator<Item = usize>,
    places: &[Place],
) -> Result<Vec<ArrayRef>> {
    let (first_batch, first_row) = places.first().copied().unwrap_or_default();
    if places
        .iter()
        .zip(first_row..)
        .all(|(place, row)| *place == (first_batch, row))
    {
        return Ok(columns
            .into_iter()
            .map(|column| {
                batches[first_batch]
                    .column(column)
                    .slice(first_row, places.len())
            })
            .collect());
    }
    // Only the batches that are used need have the columns, and `interleave` pays for each one it is given.
    let (mut used, mut slots) = (Vec::new(), vec![usize::MAX; batches.len()]);
    let mut renumber = |&(batch, row): &Place| {
        if slots[batch] == usize::MAX {
            slots[batch] = used.len();
            used.push(&batches[batch]);
        }
        (slots[batch], row)
    };
    let places: Vec<_> = places.iter().map(&mut renumber).collect();
    let gather = |column| {
        interleave(
            &used
                .iter()
                .map(|batch| batch.column(column).as_ref())
                .collect::<Vec<_>>(),
            &places,
        )
    };
    Ok(columns.into_iter().map(gather).collect::<Result<_, _>>()?)
}

/// Whole rows at `places`, of batches that have one schema.
pub(crate) fn gather_rows(batches: &[RecordBatch], places: &[Place]) -> Result<RecordBatch> {
    let schema = batches[places.first().map_or(0, |place| place.0)].schema();
    Ok(RecordBatch::try_new(
        schema.clone(),
        gather(batches, 0..schema.fields().len(), places)?,
    )?)
}

/// Cuts `places` into blocks. A long run from one batch is a block of its own, which needs no copy.
pub(crate) fn blocks(mut places: &[Place]) -> impl Iterator<Item = &[Place]> {
    std::iter::from_fn(move || {
        let (batch, first_row) = *places.first()?;
        let most = places.len().min(BLOCK_ROWS);
        let run = places[..most]
            .iter()
            .zip(first_row..)
            .take_while(|(place, row)| **place == (batch, *row))
            .count();
        // A short run that ends with its batch would otherwise drag every later block out of step.
        let is_followed_by_run = places[run..]
            .iter()
            .take(BLOCK_ROWS / 8)
            .zip(0..)
            .all(|(place, row)| place.1 == row);
        let (block, rest) = places.split_at(if run >= BLOCK_ROWS / 8 || is_followed_by_run {
            run
        } else {
            most
        });
        places = rest;
        Some(block)
    })
}
