//! The loads and what each did, as rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, RecordBatch, StringArray, TimestampSecondArray, UInt64Array,
};
use chrono::{DateTime, NaiveDate, Utc};

use crate::error::Result;
use crate::model::clock::Clock;
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, Ledger, Load, Signature, Standing};

struct LogRow<'a> {
    load: Option<&'a Load>,
    kind: Kind,
    at: Option<i64>,
    ran_at: DateTime<Utc>,
    millis: u64,
    note: Option<String>,
    signature: &'a Signature,
}

pub(crate) fn rows(ledger: &Ledger, clock: &Clock) -> Result<RecordBatch> {
    let mut gaps = missing_days(ledger, clock);
    let loads = ledger.loads.iter().map(|load| {
        let standing = match load.standing {
            Standing::InForce => None,
            Standing::CutAfter(tick) => Some(format!("rolled back to {}", clock.show(tick))),
            Standing::Undone => Some("undone".into()),
            Standing::ReplacedBy(other) => Some(format!("replaced by load {other}")),
            Standing::RolledBack => Some("rolled back".into()),
        };
        let is_first = load.sync.as_ref().is_some_and(|run| run.run == load.number);
        let gap = (load.followed()).and_then(|followed| followed.gap.as_ref().filter(|_| is_first));
        let erased = load.is_erased.then(|| "erased".into());
        let note = load
            .extent
            .words()
            .chain(gap.map(|why| format!("a new snapshot, since {why}")))
            .chain(standing)
            .chain(erased)
            .chain(gaps.remove(&load.number))
            .reduce(|a, b| format!("{a}; {b}"));
        (
            load.number,
            LogRow {
                load: Some(load),
                kind: load.kind,
                at: load.meant_at(clock),
                ran_at: load.ran_at,
                millis: load.millis,
                note,
                signature: &load.signature,
            },
        )
    });
    let events = ledger.events.iter().map(|event| {
        (
            event.after_load,
            LogRow {
                load: None,
                kind: event.kind,
                at: event.at,
                ran_at: event.ran_at,
                millis: event.millis,
                note: Some(event.note.clone()),
                signature: &event.signature,
            },
        )
    });
    let mut lines: Vec<_> = loads.chain(events).collect();
    lines.sort_by_key(|(after, _)| *after);
    let lines = || lines.iter().map(|(_, line)| line);
    let count = |pick: fn(&Counts) -> u64| {
        Arc::new(
            lines()
                .map(|line| Some(pick(&line.load?.counts)))
                .collect::<UInt64Array>(),
        ) as ArrayRef
    };
    let signed = |pick: fn(&Signature) -> &Option<String>| {
        let texts = lines().map(|line| pick(line.signature).as_ref());
        Arc::new(texts.collect::<StringArray>()) as ArrayRef
    };
    let ran_at =
        TimestampSecondArray::from_iter_values(lines().map(|line| line.ran_at.timestamp()))
            .with_timezone(clock.zone.name());
    Ok(RecordBatch::try_from_iter([
        (
            "load",
            Arc::new(
                lines()
                    .map(|line| Some(line.load?.number))
                    .collect::<UInt64Array>(),
            ) as ArrayRef,
        ),
        (
            "kind",
            Arc::new(StringArray::from_iter_values(lines().map(
                |line| match line.load {
                    Some(load) if load.extent.corrects => "correct".into(),
                    _ => line.kind.to_string(),
                },
            ))),
        ),
        ("at", clock.column(lines().map(|line| line.at).collect())),
        (
            "inputs",
            Arc::new(
                lines()
                    .map(|line| Some(&line.load?.inputs))
                    .collect::<StringArray>(),
            ),
        ),
        ("inserted", count(|counts| counts.inserted)),
        ("updated", count(|counts| counts.updated)),
        ("deleted", count(|counts| counts.deleted)),
        ("unchanged", count(|counts| counts.unchanged)),
        ("late", count(|counts| counts.late)),
        ("ran_at", Arc::new(ran_at)),
        (
            "seconds",
            Arc::new(Float64Array::from_iter_values(
                lines().map(|line| line.millis as f64 / 1000.0),
            )),
        ),
        (
            "note",
            Arc::new(
                lines()
                    .map(|line| line.note.as_ref())
                    .collect::<StringArray>(),
            ),
        ),
        (
            "from",
            clock.column(lines().map(|line| Some(line.load?.span.0)).collect()),
        ),
        (
            "to",
            clock.column(lines().map(|line| Some(line.load?.span.1)).collect()),
        ),
        ("user", signed(|signature| &signature.user)),
        ("reason", signed(|signature| &signature.reason)),
    ])?)
}

/// If most loads speak of the day after the one before, a note for each that does not, by load number.
fn missing_days(ledger: &Ledger, clock: &Clock) -> HashMap<u64, String> {
    let mut periods = BTreeMap::<(NaiveDate, NaiveDate), u64>::new();
    for load in ledger.in_force().filter(|load| !load.extent.corrects) {
        let last = load.last_tick().unwrap_or(load.span.1);
        // A job that fetched the changes up to its `at` speaks of the quiet days at the end too.
        let last = load
            .meant_at(clock)
            .filter(|_| last == load.span.1)
            .map_or(last, |at| at.max(last));
        periods.insert((clock.day(load.span.0), clock.day(last)), load.number);
    }
    let mut gaps = HashMap::new();
    let mut reach: Option<NaiveDate> = None;
    for ((from, to), number) in &periods {
        match reach.and_then(|day| day.succ_opt()).zip(from.pred_opt()) {
            Some((first, last)) if first == last => {
                gaps.insert(*number, format!("no load for {first}"))
            }
            Some((first, last)) if first < last => {
                gaps.insert(*number, format!("no loads for {first} to {last}"))
            }
            _ => None,
        };
        reach = reach.max(Some(*to));
    }
    if gaps.len() * 2 < periods.len() {
        gaps
    } else {
        HashMap::new()
    }
}
