//! The operator that turns each key's imported rows into a sound chain of versions.

use arrow::array::RecordBatch;
use arrow::datatypes::{Int64Type, UInt64Type};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::load::merge::batches;
use crate::load::merge::output::Output;
use crate::load::merge::task::{ImportFaults, MOST_EXAMPLES, RangeTask};
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields::{self, END_TICK, END_TIME, HASH, PLACE, TICK, TIME};
use crate::model::clock::{OPEN, Tick};
use crate::model::fact::{Fact, Rank, Row, Says};
use crate::model::fold::{Difference, Version};
use crate::model::hash::pair;
use crate::model::layout::Layout;
use crate::model::time::{MILLISECOND, SECOND};

#[derive(Serialize, Deserialize)]
pub(crate) struct ImportChains {
    pub(super) layout: Layout,
    pub(super) load: u64,
    /// A version that ends this many microseconds before the next one starts lasts until then.
    pub(super) gap: Option<i64>,
    /// Without it, the rows are only checked and counted.
    pub(super) writes: bool,
}

/// An imported row. Each end of it is an exact time and its tick.
#[derive(Clone, Copy)]
struct Span {
    start: (i64, Tick),
    end: (i64, Tick),
    row: Row,
}

impl Operator for ImportChains {
    const NAME: &'static str = "ImportChains";
    type Task = RangeTask;

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        for batch in call.collect(0)? {
            self.import(call, &batch, emit)?;
        }
        Ok(())
    }
}

impl ImportChains {
    fn import(
        &self,
        call: &Call<'_, RangeTask>,
        batch: &RecordBatch,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let integers = |name| fields::numbers::<Int64Type>(batch, name);
        let (start_times, starts) = (integers(TIME)?, integers(TICK)?);
        let (end_times, ends) = (integers(END_TIME)?, integers(END_TICK)?);
        let hashes = fields::numbers::<UInt64Type>(batch, HASH)?;
        let places = fields::numbers::<UInt64Type>(batch, PLACE)?;
        let span = |row: usize| Span {
            start: (start_times[row], starts[row]),
            end: (end_times[row], ends[row]),
            row: Row {
                hash: hashes[row],
                place: batches::unpack(places[row]),
            },
        };
        let keys = fields::keys(layout, batch);
        let key_hashes = layout.key_hashes(keys, 0)?;

        let mut output = Output::new(call, layout, keys, &[])?;
        let mut faults = ImportFaults::default();
        let mut spans = Vec::new();
        let mut difference = Difference::default();
        let mut report = call.report();
        for rows in batches::key_groups(&batches::repeats(&layout.codec.keys(keys)?)) {
            let key = rows.start;
            spans.clear();
            spans.extend(rows.map(span));
            spans.sort_by_key(|span| (span.start, span.end));
            for span in &spans {
                let times = pair(span.start.0 as u64, span.end.0 as u64);
                report.add_to_digest(pair(pair(key_hashes[key], span.row.hash), times));
            }
            self.repair(&mut spans, &mut faults, &mut |what| {
                if report.examples.len() < MOST_EXAMPLES {
                    let key = layout.codec.describe(keys, key);
                    report.examples.push(format!("{key}: {}", what()));
                }
            });
            self.chain(&spans, &mut faults, &mut difference);
            output.record(key, &[], &difference);
        }
        report.counts = difference.counts;
        report.faults = faults;
        drop(report);
        output.finish(self.writes, emit)
    }

    /// Drops exact copies, and ends each version no later than the next one starts.
    fn repair(
        &self,
        spans: &mut Vec<Span>,
        faults: &mut ImportFaults,
        report: &mut dyn FnMut(&dyn Fn() -> String),
    ) {
        let show = |tick| self.layout.clock().show(tick);
        let mut kept = 0;
        for index in 0..spans.len() {
            let span = spans[index];
            let mut twins = spans[..kept]
                .iter()
                .rev()
                .take_while(|other| (other.start, other.end) == (span.start, span.end));
            if twins.any(|other| other.row.hash == span.row.hash) {
                faults.doubled += 1;
                report(&|| format!("the version of {} is there twice", show(span.start.1)));
            } else {
                spans[kept] = span;
                kept += 1;
            }
        }
        spans.truncate(kept);
        for next in 1..spans.len() {
            if self.gap.is_some()
                && spans[next].start.0.checked_sub(spans[next - 1].end.0) == self.gap
            {
                spans[next - 1].end = spans[next].start;
            }
        }
        // Crossed versions say nothing of the convention.
        for pair in spans.windows(2).filter(|pair| pair[0].end <= pair[1].start) {
            let gap = pair[1].start.0 - pair[0].end.0;
            faults.successors += 1;
            faults.a_second_later += u64::from(gap == SECOND);
            faults.a_millisecond_later += u64::from(gap == MILLISECOND);
            faults.a_day_later += u64::from(pair[1].start.1 - 1 == pair[0].end.1);
        }
        let (mut previous, mut is_crossed) = (None::<&mut Span>, false);
        for span in spans.iter_mut().filter(|span| span.start < span.end) {
            if let Some(previous) = previous.filter(|previous| previous.end > span.start) {
                report(&|| {
                    format!(
                        "the version of {} has not ended when that of {} starts",
                        show(previous.start.1),
                        show(span.start.1)
                    )
                });
                (previous.end, is_crossed) = (span.start, true);
            }
            previous = Some(span);
        }
        faults.crossed += u64::from(is_crossed);
    }

    /// Cuts one key's spans to ticks and joins equal neighbours.
    fn chain(&self, spans: &[Span], faults: &mut ImportFaults, out: &mut Difference<'_>) {
        let (versions, counts) = (&mut out.added, &mut out.counts);
        versions.clear();
        for span in spans.iter().filter(|span| span.start.1 < span.end.1) {
            match versions.last_mut().filter(|last| last.end == span.start.1) {
                Some(last) if last.row.hash == span.row.hash => {
                    last.end = span.end.1;
                    counts.unchanged += 1;
                    continue;
                }
                Some(_) => counts.updated += 1,
                None => counts.inserted += 1,
            }
            versions.push(Version {
                start: span.start.1,
                end: span.end.1,
                row: span.row,
            });
        }
        let is_valid = |tick: Tick| {
            versions[..versions.partition_point(|version| version.start <= tick)]
                .last()
                .is_some_and(|version| tick < version.end)
        };
        counts.deleted += versions
            .iter()
            .filter(|version| version.end != OPEN && !is_valid(version.end))
            .count() as u64;

        let change = |(time, tick): (i64, Tick)| Fact {
            tick,
            load: self.load,
            rank: Some(Rank {
                time,
                sequence: &[],
            }),
            says: if is_valid(tick) {
                Says::AsStored
            } else {
                Says::Absent
            },
        };
        out.journal.clear();
        out.journal.extend(
            spans
                .iter()
                .flat_map(|span| [span.start, span.end])
                .filter(|(_, tick)| *tick != OPEN)
                .map(change),
        );
        out.journal
            .sort_by_key(|fact| (fact.tick, std::cmp::Reverse(fact.rank)));
        out.journal.dedup_by_key(|fact| fact.tick);

        for span in spans.iter().filter(|span| span.start.1 == span.end.1) {
            if span.start != span.end {
                faults.within_a_day += 1;
            } else if !self.layout.clock().end_inclusive {
                versions.push(Version {
                    start: span.start.1,
                    end: span.end.1,
                    row: span.row,
                });
            }
        }
        versions.sort_by_key(|version| (version.start, version.end));
    }
}
