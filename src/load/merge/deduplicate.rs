//! Leaves one row for each key and tick, and sums the digest by which a repeat is known.
//!
//! Of partial rows, it leaves each that is the last to speak of some column.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batches::{self, Facts};
use super::log_order;
use super::task::{Origin, RangeTask};
use crate::error::{Error, Result, refusal};
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields::{self, PLACE};
use crate::model::hash::pair;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::model::sequence;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deduplicate {
    pub(super) layout: Layout,
    pub(super) kind: Kind,
    /// The inputs' names, for messages.
    pub(super) inputs: Vec<String>,
    /// Whether anything but input order tells two changes of a key apart.
    pub(super) is_ordered: bool,
}

/// The changes that a later one of the same tick overrode. They come and go with it, so they can
/// never hold, and count only towards the digest.
#[derive(Clone, Copy, Default)]
pub(super) struct Losers {
    pub digest: u64,
    pub count: u64,
}

impl Losers {
    pub(super) fn add(&mut self, more: Self) {
        self.digest = self.digest.wrapping_add(more.digest);
        self.count += more.count;
    }
}

impl Operator for Deduplicate {
    const NAME: &'static str = "Deduplicate";
    type Task = RangeTask;

    fn schema(&self) -> SchemaRef {
        batches::sorted_schema(&self.layout, self.kind)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        call.for_each(0, |batch| {
            emit(match self.kind {
                Kind::Apply => self.changes(call, batch)?,
                _ => self.snapshot(call, batch)?,
            })
        })
    }
}

impl Deduplicate {
    /// Exact copies collapse, and two different rows for a key are refused.
    fn snapshot(&self, call: &Call<'_, RangeTask>, mut batch: RecordBatch) -> Result<RecordBatch> {
        let keys = fields::keys(&self.layout, &batch);
        let repeats = batches::repeats(&self.layout.codec.keys(keys)?);
        let hashes = fields::contents(&batch)?;
        if let Some(row) = repeats
            .set_indices()
            .find(|row| hashes[*row] != hashes[row - 1])
        {
            let advice = "; a snapshot holds each key once, so check [`key`], or pick one row with [`filter`]";
            let places = fields::numbers::<UInt64Type>(&batch, PLACE)?;
            let origins = &call.shared().origins;
            return Err(self.two_rows(keys, places, origins, [row - 1, row], advice));
        }
        if repeats.count_set_bits() > 0 {
            batch = filter_record_batch(&batch, &BooleanArray::from(!&repeats))?;
        }
        let key_hashes = self
            .layout
            .key_hashes(fields::keys(&self.layout, &batch), 0)?;
        let hashes = fields::contents(&batch)?;
        let digests = key_hashes
            .iter()
            .zip(&hashes)
            .map(|(key, row)| pair(*key, *row));
        call.report()
            .add_to_digest(digests.fold(0, u64::wrapping_add));
        Ok(batch)
    }

    fn changes(&self, call: &Call<'_, RangeTask>, batch: RecordBatch) -> Result<RecordBatch> {
        let batch = log_order::postpone(&self.layout, batch, &call.shared().origins)?;
        let facts = Facts::of(&self.layout, &batch)?;
        let mut winners = Vec::with_capacity(batch.num_rows());
        let mut report = call.report();
        self.each_winner(&facts, &call.shared().origins, |winner, digest, losers| {
            winners.push(winner as u32);
            // The winner counts twice, so that a load with another winner is no repeat.
            report.add_to_digest(digest.wrapping_mul(2).wrapping_add(losers.digest));
            report.counts.unchanged += losers.count;
        })?;
        if winners.len() == batch.num_rows() && winners.is_sorted() {
            return Ok(batch);
        }
        Ok(take_record_batch(&batch, &UInt32Array::from(winners))?)
    }

    /// Visits the winning changes of each key and tick, in that order, with their digests and losers.
    pub(super) fn each_winner(
        &self,
        facts: &Facts<'_>,
        origins: &[Origin],
        mut visit: impl FnMut(usize, u64, Losers),
    ) -> Result<()> {
        let mut digests = self.layout.key_hashes(facts.key_columns, 0)?;
        for (row, digest) in digests.iter_mut().enumerate() {
            let rank = facts.rank(row);
            let when = xxh3_64_with_seed(
                &sequence::with_origin(rank.sequence, None),
                rank.time as u64,
            );
            let is_delete = u64::from(facts.deleted.value(row));
            *digest = pair(pair(*digest, facts.contents[row]), when ^ is_delete);
            if let Some(held) = facts.held(row) {
                *digest = xxh3_64_with_seed(held.0, *digest);
            }
        }
        let mut rows = Vec::new();
        let mut winners = Vec::new();
        for group in batches::key_groups(&batches::repeats(&facts.keys)) {
            if group.len() == 1 {
                visit(group.start, digests[group.start], Losers::default());
                continue;
            }
            rows.clear();
            rows.extend(group);
            rows.sort_by_key(|row| (facts.ticks[*row], facts.rank(*row)));
            rows.dedup_by_key(|row| digests[*row]);
            if let ([first, second, ..], false) = (&rows[..], self.is_ordered) {
                let advice = ", and nothing says which is later; the table needs [`time`] or [`sequence`] for that";
                let both = [*first, *second];
                return Err(self.two_rows(facts.key_columns, facts.places, origins, both, advice));
            }
            for of_tick in rows.chunk_by(|a, b| facts.ticks[*a] == facts.ticks[*b]) {
                winners.clear();
                let mut losers = Losers::default();
                let mut spoken = Vec::new();
                let mut is_settled = false;
                for &row in of_tick.iter().rev() {
                    let held = facts.held(row);
                    if !is_settled && held.is_none_or(|held| held.add_to(&mut spoken)) {
                        winners.push(row);
                        is_settled = held.is_none();
                    } else {
                        let digest = digests[row];
                        losers.add(Losers { digest, count: 1 });
                    }
                }
                for &winner in winners.iter().rev() {
                    visit(winner, digests[winner], std::mem::take(&mut losers));
                }
            }
        }
        Ok(())
    }

    fn two_rows(
        &self,
        keys: &[ArrayRef],
        places: &[u64],
        origins: &[Origin],
        rows: [usize; 2],
        advice: &str,
    ) -> Error {
        let input = |row: usize| &self.inputs[origins[batches::unpack(places[row]).0].input];
        let [one, other] = rows.map(input);
        let inputs = if one == other {
            format!("{one} has")
        } else {
            format!("{one} and {other} have")
        };
        let key = self.layout.codec.describe(keys, rows[0]);
        refusal!("{inputs} two different rows for the key {key}{advice}")
            .in_file(other)
            .of_key(key)
    }
}
