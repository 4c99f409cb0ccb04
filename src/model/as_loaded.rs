//! A moment in a table's own past, and which loads it knew then.

use std::str::FromStr;

use chrono::{DateTime, SubsecRound, Utc};

use super::clock::{Clock, Grain};
use super::ledger::{Event, Kind, Ledger, Load, Standing, undo_note};
use super::time::{SECOND, Time};
use crate::error::{Error, Result, counted, listed, refusal, refuse};

/// Shorter than `20240407`, so that a number is never a date.
const MOST_DIGITS: usize = 7;

/// How far a table's loading had come. Parse one from a load's number or from a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsLoaded {
    /// Just after the load of this number.
    Load(u64),
    /// After the loads that had been started by this time. A date means the end of that day.
    Time(Time),
}

impl FromStr for AsLoaded {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text
            .trim()
            .parse()
            .ok()
            .filter(|_| text.trim().len() <= MOST_DIGITS);
        let read = number
            .map(Self::Load)
            .or_else(|| text.parse().ok().map(Self::Time));
        read.ok_or_else(|| {
            refusal!("'{text}' is neither a load's number nor a time such as 2024-04-07")
        })
    }
}

/// The same moment, placed among a ledger's loads and events.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// The number of loads that had been made.
    pub loads: u64,
    /// The number of events that had happened.
    pub events: usize,
}

impl AsLoaded {
    pub(crate) fn place(self, ledger: &Ledger, clock: &Clock) -> Result<Moment> {
        let events = ledger.events.iter();
        match self {
            Self::Load(number) if number == 0 || number >= ledger.next_number() => refuse!(
                "there is no load {number}; `zipper log` lists the table's {}",
                counted(ledger.loads.len(), "load")
            ),
            Self::Load(number) => Ok(Moment {
                loads: number,
                events: events.take_while(|event| event.after_load < number).count(),
            }),
            Self::Time(time) => {
                let exact = Clock {
                    grain: Grain::Timestamp,
                    ..clock.clone()
                };
                let last = exact.period_end(time);
                // The log shows whole seconds, and a time copied from it means that load.
                let digits = if last % SECOND == 0 { 0 } else { 6 };
                let had_run =
                    |ran_at: DateTime<Utc>| ran_at.trunc_subsecs(digits).timestamp_micros() <= last;
                Ok(Moment {
                    loads: ledger
                        .loads
                        .iter()
                        .take_while(|load| had_run(load.ran_at))
                        .count() as u64,
                    events: events.take_while(|event| had_run(event.ran_at)).count(),
                })
            }
        }
    }
}

impl Moment {
    /// What the table knew then and cannot show, because it has been taken back since.
    pub(crate) fn notes(self, ledger: &Ledger) -> Vec<String> {
        let then = ledger.loads.iter().take(self.loads as usize);
        let lost = then.filter(|load| self.is_before_withdrawal(ledger, load));
        let lost: Vec<_> = lost.map(|load| load.number).collect();
        let withdrawn = match lost[..] {
            [] => None,
            [one] => Some(format!(
                "load {one} was in force then and has been withdrawn since, wholly or in part; what was withdrawn is not shown"
            )),
            _ => Some(format!(
                "loads {} were in force then and have been withdrawn since, wholly or in part; what was withdrawn is not shown",
                listed(&lost)
            )),
        };
        let mut since = ledger.events.iter().skip(self.events);
        let erased = since.any(|event| event.kind == Kind::Erase);
        let erased = erased.then(|| "keys have been erased since, and are not shown".into());
        withdrawn.into_iter().chain(erased).collect()
    }

    fn is_before_withdrawal(self, ledger: &Ledger, load: &Load) -> bool {
        let rolled_back =
            |event: &Event, before| event.kind == Kind::Rollback && event.at < Some(before);
        let withdrew = |event: &Event| match load.standing {
            Standing::InForce | Standing::ReplacedBy(_) => false,
            Standing::Undone => event.kind == Kind::Undo && event.note == undo_note(load.number),
            Standing::RolledBack => rolled_back(event, load.span.0),
            Standing::CutAfter(tick) => rolled_back(event, tick + 1),
        };
        let mut events = ledger.events.iter();
        let event = events.position(|event| event.after_load >= load.number && withdrew(event));
        matches!(load.standing, Standing::ReplacedBy(other) if other > self.loads)
            || event.is_some_and(|event| event >= self.events)
    }
}
