//! Edits on their way from the fold to the splice.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};

use super::refresh::{ROW, Refreshes};
use crate::error::Result;
use crate::load::fields::{column, numbers};
use crate::model::clock::Tick;

const END: &str = "zipper_end";
const WAS_OPEN: &str = "zipper_was_open";

/// What becomes of one stored row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edit {
    pub row: usize,
    /// Its new end; `None` removes it.
    pub end: Option<Tick>,
    pub was_open: bool,
}

pub(super) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new(ROW, DataType::UInt32, false),
        Field::new(END, DataType::Int64, true),
        Field::new(WAS_OPEN, DataType::Boolean, false),
    ]))
}

/// Edits to one file.
pub(crate) fn edits_batch(edits: &[Edit]) -> Result<RecordBatch> {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from_iter_values(
            edits.iter().map(|edit| edit.row as u32),
        )),
        Arc::new(edits.iter().map(|edit| edit.end).collect::<Int64Array>()),
        Arc::new(
            edits
                .iter()
                .map(|edit| edit.was_open)
                .collect::<BooleanArray>(),
        ),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

/// All that happens to one file.
#[derive(Default)]
pub(crate) struct FileEdits {
    /// By row.
    pub(super) ends: Vec<Edit>,
    pub(super) refreshes: Refreshes,
}

impl From<Vec<Edit>> for FileEdits {
    fn from(ends: Vec<Edit>) -> Self {
        Self {
            ends,
            ..Self::default()
        }
    }
}

pub(super) fn edits_of(batch: &RecordBatch) -> Result<impl Iterator<Item = Edit>> {
    let rows = numbers::<UInt32Type>(batch, ROW)?;
    let ends = column(batch, END)?.as_primitive::<Int64Type>();
    let were_open = column(batch, WAS_OPEN)?.as_boolean().values();
    let edit = |((row, end), was_open): ((&u32, _), _)| Edit {
        row: *row as usize,
        end,
        was_open,
    };
    Ok(rows.iter().zip(ends).zip(were_open).map(edit))
}
