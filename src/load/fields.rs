//! The columns that travel between a load's operators, beside the source's own.
//!
//! Each name starts with `zipper_`, which no source column may.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, FieldRef, Schema, SchemaRef, UInt64Type,
};

use crate::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::ledger::Kind;

/// The hash of the row's compared values.
pub(crate) const HASH: &str = "zipper_hash";
/// The tick from which a change or a version holds.
pub(crate) const TICK: &str = "zipper_tick";
/// The exact time of that, which orders changes within a tick.
pub(crate) const TIME: &str = "zipper_time";
pub(crate) const SEQUENCE: &str = "zipper_sequence";
pub(crate) const DELETED: &str = "zipper_deleted";
/// The columns that a partial row holds. It is empty for a whole row and for a delete.
pub(crate) const HELD: &str = "zipper_held";
/// The hash of the row's details, if the table has any.
pub(crate) const DETAIL_HASH: &str = "zipper_detail_hash";
/// Whether a version meets the scope of a snapshot that has one.
pub(crate) const IN_SCOPE: &str = "zipper_in_scope";
pub(crate) const END_TICK: &str = "zipper_end_tick";
pub(crate) const END_TIME: &str = "zipper_end_time";
/// Where the row's values can be fetched. They stay behind until they are written.
pub(crate) const PLACE: &str = "zipper_place";

/// What staging adds to each row of a load.
pub(crate) fn added(layout: &Layout, kind: Kind) -> &'static [&'static str] {
    match (kind, layout.hashes_details()) {
        (Kind::Apply, false) => &[HASH, TICK, TIME, SEQUENCE, DELETED, HELD],
        (Kind::Apply, true) => &[HASH, DETAIL_HASH, TICK, TIME, SEQUENCE, DELETED, HELD],
        (Kind::Import, _) => &[HASH, TICK, TIME, END_TICK, END_TIME],
        (_, false) => &[HASH],
        (_, true) => &[HASH, DETAIL_HASH],
    }
}

pub(crate) fn field(name: &str) -> FieldRef {
    let kind = match name {
        HASH | DETAIL_HASH | PLACE => DataType::UInt64,
        SEQUENCE | HELD => DataType::Binary,
        DELETED | IN_SCOPE => DataType::Boolean,
        _ => DataType::Int64,
    };
    Arc::new(Field::new(name, kind, true))
}

/// The source's columns, and then what staging adds. Rows that have dates of their own end with those.
pub(crate) fn staged_schema(layout: &Layout, kind: Kind, is_dated: bool) -> SchemaRef {
    let source = layout.source.fields().iter().cloned();
    let added = added(layout, kind).iter().copied();
    let added = added.chain(is_dated.then_some(TICK)).map(field);
    Schema::new(source.chain(added).collect::<Vec<_>>()).into()
}

/// The key columns, and then the named ones.
pub(crate) fn keyed_schema<'a>(
    layout: &Layout,
    names: impl IntoIterator<Item = &'a &'a str>,
) -> SchemaRef {
    let source = layout.source.fields();
    let keys = layout.key_columns.iter().map(|key| source[*key].clone());
    let named = names.into_iter().copied().map(field);
    Schema::new(keys.chain(named).collect::<Vec<_>>()).into()
}

/// The key columns of a batch that starts with them.
pub(crate) fn keys<'a>(layout: &Layout, batch: &'a RecordBatch) -> &'a [ArrayRef] {
    &batch.columns()[..layout.key_columns.len()]
}

pub(crate) fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch
        .column_by_name(name)
        .ok_or_else(|| Error::bug("an operator's input lacks a column"))
}

pub(crate) fn numbers<'a, T: ArrowPrimitiveType>(
    batch: &'a RecordBatch,
    name: &str,
) -> Result<&'a [T::Native]> {
    let values: &PrimitiveArray<T> = column(batch, name)?.as_primitive();
    Ok(values.values())
}

/// A hash of all that matters in each row: its compared columns, and its details.
pub(crate) fn contents(batch: &RecordBatch) -> Result<ScalarBuffer<u64>> {
    let hashes = column(batch, HASH)?.as_primitive::<UInt64Type>().values();
    let Some(details) = batch.column_by_name(DETAIL_HASH) else {
        return Ok(hashes.clone());
    };
    let both = hashes
        .iter()
        .zip(details.as_primitive::<UInt64Type>().values());
    Ok(both.map(|(a, b)| a.wrapping_add(*b)).collect())
}
