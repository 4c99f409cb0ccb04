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
use crate::model::ledger::{Kind, Ledger, Load, Standing};

struct Line<'a> {
    load: Option<&'a Load>,
    kind: Kind,
    at: Option<i64>,
    ran_at: DateTime<Utc>,
    millis: u64,
    note: Option<String>,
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
        let note = standing
            .into_iter()
            .chain(gaps.remove(&load.number))
            .reduce(|a, b| format!("{a}; {b}"));
        (
            load.number,
            Line {
                load: Some(load),
                kind: load.kind,
                at: Some(load.at),
                ran_at: load.ran_at,
                millis: load.millis,
                note,
            },
        )
    });
    let events = ledger.events.iter().map(|event| {
        (
            event.after_load,
            Line {
                load: None,
                kind: event.kind,
                at: event.at,
                ran_at: event.ran_at,
                millis: event.millis,
                note: Some(event.note.clone()),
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
            Arc::new(StringArray::from_iter_values(
                lines().map(|line| line.kind.to_string()),
            )),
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
    ])?)
}

/// If most loads follow the one before by a day, a note for each that does not, by load number.
fn missing_days(ledger: &Ledger, clock: &Clock) -> HashMap<u64, String> {
    // Changes that carry their own times are of the day they speak of, whenever they were loaded.
    let day = |load: &Load| {
        clock.day(if clock.day(load.at) == load.ran_at.date_naive() {
            load.span.1.min(load.at)
        } else {
            load.at
        })
    };
    let days: BTreeMap<NaiveDate, u64> = ledger
        .in_force()
        .map(|load| (day(load), load.number))
        .collect();
    let steps = days.keys().zip(days.iter().skip(1));
    let gaps: HashMap<_, _> = steps
        .filter_map(|(before, (day, number))| {
            let (first, last) = (before.succ_opt()?, day.pred_opt()?);
            let missing = if first == last {
                format!("no load for {first}")
            } else {
                format!("no loads for {first} to {last}")
            };
            (first <= last).then_some((*number, missing))
        })
        .collect();
    if gaps.len() * 2 < days.len() {
        gaps
    } else {
        HashMap::new()
    }
}
