//! Versions in memory, grouped by the hash of their key and sorted by start.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result as PlanResult;

use super::condition::{Periods, PhysicalExpression, Side};
use crate::model::clock::Tick;

/// With these two, a version's batch and row fit in 31 bits.
pub(super) const BATCH_ROWS: usize = 1 << 13;
pub(super) const MOST_BATCHES: usize = 1 << 18;
/// What the index adds to each version.
pub(super) const ROW_BYTES: usize = size_of::<Entry>() + size_of::<u32>();

/// The entries of so many buckets fit in the processor's cache.
const SECTION_BUCKETS: usize = 1 << 13;
const SEARCHED_AT_ONCE: usize = 64;

/// Rows were partitioned by one hash, and are spilled by a second and indexed by a third.
#[derive(Clone, Copy)]
pub(super) enum HashUse {
    Spill = 0x5b17_1ed0,
    Index = 0x1d3c_5eed,
}

pub(super) struct KeyHashes {
    pub values: Vec<u64>,
    /// A key with a NULL in it matches nothing.
    nulls: Option<NullBuffer>,
}

impl Side<PhysicalExpression> {
    pub(super) fn hashes(&self, rows: &RecordBatch, purpose: HashUse) -> PlanResult<KeyHashes> {
        let keys = self.keys.iter();
        let keys = keys.map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
        let keys = keys.collect::<PlanResult<Vec<_>>>()?;
        let mut values = vec![0; rows.num_rows()];
        create_hashes(&keys, &RandomState::with_seed(purpose as u64), &mut values)?;
        let nulls = keys.iter().fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
        });
        Ok(KeyHashes { values, nulls })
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

impl KeyHashes {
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

/// The bits of a hash that [`share`] goes by.
#[inline]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32
}

#[derive(Clone, Copy, Default)]
struct Entry {
    start: Tick,
    until: Tick,
    tag: u32,
    /// Its batch and row, and perhaps [`Entry::OVERLAPPED`].
    place: u32,
}

impl Entry {
    /// An earlier entry of its tag lasts beyond its start. That is rare if the join is on a table's
    /// whole key.
    const OVERLAPPED: u32 = 1 << 31;

    #[inline]
    fn bucket(&self, buckets: usize) -> usize {
        share(u64::from(self.tag) << 32, buckets)
    }
}

/// A tag and then a tick, as one number that is compared without a branch.
#[inline]
fn rank(tag: u32, tick: Tick) -> i128 {
    (i128::from(tag) << 64) + i128::from(tick)
}

/// Turns counts into the places at which each share begins.
fn accumulate(counts: &mut [u32]) {
    let mut next = 0;
    for count in counts {
        next += std::mem::replace(count, next);
    }
}

pub(super) struct Index {
    batches: Vec<RecordBatch>,
    /// Where each bucket's entries begin, and where the last one's end.
    offsets: Vec<u32>,
    /// By tag and start. One more follows, so that an empty last bucket can be looked at.
    entries: Vec<Entry>,
}

impl Index {
    /// Entries go first to their section and then, within the cache, to their bucket. Going straight
    /// there would miss the cache three times for each.
    pub(super) fn new(
        batches: Vec<RecordBatch>,
        side: &Side<PhysicalExpression>,
    ) -> PlanResult<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let buckets = rows.max(1);
        let section = |hash| share(hash, buckets) / SECTION_BUCKETS;
        let mut bounds = vec![0; buckets.div_ceil(SECTION_BUCKETS) + 1];
        for batch in &batches {
            side.each(batch, |_, hash, _| bounds[section(hash)] += 1)?;
        }
        let total: u32 = bounds.iter().sum();
        accumulate(&mut bounds);
        let mut entries = vec![Entry::default(); total as usize + 1];
        let mut next = bounds.clone();
        for (number, batch) in batches.iter().enumerate() {
            side.each(batch, |row, hash, (start, until)| {
                let next = &mut next[section(hash)];
                entries[*next as usize] = Entry {
                    start,
                    until,
                    tag: tag(hash),
                    place: (number * BATCH_ROWS + row) as u32,
                };
                *next += 1;
            })?;
        }
        let mut offsets = vec![0; buckets + 1];
        let of_sections = offsets[..buckets].chunks_mut(SECTION_BUCKETS);
        for (offsets, bounds) in of_sections.zip(bounds.windows(2)) {
            let section = &mut entries[bounds[0] as usize..bounds[1] as usize];
            sort_section(section, offsets, buckets);
            offsets.iter_mut().for_each(|offset| *offset += bounds[0]);
            mark_overlaps(section);
        }
        offsets[buckets] = total;
        Ok(Self {
            batches,
            offsets,
            entries,
        })
    }

    /// For each hash and tick, the place just past the last entry of that hash that starts earlier.
    /// Many binary searches go in step and without branches, so that their cache misses overlap.
    pub(super) fn seek(&self, hashes: &[u64], until: impl Fn(usize) -> Tick) -> Vec<u32> {
        let search = |(row, hash): (usize, &u64)| {
            let bucket = share(*hash, self.offsets.len() - 1);
            let wanted = rank(tag(*hash), until(row));
            (self.offsets[bucket], self.offsets[bucket + 1], wanted)
        };
        let mut searches: Vec<_> = hashes.iter().enumerate().map(search).collect();
        for searches in searches.chunks_mut(SEARCHED_AT_ONCE) {
            let lengths = searches.iter().map(|(low, high, _)| high - low);
            let steps = u32::BITS - lengths.max().unwrap_or(0).leading_zeros();
            for _ in 0..steps {
                for (low, high, wanted) in searches.iter_mut() {
                    let middle = low.midpoint(*high);
                    let entry = &self.entries[middle as usize];
                    let is_before = (rank(entry.tag, entry.start) < *wanted) & (middle < *high);
                    *low = select_unpredictable(is_before, middle + 1, *low);
                    *high = select_unpredictable(is_before, *high, middle);
                }
            }
        }
        searches.into_iter().map(|(low, ..)| low).collect()
    }

    /// Gives the batch and the row of each version before `place` that lasts beyond `from`, and may
    /// have the key.
    #[inline]
    pub(super) fn lasting(
        &self,
        place: u32,
        hash: u64,
        from: Tick,
        mut found: impl FnMut((usize, usize)),
    ) {
        let earlier = self.entries[..place as usize].iter().rev();
        for entry in earlier.take_while(|entry| entry.tag == tag(hash)) {
            if entry.until > from {
                let place = (entry.place & !Entry::OVERLAPPED) as usize;
                found((place / BATCH_ROWS, place % BATCH_ROWS));
            }
            if entry.start <= from && entry.place & Entry::OVERLAPPED == 0 {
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

/// Sorts by tag and start, and notes in `offsets` where each of the section's buckets begins.
fn sort_section(entries: &mut [Entry], offsets: &mut [u32], buckets: usize) {
    let bucket = |entry: &Entry| entry.bucket(buckets) % SECTION_BUCKETS;
    let by_rank = |entry: &Entry| rank(entry.tag, entry.start);
    for entry in entries.iter() {
        offsets[bucket(entry)] += 1;
    }
    accumulate(offsets);
    // A key with very many versions must not be held twice.
    if entries.len() > 4 * SECTION_BUCKETS {
        return entries.sort_unstable_by_key(by_rank);
    }
    let mut next = offsets.to_vec();
    for entry in Vec::from(&*entries) {
        let next = &mut next[bucket(&entry)];
        entries[*next as usize] = entry;
        *next += 1;
    }
    for (first, past) in offsets.iter().zip(next) {
        entries[*first as usize..past as usize].sort_unstable_by_key(by_rank);
    }
}

fn mark_overlaps(entries: &mut [Entry]) {
    let (mut tag, mut reach) = (0, Tick::MIN);
    for entry in entries {
        reach = select_unpredictable(entry.tag == tag, reach, Tick::MIN);
        entry.place |= u32::from(reach > entry.start) * Entry::OVERLAPPED;
        (tag, reach) = (entry.tag, reach.max(entry.until));
    }
}
