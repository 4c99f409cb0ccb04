//! Lets a snapshot drop the values of its unchanged rows as it is read.
//!
//! Nearly all of a snapshot is unchanged, and sorting it whole would cost more than all the rest of
//! the load. The sieve holds a 32-bit tag of each stored row's key and hash; a row whose tag it has
//! goes on as key and hash alone. The sieve decides nothing: the merge still compares every key
//! exactly, and starts over without it should a changed row have slipped through.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;

use crate::error::Result;
use crate::model::clock::Tick;
use crate::model::hash;
use crate::model::layout::Layout;
use crate::store::commit::state::State;
use crate::store::names::Area;
use crate::store::workspace::Workspace;

/// Sixteen tags fill a cache line, so a look-up misses the cache once.
const BUCKET_TAGS: usize = 16;
const ROWS_PER_BUCKET: u64 = 11;
const FETCHED_AT_ONCE: usize = 128;

#[derive(Default)]
#[repr(align(64))]
struct Bucket<Tag>([Tag; BUCKET_TAGS]);

/// Tags are atomic while it is filled, and then plain, so that a bucket is compared in a few instructions.
pub(crate) struct Sieve<Tag = u32> {
    buckets: Vec<Bucket<Tag>>,
    salt: u64,
}

impl Sieve {
    /// A sieve of the live rows valid at `tick`, or of as many as its memory holds.
    pub(crate) fn build(workspace: &Workspace, state: &State, tick: Tick) -> Result<Option<Self>> {
        let files: Vec<_> = state
            .files_in(Area::Live)
            .filter(|file| file.starts.0 <= tick && tick < file.reach())
            .collect();
        if files.is_empty() || !workspace.is_local() {
            return Ok(None);
        }
        let rows: u64 = files
            .iter()
            .map(|file| {
                if file.ends.is_some_and(|ends| tick < ends.1) {
                    file.rows
                } else {
                    file.open_rows
                }
            })
            .sum();
        let buckets = (rows / ROWS_PER_BUCKET + 1)
            .min(workspace.context.tuning.sieve_bytes() / size_of::<Bucket<u32>>() as u64)
            .max(1);
        let sieve = Sieve::<AtomicU32> {
            buckets: (0..buckets).map(|_| Bucket::default()).collect(),
            salt: rand::random(),
        };
        let layout = Layout::new(&state.settings)?;
        let (keys, clock) = (layout.key_columns.len(), layout.clock());
        let columns = [
            &layout.key_columns[..],
            &[layout.start(), layout.end(), layout.hash()],
        ]
        .concat();
        workspace.context.each("indexing", files, |entry| {
            let file = workspace.open(entry)?;
            for batch in file.scan(&workspace.storage, &columns, Some(0..file.rows()))? {
                let batch = batch?;
                let (starts, ends) = (
                    clock.ticks(batch.column(keys)),
                    clock.ends(batch.column(keys + 1)),
                );
                let hashes = batch.column(keys + 2).as_primitive::<Int64Type>().values();
                let mut marks = sieve.marks(
                    &layout.key_hashes(&batch.columns()[..keys], 0)?,
                    hashes.inner().typed_data(),
                );
                let mut is_valid = starts
                    .iter()
                    .zip(&ends)
                    .map(|(start, end)| (*start..*end).contains(&tick));
                marks.retain(|_| is_valid.next() == Some(true));
                sieve.insert(&marks);
            }
            Ok(())
        })?;
        let buckets = sieve
            .buckets
            .into_iter()
            .map(|bucket| Bucket(bucket.0.map(AtomicU32::into_inner)))
            .collect();
        Ok(Some(Self {
            buckets,
            salt: sieve.salt,
        }))
    }

    /// Which rows seem to be stored already.
    pub(crate) fn holds(&self, key_hashes: &[u64], row_hashes: &[u64]) -> BooleanArray {
        let marks = self.marks(key_hashes, row_hashes);
        let holds = |row: usize| {
            if row.is_multiple_of(FETCHED_AT_ONCE) {
                self.fetch(&marks[row..marks.len().min(row + FETCHED_AT_ONCE)], |tag| {
                    *tag
                });
            }
            let (bucket, tag) = marks[row];
            self.buckets[bucket as usize]
                .0
                .iter()
                .fold(false, |found, slot| found | (*slot == tag))
        };
        BooleanBuffer::collect_bool(marks.len(), holds).into()
    }
}

impl Sieve<AtomicU32> {
    /// A tag that finds its bucket full, or that another thread overwrites, is lost: its row keeps its values.
    fn insert(&self, marks: &[(u32, u32)]) {
        for marks in marks.chunks(FETCHED_AT_ONCE) {
            self.fetch(marks, |tag| tag.load(Relaxed));
            for (bucket, tag) in marks {
                let slots = &self.buckets[*bucket as usize].0;
                slots
                    .get(slots.partition_point(|slot| slot.load(Relaxed) != 0))
                    .inspect(|slot| slot.store(*tag, Relaxed));
            }
        }
    }
}

impl<Tag> Sieve<Tag> {
    /// Each row's bucket and tag. No tag is zero, which marks a free slot.
    fn marks(&self, key_hashes: &[u64], row_hashes: &[u64]) -> Vec<(u32, u32)> {
        let mark = |(key, row): (&u64, &u64)| {
            let both = hash::pair(key ^ self.salt, *row);
            (
                (((both >> 32) * self.buckets.len() as u64) >> 32) as u32,
                (both as u32).max(1),
            )
        };
        key_hashes.iter().zip(row_hashes).map(mark).collect()
    }

    /// Touches buckets in a loop without branches, so that their cache misses overlap.
    fn fetch(&self, marks: &[(u32, u32)], read: impl Fn(&Tag) -> u32) {
        std::hint::black_box(marks.iter().fold(0, |sum, (bucket, _)| {
            sum ^ read(&self.buckets[*bucket as usize].0[0])
        }));
    }
}
