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
    let picked = Picked::new(batches.len(), places);
    let gather = |column| picked.of(|batch| batches[batch].column(column));
    columns.into_iter().map(gather).collect()
}

/// The same for one array of each batch.
pub(crate) fn gather_values(arrays: &[&ArrayRef], places: &[Place]) -> Result<ArrayRef> {
    Picked::new(arrays.len(), places).of(|batch| arrays[batch])
}

enum Picked {
    /// So many rows from one place on.
    Stretch(Place, usize),
    /// The batches that are used, and the places among those. Only they need have the columns, and
    /// `interleave` pays for each one that it is given.
    Scattered(Vec<usize>, Vec<Place>),
}

impl Picked {
    fn new(batches: usize, places: &[Place]) -> Self {
        let first = places.first().copied().unwrap_or_default();
        let mut expected = places.iter().zip(first.1..);
        if expected.all(|(place, row)| *place == (first.0, row)) {
            return Self::Stretch(first, places.len());
        }
        let (mut used, mut slots) = (Vec::new(), vec![usize::MAX; batches]);
        let renumber = |&(batch, row): &Place| {
            if slots[batch] == usize::MAX {
                slots[batch] = used.len();
                used.push(batch);
            }
            (slots[batch], row)
        };
        let places = places.iter().map(renumber).collect();
        Self::Scattered(used, places)
    }

    fn of<'a>(&self, array: impl Fn(usize) -> &'a ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Stretch((batch, row), count) => array(*batch).slice(*row, *count),
            Self::Scattered(used, places) => {
                let arrays = used.iter().map(|batch| array(*batch).as_ref());
                interleave(&Vec::from_iter(arrays), places)?
            }
        })
    }
}

/// Whole rows at `places`, of batches that have one schema.
pub(crate) fn gather_rows(batches: &[RecordBatch], places: &[Place]) -> Result<RecordBatch> {
    let schema = batches[places.first().map_or(0, |place| place.0)].schema();
    Ok(RecordBatch::try_new(
        schema.clone(),
        gather(batches, 0..schema.fields().len(), places)?,
    )?)
}

/// Makes a batch of each of the [`blocks`] of `places`, when it is asked for.
pub(crate) fn in_blocks(
    places: Vec<Place>,
    make: impl Fn(&[Place]) -> Result<RecordBatch>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut passed = 0;
    std::iter::from_fn(move || {
        let block = blocks(&places[passed..]).next()?;
        passed += block.len();
        Some(make(block))
    })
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
