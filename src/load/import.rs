//! Takes over a history that was kept elsewhere.
//!
//! It counts as a change at each start and end that it holds, plus a snapshot at its `--at`; so late
//! data, `undo` and `rollback` treat imported history as they treat any other.

use serde::{Deserialize, Serialize};

use super::merge::output::Output;
use super::merge::{self, Goal, MOST_EXAMPLES, Merged, NewLoad, Task};
use super::options::{LoadOptions, LoadReport};
use super::stage::chunks::StagedRange;
use super::stage::timing::Timing;
use super::stage::{self, Request};
use super::{entry, evolve, land};
use crate::error::{Result, counted, refuse};
use crate::input::Input;
use crate::input::reader::Reader;
use crate::input::recipe::Recipe;
use crate::model::clock::{Grain, OPEN, Tick};
use crate::model::expression::Expression;
use crate::model::fold::{Difference, Fact, Rank, Row, Says, Version};
use crate::model::hash::pair;
use crate::model::is_among;
use crate::model::layout::Layout;
use crate::model::ledger::{Kind, Standing};
use crate::model::settings::{Settings, TableOptions};
use crate::store::commit::draft::{Decision, Draft};
use crate::store::workspace::{Job, Workspace};

const SPAN_COLUMNS: [[&str; 2]; 2] = [
    ["dbt_valid_from", "dbt_valid_to"],
    ["_dlt_valid_from", "_dlt_valid_to"],
];
/// What dbt and dlt add for their own use. Later loads from the source will not have it.
const BOOKKEEPING: [&str; 5] = [
    "dbt_scd_id",
    "dbt_updated_at",
    "dbt_is_deleted",
    "_dlt_id",
    "_dlt_load_id",
];

/// Finds the input's start and end columns, and leaves out its keeper's own.
pub(crate) fn recognize(
    settings: &Settings,
    reader: &Reader,
    recipe: &mut Recipe,
) -> Result<Vec<String>> {
    let names = recipe.names(reader);
    let own = [settings.start_column.as_str(), settings.end_column.as_str()];
    let Some(span) = [own]
        .into_iter()
        .chain(SPAN_COLUMNS)
        .find(|span| span.iter().all(|name| is_among(name, &names)))
    else {
        refuse!(
            "{} lacks '{}' or '{}'; name its own with [`start_column`] and [`end_column`]. It has {}",
            reader.name,
            own[0],
            own[1],
            names.join(", ")
        );
    };
    if is_among("dbt_is_deleted", &names) && recipe.deleted_when.is_none() {
        recipe.deleted_when = Some(Expression::new(
            "[`deleted_when`]",
            "lower(CAST(dbt_is_deleted AS VARCHAR)) = 'true'",
        )?);
    }
    let is_unwanted = |name: &&str| {
        is_among(name, &names) && settings.column(name).is_none() && !settings.is_key(name)
    };
    recipe.excluded.extend(
        BOOKKEEPING
            .into_iter()
            .filter(is_unwanted)
            .map(str::to_owned),
    );
    Ok(span.map(str::to_owned).into())
}

pub(crate) fn run(
    draft: &mut Draft,
    input: &Input,
    options: &LoadOptions,
    repeated: &TableOptions,
) -> Result<Decision<LoadReport>> {
    let clock = draft.state.settings.clock.clone();
    let timing = Timing::new(
        &clock,
        Kind::Import,
        options.at.unwrap_or_else(|| clock.time(clock.now())),
        options.allow_future,
    )?;
    let at_or_now = timing.at;
    let request = Request {
        input,
        options,
        repeated,
        timing,
        may_stream: false,
        may_repeat: false,
    };
    let mut staging = stage::run(&draft.workspace, &draft.state.settings, &request, None)?;
    let (first, last) = staging.span.unwrap_or((at_or_now, at_or_now));
    let at = if options.at.is_some() {
        at_or_now
    } else {
        last
    };
    let ledger = &draft.state.ledger;
    let new = NewLoad {
        number: ledger.next_number(),
        kind: Kind::Import,
        at,
        span: (first.min(at), last.max(at)),
    };
    let is_fresh = ledger.in_force().next().is_none()
        && ledger.earliest.is_none()
        && draft.state.erased.is_none();

    let job = Import {
        layout: Layout::new(&staging.settings)?,
        load: new.number,
        goal: if is_fresh && !draft.is_dry_run {
            Goal::Write
        } else {
            Goal::Count
        },
    };
    let tasks = merge::tasks(
        &draft.workspace,
        &job.layout,
        std::mem::take(&mut staging.chunks),
        &[],
        |_| 0.0,
    )?;
    let join = |(merged, faults): (Merged, Faults), (more, others)| {
        (merged.join(more), faults.join(others))
    };
    let (merged, faults) = draft
        .workspace
        .run(&job, tasks)?
        .into_iter()
        .fold(Default::default(), join);
    if !is_fresh {
        let repeat = ledger.loads.iter().find(|load| {
            (load.kind, load.standing, load.at) == (Kind::Import, Standing::InForce, at)
                && load.digest == merged.digest()
        });
        return match repeat {
            Some(load) => Ok(Decision::Discard(LoadReport {
                load: load.number,
                skipped: true,
                ..LoadReport::default()
            })),
            None => refuse!(
                "{} already has a history, and an import starts one; import into a new folder",
                draft.workspace.storage.show("")
            ),
        };
    }
    if faults.successors > 0
        && faults.successors == faults.a_day_later
        && clock.grain == Grain::Day
        && !clock.end_inclusive
    {
        refuse!(
            "in {} every version starts the day after its predecessor ends, so its ends are inclusive; pass [`end_inclusive`]",
            staging.summary()
        );
    }
    let found = format!(
        "{} and {}",
        counted(faults.crossed, "crossed chain"),
        counted(faults.doubled, "doubled row")
    );
    if faults.crossed + faults.doubled > 0 {
        let examples = merged.examples.join("\n  ");
        if !options.repair {
            let convention = if clock.end_inclusive {
                " (if a version ends on the day that the next starts, leave out [`end_inclusive`])"
            } else {
                ""
            };
            refuse!(
                "{} has {found}{convention}; [`repair`] ends each version at the next start and drops exact copies. The first:\n  {examples}",
                staging.summary()
            );
        }
        staging
            .notes
            .push(format!("repaired {found}. The first:\n  {examples}"));
    }
    if faults.within_a_day > 0 {
        staging.notes.push(format!(
            "left out {} that began and ended within one day; [`grain`] timestamp keeps those",
            counted(faults.within_a_day, "version")
        ));
    }
    evolve::adopt(draft, &mut staging, first)?;
    draft.state.ledger.loads.push(entry(draft, new, &staging));
    let report = LoadReport {
        notes: staging.notes,
        ..LoadReport::new(new.number, merged.counts)
    };
    land(draft, merged)?;
    Ok(Decision::Commit(report))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Import {
    layout: Layout,
    load: u64,
    goal: Goal,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Faults {
    crossed: u64,
    doubled: u64,
    within_a_day: u64,
    successors: u64,
    a_day_later: u64,
}

impl Faults {
    fn join(self, other: Self) -> Self {
        Self {
            crossed: self.crossed + other.crossed,
            doubled: self.doubled + other.doubled,
            within_a_day: self.within_a_day + other.within_a_day,
            successors: self.successors + other.successors,
            a_day_later: self.a_day_later + other.a_day_later,
        }
    }
}

/// An imported row. Each end of it is an exact time and its tick.
#[derive(Clone, Copy)]
struct Span {
    start: (i64, Tick),
    end: (i64, Tick),
    row: Row,
}

impl Job for Import {
    const NAME: &'static str = "importing";
    type Task = Task;
    type Output = (Merged, Faults);

    fn run(&self, workspace: &Workspace, task: Task) -> Result<(Merged, Faults)> {
        let staged = StagedRange::fetch(
            workspace,
            &self.layout,
            &task.range.bounds(&self.layout)?,
            task.chunks,
        )?;
        let mut output = Output::new(
            workspace,
            &self.layout,
            &staged.batches,
            &staged.key_batches,
            &[],
        );
        let (mut merged, mut faults, mut spans, mut difference) = (
            Merged::default(),
            Faults::default(),
            Vec::new(),
            Difference::default(),
        );
        for places in staged
            .sorted()
            .chunk_by(|a, b| staged.key(*a) == staged.key(*b))
        {
            let span = |&place| {
                let [start, start_time, end, end_time] =
                    [1, 2, 3, 4].map(|nth| staged.integer(place, nth));
                Span {
                    start: (start_time, start),
                    end: (end_time, end),
                    row: staged.row(place),
                }
            };
            spans.clear();
            spans.extend(places.iter().map(span));
            spans.sort_by_key(|span| (span.start, span.end));
            let digest = |span: &Span| {
                pair(
                    staged.fingerprint(span.row.place),
                    pair(span.start.0 as u64, span.end.0 as u64),
                )
            };
            merged.digest = spans
                .iter()
                .map(digest)
                .fold(merged.digest, u64::wrapping_add);
            self.repair(&mut spans, &mut faults, &mut |what| {
                if merged.examples.len() < MOST_EXAMPLES {
                    merged.examples.push(format!(
                        "{}: {}",
                        staged.describe(&self.layout, places[0]),
                        what()
                    ));
                }
            });
            self.chain(&spans, &mut faults, &mut difference);
            output.record(places[0], &difference);
        }
        merged.counts = difference.counts;
        Ok((merged.join(output.finish(self.goal)?), faults))
    }
}

impl Import {
    /// Drops exact copies, and ends each version no later than the next one starts.
    fn repair(
        &self,
        spans: &mut Vec<Span>,
        faults: &mut Faults,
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
        // Crossed versions say nothing of the convention.
        for pair in spans.windows(2).filter(|pair| pair[0].end <= pair[1].start) {
            faults.successors += 1;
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
    fn chain(&self, spans: &[Span], faults: &mut Faults, out: &mut Difference<'_>) {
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
