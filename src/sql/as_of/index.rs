//! Versions in memory, grouped by the hash of their key and sorted by start.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result as PlanResult;

use super::condition::{Expression, Periods, Side};
use crate::model::clock::Tick;

/// With these two, a version's batch and row fit in 32 bits.
pub(super) const BATCH_ROWS: usize = 1 << 13;
pub(super) const MOST_BATCHES: usize = 1 << 19;
/// What the index adds to each version.
pub(super) const ROW_BYTES: usize = size_of::<Entry>() + size_of::<u32>();

/// Rows were partitioned by one hash, and are spilled by a second and indexed by a third.
#[derive(Clone, Copy)]
pub(super) enum HashUse {
    Spill = 0x5b17_1ed0,
    Index = 0x1d3c_5eed,
}

pub(super) struct Hashes {
    pub values: Vec<u64>,
    /// A key with a NULL in it matches nothing.
    nulls: Option<NullBuffer>,
}

impl Side<Expression> {
    pub(super) fn hashes(&self, rows: &RecordBatch, purpose: HashUse) -> PlanResult<Hashes> {
        let keys = self.keys.iter();
        let keys = keys.map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
        let keys = keys.collect::<PlanResult<Vec<_>>>()?;
        let mut values = vec![0; rows.num_rows()];
        create_hashes(&keys, &RandomState::with_seed(purpose as u64), &mut values)?;
        let nulls = keys.iter().fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
        });
        Ok(Hashes { values, nulls })
    }

    pub(super) fn periods(&self, rows: &RecordBatch) -> PlanResult<Periods> {
        let until = self.until.as_ref().map(|until| until.evaluate(rows));
        Periods::new(
            &self.from.evaluate(rows)?,
            until.transpose()?.as_ref(),
            rows.num_rows(),
        )
    }

    /// Visits the rows that can match: their row, hash and period.
    fn each(
        &self,
        rows: &RecordBatch,
        mut visit: impl FnMut(usize, u64, (Tick, Tick)),
    ) -> PlanResult<()> {
        let hashes = self.hashes(rows, HashUse::Index)?;
        let periods = self.periods(rows)?;
        for (row, hash) in hashes.values.iter().enumerate() {
            if let Some(period) = periods.get(row).filter(|_| hashes.is_valid(row)) {
                visit(row, *hash, period);
            }
        }
        Ok(())
    }
}

impl Hashes {
    #[inline]
    pub(super) fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

/// One of `count` equal shares of all hashes.
#[inline]
pub(super) fn share(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}

/// The bits of a hash that tell the keys of one bucket apart.
#[inline]
fn tag(hash: u64) -> u16 {
    hash as u16
}

#[derive(Clone, Copy, Default)]
struct Entry {
    start: Tick,
    until: Tick,
    place: u32,
    tag: u16,
    /// Whether an earlier entry of its tag lasts beyond its start. None does if the join is on a
    /// table's whole key.
    is_overlapped: bool,
}

pub(super) struct Index {
    batches: Vec<RecordBatch>,
    /// Where each bucket's entries begin, and where the last one's end.
    offsets: Vec<u32>,
    entries: Vec<Entry>,
}

impl Index {
    pub(super) fn new(batches: Vec<RecordBatch>, side: &Side<Expression>) -> PlanResult<Self> {
        let buckets = batches
            .iter()
            .map(RecordBatch::num_rows)
            .sum::<usize>()
            .max(1);
        let mut offsets = vec![0_u32; buckets + 1];
        for batch in &batches {
            side.each(batch, |_, hash, _| offsets[share(hash, buckets)] += 1)?;
        }
        let mut total = 0;
        for offset in &mut offsets {
            total += *offset;
            *offset = total;
        }
        // Each bucket fills from its end, which leaves its offset at its beginning.
        let mut entries = vec![Entry::default(); total as usize];
        for (number, batch) in batches.iter().enumerate() {
            side.each(batch, |row, hash, (start, until)| {
                let offset = &mut offsets[share(hash, buckets)];
                *offset -= 1;
                entries[*offset as usize] = Entry {
                    start,
                    until,
                    place: (number * BATCH_ROWS + row) as u32,
                    tag: tag(hash),
                    is_overlapped: false,
                };
            })?;
        }
        for bounds in offsets
            .windows(2)
            .filter(|bounds| bounds[1] - bounds[0] > 1)
        {
            let bucket = &mut entries[bounds[0] as usize..bounds[1] as usize];
            bucket.sort_unstable_by_key(|entry| (entry.tag, entry.start));
            for versions in bucket.chunk_by_mut(|a, b| a.tag == b.tag) {
                let mut reach = Tick::MIN;
                for version in versions {
                    version.is_overlapped = reach > version.start;
                    reach = reach.max(version.until);
                }
            }
        }
        Ok(Self {
            batches,
            offsets,
            entries,
        })
    }

    /// The bucket of each hash. Loops without branches let the cache misses of many rows overlap,
    /// so this also touches the entries that a search will read.
    pub(super) fn buckets(&self, hashes: &[u64]) -> Vec<Range<u32>> {
        let bucket = |hash: &u64| {
            let bucket = share(*hash, self.offsets.len() - 1);
            self.offsets[bucket]..self.offsets[bucket + 1]
        };
        let buckets: Vec<_> = hashes.iter().map(bucket).collect();
        let firsts = buckets
            .iter()
            .filter_map(|bucket| self.entries.get(bucket.start as usize));
        std::hint::black_box(firsts.fold(0, |tags, entry| tags ^ entry.tag));
        buckets
    }

    /// Gives the batch and the row of each version that overlaps the period, and may have the key.
    #[inline]
    pub(super) fn search(
        &self,
        bucket: &Range<u32>,
        hash: u64,
        (from, until): (Tick, Tick),
        mut found: impl FnMut((usize, usize)),
    ) {
        let bucket = &self.entries[bucket.start as usize..bucket.end as usize];
        let tag = tag(hash);
        let started = bucket.partition_point(|entry| (entry.tag, entry.start) < (tag, until));
        for entry in bucket[..started]
            .iter()
            .rev()
            .take_while(|entry| entry.tag == tag)
        {
            if entry.until > from {
                found((
                    entry.place as usize / BATCH_ROWS,
                    entry.place as usize % BATCH_ROWS,
                ));
            }
            if entry.start <= from && !entry.is_overlapped {
                break;
            }
        }
    }

    pub(super) fn gather(
        &self,
        column: usize,
        kind: &DataType,
        places: &[(usize, usize)],
    ) -> PlanResult<ArrayRef> {
        if places.is_empty() {
            return Ok(new_empty_array(kind));
        }
        let arrays: Vec<&dyn Array> = self
            .batches
            .iter()
            .map(|batch| batch.column(column).as_ref())
            .collect();
        Ok(interleave(&arrays, places)?)
    }
}
