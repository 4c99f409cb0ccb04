//! Staged rows: put aside in chunks that are each sorted by key, and taken up again by key range.
//!
//! After the source's columns, a staged batch has the row's hash and then
//!
//! ```text
//! changes:  tick | time | sequence | deleted
//! import:   tick | time | end tick | end time
//! ```
//!
//! A *slim* batch, of rows that the sieve let through, has only the key columns and the hash.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{Field, Int64Type, Schema, UInt64Type};
use serde::{Deserialize, Serialize};

use super::sieve::Sieve;
use crate::error::Result;
use crate::exec::rows::{self, BLOCK_ROWS};
use crate::model::fold::{Fact, Rank, Row, Says};
use crate::model::keys::{Key, KeyCodec, KeyText, Keys, Place, sorted_places};
use crate::model::layout::Layout;
use crate::store::ranges::{self, Bounds};
use crate::store::scratch::{Blob, ShuffleWriter};
use crate::store::workspace::Workspace;

/// A range reads whole chunks, so those that span many keys are kept short.
const SHUFFLED_CHUNK_ROWS: usize = BLOCK_ROWS / 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SortedRun {
    blob: Blob,
    pub first_key: KeyText,
    pub last_key: KeyText,
    /// Some of its keys, and the share of a task that its rows are.
    pub samples: Vec<KeyText>,
    pub share: f64,
    is_slim: bool,
    input: usize,
}

pub(crate) fn staged_batch(source: RecordBatch, extras: Vec<ArrayRef>) -> Result<RecordBatch> {
    let (schema, mut columns, _) = source.into_parts();
    let more = extras.iter().enumerate().map(|(index, extra)| {
        Arc::new(Field::new(
            format!("zipper_{index}"),
            extra.data_type().clone(),
            false,
        ))
    });
    let schema = Schema::new(
        schema
            .fields()
            .iter()
            .cloned()
            .chain(more)
            .collect::<Vec<_>>(),
    );
    columns.extend(extras);
    Ok(RecordBatch::try_new(schema.into(), columns)?)
}

fn key_columns(layout: &Layout, is_slim: bool) -> Vec<usize> {
    if is_slim {
        (0..layout.key_columns.len()).collect()
    } else {
        layout.key_columns.clone()
    }
}

#[derive(Default)]
struct Run {
    batches: Vec<RecordBatch>,
    keys: Vec<Keys>,
    rows: usize,
    bytes: u64,
}

pub(crate) struct Chunker<'a> {
    workspace: &'a Workspace,
    layout: &'a Layout,
    sieve: Option<&'a Sieve>,
    input: usize,
    shuffle: ShuffleWriter<'a>,
    /// Rows waiting to be sorted: whole ones, and slim ones.
    runs: [Run; 2],
    chunks: Vec<SortedRun>,
}

impl<'a> Chunker<'a> {
    pub(crate) fn new(
        workspace: &'a Workspace,
        layout: &'a Layout,
        sieve: Option<&'a Sieve>,
        input: usize,
    ) -> Self {
        Self {
            workspace,
            layout,
            sieve,
            input,
            shuffle: ShuffleWriter::new(workspace),
            runs: Default::default(),
            chunks: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let Some(sieve) = self.sieve else {
            return self.add(batch, false);
        };
        let hashes = batch
            .column(self.layout.width())
            .as_primitive::<UInt64Type>()
            .values();
        let is_stored = sieve.holds(
            &self.layout.key_hashes(&self.layout.key_arrays(&batch), 0)?,
            hashes,
        );
        let slim =
            batch.project(&[&self.layout.key_columns[..], &[self.layout.width()]].concat())?;
        self.add(filter_record_batch(&slim, &is_stored)?, true)?;
        self.add(filter_record_batch(&batch, &not(&is_stored)?)?, false)
    }

    fn add(&mut self, batch: RecordBatch, is_slim: bool) -> Result<()> {
        let keys = self
            .layout
            .codec
            .keys(batch.project(&key_columns(self.layout, is_slim))?.columns())?;
        let run = &mut self.runs[usize::from(is_slim)];
        if run.batches.is_empty()
            && batch.num_rows() >= SHUFFLED_CHUNK_ROWS
            && keys.iter().is_sorted()
        {
            return self.put(batch, is_slim);
        }
        run.rows += batch.num_rows();
        run.bytes += rows::size(&batch);
        run.batches.push(batch);
        run.keys.push(keys);
        if run.bytes >= self.workspace.context.tuning.task_bytes() || run.rows >= 1 << 20 {
            self.sort(is_slim)
        } else {
            Ok(())
        }
    }

    fn sort(&mut self, is_slim: bool) -> Result<()> {
        let run = std::mem::take(&mut self.runs[usize::from(is_slim)]);
        // Short chunks let a table of small files be cut into as many ranges.
        let chunk_rows =
            SHUFFLED_CHUNK_ROWS.min(self.workspace.context.tuning.file_rows.div_ceil(4));
        sorted_places(&run.keys)
            .chunks(chunk_rows)
            .try_for_each(|places| self.put(rows::gather_rows(&run.batches, places)?, is_slim))
    }

    fn put(&mut self, batch: RecordBatch, is_slim: bool) -> Result<()> {
        let keys = batch.project(&key_columns(self.layout, is_slim))?;
        let (spell, rows) = (|row| KeyCodec::spell(keys.columns(), row), batch.num_rows());
        let (first_key, last_key) = (spell(0)?, spell(rows - 1)?);
        let share = ranges::share_of_task(
            self.workspace.context.tuning,
            rows as u64,
            rows::size(&batch),
        );
        let samples = ranges::sample_rows(rows, share, (self.input, &first_key))
            .map(spell)
            .collect::<Result<_>>()?;
        let blob = self.shuffle.put(batch)?;
        self.chunks.push(SortedRun {
            blob,
            first_key,
            last_key,
            samples,
            share,
            is_slim,
            input: self.input,
        });
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Vec<SortedRun>> {
        self.sort(false)?;
        self.sort(true)?;
        self.shuffle.finish()?;
        Ok(self.chunks)
    }
}

/// The staged rows of one key range. A [`Place`] is a row of one of its batches.
#[derive(Default)]
pub(crate) struct StagedRange {
    pub batches: Vec<RecordBatch>,
    /// The key columns of each batch.
    pub key_batches: Vec<RecordBatch>,
    keys: Vec<Keys>,
    hashes: Vec<arrow::buffer::ScalarBuffer<u64>>,
    key_hashes: Vec<Vec<u64>>,
    /// Whether each batch is slim, and the input that it came from.
    origins: Vec<(bool, usize)>,
    width: usize,
}

impl StagedRange {
    pub(crate) fn fetch(
        workspace: &Workspace,
        layout: &Layout,
        bounds: &Bounds,
        chunks: Vec<SortedRun>,
    ) -> Result<Self> {
        let mut range = Self {
            width: layout.width(),
            ..Self::default()
        };
        for chunk in chunks {
            let (mut batch, columns) = (
                chunk.blob.fetch(workspace)?,
                key_columns(layout, chunk.is_slim),
            );
            let within = bounds.rows_of(&layout.codec.keys(batch.project(&columns)?.columns())?);
            if within.len() * 2 < batch.num_rows() {
                // A slice would keep the whole chunk in memory.
                batch = arrow::compute::take_record_batch(
                    &batch,
                    &arrow::array::UInt32Array::from_iter_values(
                        within.start as u32..within.end as u32,
                    ),
                )?;
            } else {
                batch = batch.slice(within.start, within.len());
            }
            let keys = batch.project(&columns)?;
            range.keys.push(layout.codec.keys(keys.columns())?);
            range.key_hashes.push(layout.key_hashes(keys.columns(), 0)?);
            range.hashes.push(
                batch
                    .column(if chunk.is_slim {
                        columns.len()
                    } else {
                        layout.width()
                    })
                    .as_primitive::<UInt64Type>()
                    .values()
                    .clone(),
            );
            range.origins.push((chunk.is_slim, chunk.input));
            range.key_batches.push(keys);
            range.batches.push(batch);
        }
        Ok(range)
    }

    /// Every row by key, and then in input order.
    pub(crate) fn sorted(&self) -> Vec<Place> {
        sorted_places(&self.keys)
    }

    #[inline]
    pub(crate) fn key(&self, (batch, row): Place) -> Key<'_> {
        self.keys[batch].get(row)
    }

    #[inline]
    pub(crate) fn row(&self, place: Place) -> Row {
        Row {
            hash: self.hashes[place.0][place.1],
            place,
        }
    }

    /// A hash of the key and the compared values.
    #[inline]
    pub(crate) fn fingerprint(&self, (batch, row): Place) -> u64 {
        crate::model::hash::pair(self.key_hashes[batch][row], self.hashes[batch][row])
    }

    pub(crate) fn is_slim(&self, place: Place) -> bool {
        self.origins[place.0].0
    }

    pub(crate) fn input(&self, place: Place) -> usize {
        self.origins[place.0].1
    }

    pub(crate) fn describe(&self, layout: &Layout, (batch, row): Place) -> String {
        layout
            .codec
            .describe(self.key_batches[batch].columns(), row)
    }

    /// The `nth` column after the hash, from 1.
    #[inline]
    pub(crate) fn integer(&self, (batch, row): Place, nth: usize) -> i64 {
        self.batches[batch]
            .column(self.width + nth)
            .as_primitive::<Int64Type>()
            .value(row)
    }

    /// A staged change, as a fact of `load`.
    pub(crate) fn change(&self, place: Place, load: u64) -> Fact<'_> {
        let (batch, row) = (&self.batches[place.0], place.1);
        let rank = Rank {
            time: self.integer(place, 2),
            sequence: batch.column(self.width + 3).as_binary::<i32>().value(row),
        };
        let says = if batch.column(self.width + 4).as_boolean().value(row) {
            Says::Absent
        } else {
            Says::Row(self.row(place))
        };
        Fact {
            tick: self.integer(place, 1),
            load,
            rank: Some(rank),
            says,
        }
    }
}
