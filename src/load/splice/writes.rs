//! The batches that the sink takes: each row is something to write, and says where.
//!
//! ```text
//! zipper_target | zipper_write: a dense union of
//!   a lane        version      a row of a data file
//!   -             line         a row of the journal
//!   a file        end          a stored row's new end, or its removal
//!   a file        refresh      a stored row's new latest columns
//!   a file        rewrite      nothing new, but the file is to be written again
//! ```

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array, UnionArray,
    new_empty_array,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type, UnionFields, UnionMode};
use serde::{Deserialize, Serialize};

use super::{edits, refresh};
use crate::error::Result;
use crate::model::layout::Layout;
use crate::store::names::Area;
use crate::store::sink::Lane;

/// A file is given by its place among those of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    Lane(Lane),
    Ends(usize),
    Refreshes(usize),
    Rewrite(usize),
}

impl Target {
    fn encode(self) -> (usize, usize) {
        match self {
            Self::Lane((Area::Live, _)) => (0, 0),
            Self::Lane((Area::Ended, slice)) => (0, slice + 1),
            Self::Lane((Area::Journal, _)) => (1, 0),
            Self::Ends(file) => (2, file),
            Self::Refreshes(file) => (3, file),
            Self::Rewrite(file) => (4, file),
        }
    }

    fn decode(kind: usize, number: usize) -> Self {
        match (kind, number) {
            (0, 0) => Self::Lane((Area::Live, 0)),
            (0, _) => Self::Lane((Area::Ended, number - 1)),
            (1, _) => Self::Lane((Area::Journal, 0)),
            (2, file) => Self::Ends(file),
            (3, file) => Self::Refreshes(file),
            (_, file) => Self::Rewrite(file),
        }
    }
}

/// Packs and unpacks one table's writes.
pub(crate) struct Writes {
    pub schema: SchemaRef,
    kinds: [SchemaRef; 5],
    fields: UnionFields,
    empty: Vec<ArrayRef>,
}

impl Writes {
    pub(crate) fn new(layout: &Layout) -> Self {
        let kinds = [
            layout.data_file.clone(),
            layout.journal_file.clone(),
            edits::schema(),
            refresh::schema(layout),
            Schema::empty().into(),
        ];
        let field = |(name, rows): (&str, &SchemaRef)| {
            Field::new_struct(name, rows.fields().clone(), false)
        };
        let names = ["version", "line", "end", "refresh", "rewrite"];
        let fields = UnionFields::from_fields(names.into_iter().zip(&kinds).map(field));
        let union = DataType::Union(fields.clone(), UnionMode::Dense);
        let schema = Schema::new(vec![
            Field::new("zipper_target", DataType::UInt32, false),
            Field::new("zipper_write", union, false),
        ]);
        let empty = fields.iter().map(|(_, f)| new_empty_array(f.data_type()));
        Self {
            schema: schema.into(),
            kinds,
            empty: empty.collect(),
            fields,
        }
    }

    pub(crate) fn pack(&self, target: Target, rows: RecordBatch) -> Result<RecordBatch> {
        let (kind, number) = target.encode();
        let (_, columns, count) = rows.into_parts();
        let fields = self.kinds[kind].fields().clone();
        let mut children = self.empty.clone();
        children[kind] = Arc::new(StructArray::try_new_with_length(
            fields, columns, None, count,
        )?);
        let (kinds, offsets) = (vec![kind as i8; count], (0..count as i32).collect());
        let union =
            UnionArray::try_new(self.fields.clone(), kinds.into(), Some(offsets), children)?;
        let numbers = UInt32Array::from_value(number as u32, count);
        let columns: Vec<ArrayRef> = vec![Arc::new(numbers), Arc::new(union)];
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// The one row that has a file written again.
    pub(crate) fn rewrite(&self, file: usize) -> Result<RecordBatch> {
        let one = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &one)?;
        self.pack(Target::Rewrite(file), row)
    }

    /// The stretches of a batch that have one target each.
    pub(crate) fn unpack(batch: &RecordBatch) -> impl Iterator<Item = (Target, RecordBatch)> {
        let numbers = batch.column(0).as_primitive::<UInt32Type>().values();
        let union = batch.column(1).as_union();
        let kinds = union.type_ids();
        let mut next = 0;
        std::iter::from_fn(move || {
            let (first, kind) = (next, *kinds.get(next)?);
            let offset = union.value_offset(first);
            let is_next = |row: &usize| {
                (kinds[*row], numbers[*row]) == (kind, numbers[first])
                    && union.value_offset(*row) == offset + row - first
            };
            let count = (first..kinds.len()).take_while(is_next).count();
            next += count;
            let rows = union.child(kind).as_struct().slice(offset, count);
            let target = Target::decode(kind as usize, numbers[first] as usize);
            Some((target, rows.into()))
        })
    }
}

impl edits::FileEdits {
    pub(super) fn new(writes: Vec<(Target, RecordBatch)>) -> Result<Self> {
        let (mut ends, mut refreshes) = (Vec::new(), Vec::new());
        for (target, batch) in writes {
            match target {
                Target::Ends(_) => ends.extend(edits::edits_of(&batch)?),
                Target::Refreshes(_) => refreshes.push(batch),
                Target::Lane(_) | Target::Rewrite(_) => {}
            }
        }
        ends.sort_unstable_by_key(|edit| edit.row);
        let refreshes = refresh::Refreshes::new(refreshes)?;
        Ok(Self { ends, refreshes })
    }
}
