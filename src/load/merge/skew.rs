//! Keeps memory bounded when one key has more changes than a partition can hold.
//!
//! Ranges are cut between keys, so such a range is cut by time instead. Only the winner of each
//! tick is held. If even those are too many, the earliest are merged now and the rest in another
//! round, which comes to the same history because history does not depend on the order of arrival.

use std::collections::BTreeMap;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::Int64Type;

use super::batches::{self, Facts};
use super::deduplicate::{Deduplicate, Losers};
use super::task::{Origin, RangeTask};
use super::{log_order, staged};
use crate::error::Result;
use crate::exec::rows;
use crate::load::plan::Call;
use crate::load::stage::fields::{self, TICK};
use crate::model::clock::{OPEN, Tick};
use crate::model::ledger::Kind;
use crate::store::ranges::share_of_task;

/// The changes that are held so far: all that count of the ticks before `until`.
struct Earliest {
    batches: Vec<RecordBatch>,
    origins: Vec<Origin>,
    until: Tick,
    losers: BTreeMap<Tick, Losers>,
}

/// The earliest changes of a range, as many as fit. The report says where they stop.
pub(super) fn earliest(
    call: &Call<'_, RangeTask>,
    rules: &Deduplicate,
    runs: impl Iterator<Item = Result<(RecordBatch, Origin)>>,
) -> Result<(Vec<RecordBatch>, Vec<Origin>)> {
    let tuning = call.workspace.context.tuning;
    let share =
        |batch: &RecordBatch| share_of_task(tuning, batch.num_rows() as u64, rows::size(batch));
    let mut held = Earliest {
        batches: Vec::new(),
        origins: Vec::new(),
        until: OPEN,
        losers: BTreeMap::new(),
    };
    let mut added_share = 0.0;
    for run in runs {
        let (batch, origin) = run?;
        let batch = within(&batch, call.task.resumes_at..held.until)?;
        if batch.num_rows() == 0 {
            continue;
        }
        added_share += share(&batch);
        held.batches.push(batch);
        held.origins.push(origin);
        if added_share > 0.5 {
            held.keep_winners(rules)?;
            held.keep_earliest(0.5 / share(&held.batches[0]))?;
            added_share = 0.0;
        }
    }
    let mut report = call.report();
    for losers in held.losers.values() {
        report.add_to_digest(losers.digest);
        report.counts.unchanged += losers.count;
    }
    report.stopped_at = (held.until != OPEN).then_some(held.until);
    Ok((held.batches, held.origins))
}

impl Earliest {
    /// Leaves one batch.
    fn keep_winners(&mut self, rules: &Deduplicate) -> Result<()> {
        let sorted = staged::sorted(&rules.layout, Kind::Apply, &self.batches, &self.origins)?;
        let sorted = log_order::postpone(&rules.layout, sorted, &self.origins)?;
        let facts = Facts::of(&rules.layout, &sorted)?;
        let mut winners = Vec::new();
        rules.each_winner(&facts, &self.origins, |winner, _, losers| {
            winners.push(winner as u32);
            if losers.count > 0 {
                self.losers
                    .entry(facts.ticks[winner])
                    .or_default()
                    .add(losers);
            }
        })?;
        let place = |winner: &u32| batches::unpack(facts.places[*winner as usize]);
        let rows = rows::gather_rows(
            &self.batches,
            &winners.iter().map(place).collect::<Vec<_>>(),
        )?;
        let winners = UInt32Array::from(winners);
        let postponed = log_order::COLUMNS
            .map(|name| Ok(take(fields::column(&sorted, name)?, &winners, None)?));
        let postponed: Vec<_> = postponed.into_iter().collect::<Result<_>>()?;
        self.batches = vec![log_order::with_columns(&rows, postponed)?];
        self.origins.truncate(1);
        Ok(())
    }

    /// Keeps about `part` of the one batch, and always all of its first tick.
    fn keep_earliest(&mut self, part: f64) -> Result<()> {
        let mut ticks = fields::numbers::<Int64Type>(&self.batches[0], TICK)?.to_vec();
        ticks.sort_unstable();
        let past_first = ticks.partition_point(|tick| *tick == ticks[0]);
        let kept = ((ticks.len() as f64 * part) as usize).max(past_first);
        if let Some(&until) = ticks.get(kept) {
            self.until = until;
            self.losers.split_off(&until);
            self.batches[0] = within(&self.batches[0], Tick::MIN..until)?;
        }
        Ok(())
    }
}

fn within(batch: &RecordBatch, period: std::ops::Range<Tick>) -> Result<RecordBatch> {
    let ticks = fields::numbers::<Int64Type>(batch, TICK)?;
    let mask = BooleanBuffer::collect_bool(ticks.len(), |row| period.contains(&ticks[row]));
    Ok(filter_record_batch(batch, &BooleanArray::from(mask))?)
}
