//! A partition of the merging pipeline: one range of keys.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::updates::UpdateSample;
use crate::load::plan::Task;
use crate::load::splice::Edits;
use crate::load::stage::task::SortedRun;
use crate::model::clock::Tick;
use crate::model::fold::Counts;
use crate::model::keys::KeyText;
use crate::model::ledger::Kind;
use crate::store::file::entry::FileEntry;
use crate::store::ranges::KeyRange;
use crate::store::sink::Written;

pub(crate) const MOST_EXAMPLES: usize = 10;
pub(super) const MOST_UNKNOWN_KEYS: usize = 100_000;

/// Ranges are cut between keys, so only a key with very many rows makes one this much too large.
const SKEWED_SHARE: f64 = 3.0;

/// The load that is being added.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NewLoad {
    pub number: u64,
    pub kind: Kind,
    pub at: Tick,
    /// The first and last tick that it speaks of.
    pub span: (Tick, Tick),
    /// Whether a refusal may need to say which columns it changes.
    pub samples_updates: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RangeTask {
    pub range: KeyRange,
    /// In input order.
    pub runs: Vec<SortedRun>,
    pub files: Vec<FileEntry>,
    /// Changes of earlier ticks were merged by an earlier round.
    pub resumes_at: Tick,
}

impl RangeTask {
    pub(super) fn may_be_skewed(&self) -> bool {
        self.runs.iter().map(|run| run.share).sum::<f64>() > SKEWED_SHARE
    }
}

impl Task for RangeTask {
    const STEP: &'static str = "merging";
    type Shared = RangeRows;
    type Report = Merged;
}

/// What the operators of one range share.
///
/// Only keys, ticks and hashes flow between them. A row's *place* says where its values are: in one
/// of `staged` or, counting on, in one of the task's files.
#[derive(Default)]
pub(crate) struct RangeRows {
    pub staged: Vec<RecordBatch>,
    pub origins: Vec<Origin>,
    /// The sorted keys for which a join wants versions. Without it, a scan gives them all.
    pub key_filter: Option<RecordBatch>,
}

/// Where a staged batch came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub input: usize,
    pub is_slim: bool,
}

/// What is wrong with an imported history.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ImportFaults {
    pub crossed: u64,
    pub doubled: u64,
    pub within_a_day: u64,
    pub successors: u64,
    pub a_day_later: u64,
    pub a_second_later: u64,
    pub a_millisecond_later: u64,
}

/// What came of one range, or of all.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Merged {
    /// A sum of hashes, so that ranges and row order do not matter.
    pub digest: u64,
    pub counts: Counts,
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    /// Rows that were skipped because their key is erased.
    pub erased: u64,
    /// The rows of which a snapshot speaks, among those that were valid at its time.
    pub covered: u64,
    /// The keys that a snapshot of keys alone has, and the table lacks.
    pub unknown: u64,
    /// Those keys, unless there are very many.
    pub unknown_keys: Vec<KeyText>,
    pub updates: UpdateSample,
    pub edits: Vec<Edits>,
    pub written: Written,
    /// The names of files that a range spliced by itself, and what takes the place of each.
    pub spliced: Vec<(String, Vec<FileEntry>)>,
    pub examples: Vec<String>,
    pub faults: ImportFaults,
    /// Whether a changed row came without its values.
    pub needs_whole_rows: bool,
    /// The first tick that this range left for another round.
    pub stopped_at: Option<Tick>,
}

impl Merged {
    pub(crate) fn digest(&self) -> String {
        format!("{:016x}", self.digest)
    }

    pub(crate) fn has_changed_versions(&self) -> bool {
        self.added + self.removed + self.changed > 0
    }

    pub(crate) fn add_to_digest(&mut self, hash: u64) {
        self.digest = self.digest.wrapping_add(hash);
    }

    pub(crate) fn join(mut self, next: Self) -> Self {
        self.add_to_digest(next.digest);
        self.counts += next.counts;
        self.added += next.added;
        self.removed += next.removed;
        self.changed += next.changed;
        self.erased += next.erased;
        self.covered += next.covered;
        self.unknown += next.unknown;
        self.unknown_keys.extend(next.unknown_keys);
        self.unknown_keys.truncate(MOST_UNKNOWN_KEYS);
        self.updates.extend(next.updates);
        self.edits.extend(next.edits);
        self.written.extend(next.written);
        self.spliced.extend(next.spliced);
        self.examples.extend(next.examples);
        self.examples.truncate(MOST_EXAMPLES);
        self.faults.crossed += next.faults.crossed;
        self.faults.doubled += next.faults.doubled;
        self.faults.within_a_day += next.faults.within_a_day;
        self.faults.successors += next.faults.successors;
        self.faults.a_day_later += next.faults.a_day_later;
        self.faults.a_second_later += next.faults.a_second_later;
        self.faults.a_millisecond_later += next.faults.a_millisecond_later;
        self.needs_whole_rows |= next.needs_whole_rows;
        self
    }
}
