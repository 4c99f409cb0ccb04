//! Edits on their way from the fold to the splice.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};
use serde::{Deserialize, Serialize};

use super::refresh::Refreshes;
use crate::error::Result;
use crate::load::stage::fields::{column, numbers};
use crate::model::clock::Tick;
use crate::storage::Storage;
use crate::store::file::entry::FileEntry;
use crate::store::shuffle::{Block, ShuffleWriter};

pub(super) const FILE: &str = "zipper_file";
pub(super) const ROW: &str = "zipper_row";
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

pub(crate) fn edits_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new(FILE, DataType::UInt32, false),
        Field::new(ROW, DataType::UInt32, false),
        Field::new(END, DataType::Int64, true),
        Field::new(WAS_OPEN, DataType::Boolean, false),
    ]))
}

/// Edits to one file, which is given by its place among a partition's.
pub(crate) fn edits_batch(file: usize, edits: &[Edit]) -> Result<RecordBatch> {
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from_value(file as u32, edits.len())),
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
    Ok(RecordBatch::try_new(edits_schema(), columns)?)
}

/// The place that [`edits_batch`] was given.
pub(crate) fn edited_file(batch: &RecordBatch) -> Result<usize> {
    Ok(numbers::<UInt32Type>(batch, FILE)?[0] as usize)
}

/// Edits to one file, put aside.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Edits {
    pub(super) file: String,
    pub(super) block: Block,
}

impl Edits {
    pub(crate) fn put(
        shuffle: &mut ShuffleWriter<'_>,
        file: &FileEntry,
        batch: RecordBatch,
    ) -> Result<Self> {
        Ok(Self {
            file: file.name.clone(),
            block: shuffle.put(batch)?,
        })
    }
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

pub(super) fn fetch(storage: &Storage, blocks: &[Block]) -> Result<FileEdits> {
    let batches = blocks.iter().map(|block| block.fetch(storage));
    edits_by_row(batches.collect::<Result<_>>()?)
}

pub(crate) fn edits_by_row(batches: Vec<RecordBatch>) -> Result<FileEdits> {
    let moves_ends = |batch: &RecordBatch| batch.column_by_name(END).is_some();
    let (batches, refreshes): (Vec<_>, _) = batches.into_iter().partition(moves_ends);
    let mut edits = Vec::new();
    for batch in &batches {
        let rows = numbers::<UInt32Type>(batch, ROW)?;
        let ends = column(batch, END)?.as_primitive::<Int64Type>();
        let were_open = column(batch, WAS_OPEN)?.as_boolean().values();
        let edit = |((row, end), was_open): ((&u32, _), _)| Edit {
            row: *row as usize,
            end,
            was_open,
        };
        edits.extend(rows.iter().zip(ends).zip(were_open).map(edit));
    }
    edits.sort_unstable_by_key(|edit| edit.row);
    Ok(FileEdits {
        ends: edits,
        refreshes: Refreshes::new(refreshes)?,
    })
}
