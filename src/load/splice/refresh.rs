//! New values for the latest columns of stored rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};

use crate::error::Result;
use crate::load::fields::numbers;
use crate::model::keys::Place;
use crate::model::layout::Layout;

pub(super) const ROW: &str = "zipper_row";

/// The row, and then the latest columns.
pub(super) fn schema(layout: &Layout) -> SchemaRef {
    let latest = layout.details.latest.iter();
    let latest = latest.map(|column| layout.source.field(*column).clone());
    let row = Field::new(ROW, DataType::UInt32, false);
    Schema::new(Vec::from_iter([row].into_iter().chain(latest))).into()
}

/// New `values` of the latest columns for some rows of one file.
pub(crate) fn refreshes_batch(
    layout: &Layout,
    rows: impl Iterator<Item = usize>,
    mut values: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    let rows = UInt32Array::from_iter_values(rows.map(|row| row as u32));
    values.insert(0, Arc::new(rows));
    Ok(RecordBatch::try_new(schema(layout), values)?)
}

/// All of those for one file.
#[derive(Default)]
pub(super) struct Refreshes {
    batches: Vec<RecordBatch>,
    /// The rows of the file in order, each with the place of its values.
    rows: Vec<(usize, Place)>,
}

impl Refreshes {
    pub(super) fn new(batches: Vec<RecordBatch>) -> Result<Self> {
        let mut rows = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            let own = numbers::<UInt32Type>(batch, ROW)?.iter().enumerate();
            rows.extend(own.map(|(place, row)| (*row as usize, (index, place))));
        }
        rows.sort_unstable();
        Ok(Self { batches, rows })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The `nth` latest column of the rows from `first` on, with its new values.
    pub(super) fn apply(&self, nth: usize, first: usize, stored: &ArrayRef) -> Result<ArrayRef> {
        let from = |row: usize| self.rows.partition_point(|(other, _)| *other < row);
        let within = &self.rows[from(first)..from(first + stored.len())];
        if within.is_empty() {
            return Ok(stored.clone());
        }
        let mut places: Vec<_> = (0..stored.len())
            .map(|row| (self.batches.len(), row))
            .collect();
        for (row, place) in within {
            places[row - first] = *place;
        }
        let new = self.batches.iter().map(|batch| batch.column(1 + nth));
        let sources: Vec<_> = new.chain([stored]).map(AsRef::as_ref).collect();
        Ok(interleave(&sources, &places)?)
    }
}
