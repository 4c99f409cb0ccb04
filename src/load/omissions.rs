//! What becomes of the columns that a row does not hold.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, BinaryBuilder, BooleanArray};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;

use crate::error::Result;
use crate::load::options::Partial;
use crate::model::held::Held;
use crate::model::types::Column;

/// Puts a column's default, if it has one, into the rows that are deletes or that leave it out.
pub(super) fn with_default(
    column: &Column,
    zone: &str,
    values: ArrayRef,
    omitted: Option<&BooleanBuffer>,
    deleted: &BooleanArray,
) -> Result<ArrayRef> {
    if column.default.is_none() {
        return Ok(values);
    }
    let deleted = deleted.values();
    let is_blank = omitted.map_or_else(|| deleted.clone(), |omitted| omitted | deleted);
    Ok(zip(
        &is_blank.into(),
        &column.blank(values.len(), zone)?,
        &values,
    )?)
}

/// The rows that hold a column that the input has.
pub(super) fn holding(
    partial: Partial,
    values: &ArrayRef,
    omitted: Option<&BooleanBuffer>,
) -> BooleanBuffer {
    let holds = omitted.map_or_else(|| BooleanBuffer::new_set(values.len()), |rows| !rows);
    match values.nulls().filter(|_| partial == Partial::Nulls) {
        Some(nulls) => &holds & nulls.inner(),
        None => holds,
    }
}

/// Each row's [`Held`], from the rows that hold each column. A delete speaks of every column.
pub(super) fn held(columns: &[(usize, BooleanBuffer)], deleted: &BooleanArray) -> ArrayRef {
    let mut held = BinaryBuilder::with_capacity(deleted.len(), 0);
    let mut bytes = Vec::new();
    for row in 0..deleted.len() {
        bytes.clear();
        for (column, holds) in columns {
            if holds.value(row) && !deleted.value(row) {
                Held::add(&mut bytes, *column);
            }
        }
        held.append_value(&bytes);
    }
    Arc::new(held.finish())
}

/// So many values without a byte, which is what whole rows have for their held columns.
pub(crate) fn no_bytes(rows: usize) -> ArrayRef {
    let offsets = OffsetBuffer::new_zeroed(rows);
    Arc::new(BinaryArray::new(offsets, Buffer::default(), None))
}
