//! Typed views of the batches that flow between the operators of a merge.
//!
//! ```text
//! facts:     key | hash | tick | time | sequence | deleted | held | place
//! versions:  key | hash | tick | end tick | place
//! joined:    facts, and on the first fact of each key a list of that key's versions
//! ```
//!
//! Facts have the hash of the latest columns after their own, if the table has any. Versions for a
//! snapshot may have that, and whether they are in its scope, after the key.
//!
//! In facts, a NULL in `deleted` says that a fact of that key and tick was withdrawn.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, ListArray, RecordBatch,
    StructArray, UInt64Array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{
    DataType, Field, FieldRef, Fields, Int64Type, Schema, SchemaRef, UInt64Type,
};

use crate::error::Result;
use crate::exec::rows;
use crate::load::stage::fields::{
    self, DELETED, END_TICK, HASH, HELD, PLACE, SEQUENCE, TICK, TIME,
};
use crate::load::stage::omissions;
use crate::model::clock::Tick;
use crate::model::extent::Held;
use crate::model::fact::{Part, Rank, Row, Says};
use crate::model::fold::Version;
use crate::model::keys::{Keys, Place, sorted_places};
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::model::sequence;

const VERSION_COLUMNS: [&str; 4] = [HASH, TICK, END_TICK, PLACE];
const VERSIONS: &str = "zipper_versions";

#[inline]
pub(crate) fn pack((batch, row): Place) -> u64 {
    (batch as u64) << 32 | row as u64
}

#[inline]
pub(crate) fn unpack(place: u64) -> Place {
    ((place >> 32) as usize, place as u32 as usize)
}

/// A load's rows in key order. Those of changes are facts as they stand.
pub(crate) fn sorted_schema(layout: &Layout, kind: Kind) -> SchemaRef {
    fields::keyed_schema(layout, fields::added(layout, kind).iter().chain(&[PLACE]))
}

pub(super) fn facts_schema(layout: &Layout) -> SchemaRef {
    sorted_schema(layout, Kind::Apply)
}

pub(super) fn versions_schema(layout: &Layout, more: &[&str]) -> SchemaRef {
    fields::keyed_schema(layout, more.iter().chain(&VERSION_COLUMNS))
}

pub(super) fn joined_schema(layout: &Layout) -> SchemaRef {
    let mut fields = facts_schema(layout).fields().to_vec();
    fields.push(Field::new(VERSIONS, DataType::List(version_item()), false).into());
    Schema::new(fields).into()
}

fn version_fields() -> Fields {
    VERSION_COLUMNS.into_iter().map(fields::field).collect()
}

fn version_item() -> FieldRef {
    Field::new_list_field(DataType::Struct(version_fields()), false).into()
}

/// For each of sorted keys, whether it equals the one before.
pub(crate) fn repeats(keys: &Keys) -> BooleanBuffer {
    BooleanBuffer::collect_bool(keys.len(), |row| {
        row > 0 && keys.get(row) == keys.get(row - 1)
    })
}

/// The rows of each key, given [`repeats`].
pub(crate) fn key_groups(repeats: &BooleanBuffer) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let first = next;
        next = (first + 1..repeats.len())
            .find(|row| !repeats.value(*row))
            .unwrap_or(repeats.len());
        (first < repeats.len()).then_some(first..next)
    })
}

/// Batches that start with the key columns as one in key order, and where each row came from.
pub(super) fn in_key_order(
    layout: &Layout,
    schema: SchemaRef,
    batches: &[RecordBatch],
) -> Result<(RecordBatch, Vec<Place>)> {
    let keys = batches
        .iter()
        .map(|batch| layout.codec.keys(fields::keys(layout, batch)));
    let places = sorted_places(&keys.collect::<Result<Vec<_>>>()?);
    if places.is_empty() {
        return Ok((RecordBatch::new_empty(schema), places));
    }
    // Some batches have more columns than these.
    let wanted = 0..schema.fields().len();
    let gather = |column| {
        let arrays = Vec::from_iter(batches.iter().map(|batch| batch.column(column).as_ref()));
        interleave(&arrays, &places)
    };
    let columns = match batches {
        [_] => rows::gather(batches, wanted, &places)?,
        // Every batch is used, so `rows::gather` would copy the places for nothing.
        _ => wanted.map(gather).collect::<Result<_, _>>()?,
    };
    Ok((RecordBatch::try_new(schema, columns)?, places))
}

/// Facts that come from no change, and so have no rank.
pub(super) struct UnrankedFacts<'a> {
    pub keys: &'a [ArrayRef],
    pub ticks: Int64Array,
    pub deleted: BooleanArray,
    /// The hashes and places of the rows, if the facts have rows.
    pub rows: Option<(ArrayRef, ArrayRef)>,
}

impl UnrankedFacts<'_> {
    pub(super) fn into_batch(self, layout: &Layout) -> Result<RecordBatch> {
        let count = self.ticks.len();
        let zeros = || Arc::new(UInt64Array::from_value(0, count)) as ArrayRef;
        let (hashes, places) = self.rows.unwrap_or_else(|| (zeros(), zeros()));
        let ticks: ArrayRef = Arc::new(self.ticks);
        let mut columns = self.keys.to_vec();
        columns.push(hashes);
        columns.extend(layout.has_latest().then(zeros));
        let empty = omissions::no_bytes(count);
        columns.extend([
            ticks.clone(),
            ticks,
            empty.clone(),
            Arc::new(self.deleted),
            empty,
            places,
        ]);
        Ok(RecordBatch::try_new(facts_schema(layout), columns)?)
    }
}

pub(super) struct Facts<'a> {
    pub key_columns: &'a [ArrayRef],
    pub keys: Keys,
    pub hashes: &'a [u64],
    pub ticks: &'a [Tick],
    pub deleted: &'a BooleanArray,
    pub places: &'a [u64],
    pub times: &'a [i64],
    pub sequences: &'a BinaryArray,
    /// The hashes of the compared and the latest columns together.
    pub contents: ScalarBuffer<u64>,
    held: &'a BinaryArray,
}

impl<'a> Facts<'a> {
    pub(super) fn of(layout: &Layout, batch: &'a RecordBatch) -> Result<Self> {
        let key_columns = fields::keys(layout, batch);
        Ok(Self {
            key_columns,
            keys: layout.codec.keys(key_columns)?,
            hashes: fields::numbers::<UInt64Type>(batch, HASH)?,
            ticks: fields::numbers::<Int64Type>(batch, TICK)?,
            deleted: fields::column(batch, DELETED)?.as_boolean(),
            places: fields::numbers::<UInt64Type>(batch, PLACE)?,
            times: fields::numbers::<Int64Type>(batch, TIME)?,
            sequences: fields::column(batch, SEQUENCE)?.as_binary(),
            contents: fields::contents(batch)?,
            held: fields::column(batch, HELD)?.as_binary(),
        })
    }

    #[inline]
    pub(super) fn rank(&self, fact: usize) -> Rank<'a> {
        Rank {
            time: self.times[fact],
            sequence: sequence::lasting(self.sequences.value(fact)),
        }
    }

    #[inline]
    pub(super) fn row(&self, fact: usize) -> Row {
        Row {
            hash: self.hashes[fact],
            place: unpack(self.places[fact]),
        }
    }

    /// `None` unless it is a partial row.
    #[inline]
    pub(super) fn held(&self, fact: usize) -> Option<Held<'a>> {
        let bytes = self.held.value(fact);
        (!bytes.is_empty()).then_some(Held(bytes))
    }

    /// `None` where a fact was withdrawn. `first` is its key's first fact.
    pub(super) fn says(&self, fact: usize, first: usize) -> Option<Says<'a>> {
        let says = match (self.deleted.value(fact), self.held(fact)) {
            (true, _) => Says::Absent,
            (false, None) => Says::Row(self.row(fact)),
            (false, Some(held)) => Says::Part(Part {
                place: self.row(fact).place,
                held,
                order: (fact - first) as u32 + 1,
            }),
        };
        self.deleted.is_valid(fact).then_some(says)
    }
}

pub(super) struct Versions<'a> {
    pub hashes: &'a [u64],
    pub starts: &'a [Tick],
    pub ends: &'a [Tick],
    places: &'a [u64],
}

impl<'a> Versions<'a> {
    /// Views the last columns of a batch of versions, or the items of a joined batch's lists.
    pub(super) fn of(columns: &'a [ArrayRef]) -> Self {
        let own = &columns[columns.len() - VERSION_COLUMNS.len()..];
        let [hashes, starts, ends, places] = std::array::from_fn(|column| &own[column]);
        Self {
            hashes: hashes.as_primitive::<UInt64Type>().values(),
            starts: starts.as_primitive::<Int64Type>().values(),
            ends: ends.as_primitive::<Int64Type>().values(),
            places: places.as_primitive::<UInt64Type>().values(),
        }
    }

    /// The versions of a joined batch, and where those of each fact begin.
    pub(super) fn joined(batch: &'a RecordBatch) -> Result<(Self, &'a [i32])> {
        let lists = fields::column(batch, VERSIONS)?.as_list::<i32>();
        let versions = Self::of(lists.values().as_struct().columns());
        Ok((versions, lists.value_offsets()))
    }

    #[inline]
    pub(super) fn holds_at(&self, version: usize, tick: Tick) -> bool {
        self.starts[version] <= tick && tick < self.ends[version]
    }

    #[inline]
    pub(super) fn get(&self, version: usize) -> Version {
        Version {
            start: self.starts[version],
            end: self.ends[version],
            row: Row {
                hash: self.hashes[version],
                place: unpack(self.places[version]),
            },
        }
    }
}

/// Attaches versions to facts. Each version comes with the row of its key's first fact.
pub(super) fn joined(
    layout: &Layout,
    facts: &RecordBatch,
    mut matches: Vec<(usize, Version)>,
) -> Result<RecordBatch> {
    matches.sort_by_key(|(fact, _)| *fact);
    let mut lengths = vec![0; facts.num_rows()];
    for (fact, _) in &matches {
        lengths[*fact] += 1;
    }
    let all = || matches.iter().map(|(_, version)| version);
    let items: Vec<ArrayRef> = vec![
        Arc::new(UInt64Array::from_iter_values(all().map(|v| v.row.hash))),
        Arc::new(Int64Array::from_iter_values(all().map(|v| v.start))),
        Arc::new(Int64Array::from_iter_values(all().map(|v| v.end))),
        Arc::new(UInt64Array::from_iter_values(
            all().map(|v| pack(v.row.place)),
        )),
    ];
    let items = Arc::new(StructArray::try_new(version_fields(), items, None)?);
    let lists = ListArray::try_new(
        version_item(),
        OffsetBuffer::from_lengths(lengths),
        items,
        None,
    )?;
    let mut columns = facts.columns().to_vec();
    columns.push(Arc::new(lists));
    Ok(RecordBatch::try_new(joined_schema(layout), columns)?)
}
