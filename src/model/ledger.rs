//! The list of loads: what each was, what it did, and how much of it is still in force.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, OPEN, Tick};
use super::extent::{Cover, Extent, Scope};
use super::fold::Counts;
use super::followed::Followed;
pub(crate) use super::followed::SourcePosition;
use super::log_order::Reading;
use super::log_order::place::Origin;
use super::log_order::reach::LoggedTicks;
use super::shared_list::SharedList;
use crate::error::{Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Snapshot,
    Apply,
    Import,
    Undo,
    Rollback,
    Erase,
    Expire,
    Alter,
    /// A write that changed no history, and is listed for its reason.
    Upkeep,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    InForce,
    /// A rollback forgot what it said of later ticks.
    CutAfter(Tick),
    Undone,
    ReplacedBy(u64),
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub number: u64,
    pub kind: Kind,
    pub at: Tick,
    /// The first and last tick that it speaks of.
    pub span: (Tick, Tick),
    /// Tells a repeat: a hash of its rows, in hexadecimal.
    pub digest: String,
    pub standing: Standing,
    pub counts: Counts,
    /// Set if it is a change log, and `snapshot_row` if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading: Option<Reading>,
    #[serde(default, skip_serializing_if = "Extent::is_whole")]
    pub extent: Extent,
    /// Its condition for deletes, so that the next load can be told if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_when: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Box<SyncMark>>,
    pub inputs: String,
    pub ran_at: DateTime<Utc>,
    pub millis: u64,
    #[serde(default)]
    pub signature: Signature,
}

/// Who made a write, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Signature {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What each load of one run of `sync` records. Times are in microseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SyncMark {
    /// The number of the run's first load.
    pub run: u64,
    /// A hash of what was read and how it was mended, in hexadecimal.
    pub source: String,
    pub read_at: i64,
    /// The watermark from which the run went on, and the one that it reached, on the source's clock.
    pub since: Option<i64>,
    pub watermark: Option<i64>,
    /// Whether the run compared every row, and so went on from no other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_afresh: bool,
    /// A hash of the source table's lineage, and the first of its transactions that the run may have missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_from: Option<(String, u64)>,
    /// Where the source's log stood, if it has one that the user may see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<SourcePosition>,
    /// Set on the loads of `follow`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed: Option<Box<Followed>>,
}

/// Something other than a load that changed history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Event {
    pub kind: Kind,
    /// How many loads came before it.
    pub after_load: u64,
    pub at: Option<Tick>,
    pub note: String,
    pub ran_at: DateTime<Utc>,
    pub millis: u64,
    #[serde(default)]
    pub signature: Signature,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub loads: SharedList<Load>,
    pub events: Vec<Event>,
    /// Set by `expire`: nothing is known of earlier ticks.
    pub earliest: Option<Tick>,
}

impl Load {
    /// The last tick of which it still speaks.
    pub(crate) fn last_tick(&self) -> Option<Tick> {
        match self.standing {
            Standing::InForce => Some(self.span.1),
            Standing::CutAfter(tick) => Some(tick),
            Standing::Undone | Standing::ReplacedBy(_) | Standing::RolledBack => None,
        }
    }

    pub(crate) fn is_in_force(&self) -> bool {
        self.last_tick().is_some()
    }
}

impl Ledger {
    pub(crate) fn next_number(&self) -> u64 {
        self.loads.len() as u64 + 1
    }

    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(|load| load.is_in_force())
    }

    /// The last tick that any load speaks of.
    pub(crate) fn horizon(&self) -> Option<Tick> {
        self.loads.iter().filter_map(Load::last_tick).max()
    }

    pub(crate) fn record(
        &mut self,
        kind: Kind,
        at: Option<Tick>,
        note: String,
        began: DateTime<Utc>,
    ) {
        let after_load = self.loads.len() as u64;
        self.events.push(Event {
            kind,
            after_load,
            at,
            note,
            ran_at: began,
            millis: millis_since(began),
            signature: Signature::default(),
        });
    }

    /// Signs the lines that `before` lacks, and says whether there are any.
    pub(crate) fn sign(&mut self, before: &Self, signature: &Signature) -> bool {
        for place in before.loads.len()..self.loads.len() {
            self.loads[place].signature = signature.clone();
        }
        for event in self.events.iter_mut().skip(before.events.len()) {
            event.signature = signature.clone();
        }
        self.loads.len() > before.loads.len() || self.events.len() > before.events.len()
    }

    /// The ticks of the change logs that are in force here or `after` a command, unless the first of them
    /// follows all else.
    pub(crate) fn logged_ticks(&self, after: &Self) -> Option<LoggedTicks> {
        let logs = || {
            self.in_force()
                .chain(after.in_force())
                .filter(|load| load.log_origin.is_some())
        };
        let with_snapshot_rows = logs().filter(|load| load.log_origin == Some(Origin::SnapshotRow));
        let first = logs().map(|load| load.span.0).min()?;
        let read = self
            .in_force()
            .chain(after.in_force())
            .filter(|load| load.reading.is_some());
        (self.horizon()? >= first).then_some(LoggedTicks {
            readings_until: read.filter_map(Load::last_tick).max(),
            span: (first, logs().filter_map(Load::last_tick).max()?),
            snapshot_rows_until: with_snapshot_rows.filter_map(Load::last_tick).max(),
            earliest: after.earliest,
        })
    }

    pub(crate) fn visibility(&self) -> Visibility {
        let is_copy = |load: &&Load| {
            load.kind != Kind::Apply && load.last_tick().is_some_and(|last| load.at <= last)
        };
        let mut snapshots = Vec::new();
        let mut covers = Vec::new();
        let mut scopes = Vec::new();
        let mut places = HashMap::new();
        for load in self.loads.iter().filter(is_copy) {
            snapshots.push((load.at, load.number));
            let Extent {
                keys_only, scope, ..
            } = &load.extent;
            let scope = scope.as_ref().map(|scope| {
                *places.entry(scope).or_insert_with(|| {
                    scopes.push(scope.clone());
                    scopes.len() - 1
                })
            });
            let cover = Cover {
                keys_only: *keys_only,
                scope,
            };
            covers.extend((!cover.is_full()).then_some((load.number, cover)));
        }
        snapshots.sort_unstable();
        let imported = self
            .in_force()
            .find(|load| load.kind == Kind::Import)
            .and_then(Load::last_tick);
        Visibility {
            last_ticks: self.loads.iter().map(Load::last_tick).collect(),
            snapshots,
            covers,
            scopes,
            imported,
            readings: Vec::from_iter(
                self.in_force()
                    .filter_map(|load| Some((load.number, load.reading.clone()?))),
            ),
            has_partial: self.in_force().any(|load| load.extent.partial),
            earliest: self.earliest,
        }
    }
}

/// Refuses a tick that `expire` has dropped.
pub(crate) fn check_kept(earliest: Option<Tick>, clock: &Clock, tick: Tick) -> Result<()> {
    match earliest {
        Some(earliest) if tick < earliest => {
            refuse!(
                "this needs the table as of {}, which has expired; the earliest time kept is {}",
                clock.show(tick),
                clock.show(earliest)
            )
        }
        _ => Ok(()),
    }
}

/// The note of an undo's event, which is its only record of the load, and so never changes.
pub(crate) fn undo_note(load: u64) -> String {
    format!("withdrew load {load}")
}

pub(crate) fn millis_since(began: DateTime<Utc>) -> u64 {
    (Utc::now() - began).num_milliseconds().max(0) as u64
}

/// What a fold needs to know of the ledger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Visibility {
    last_ticks: Vec<Option<Tick>>,
    /// The tick and number of every snapshot in force, in order.
    snapshots: Vec<(Tick, u64)>,
    /// By load number, those of them that are not full.
    pub covers: Vec<(u64, Cover)>,
    pub scopes: Vec<Scope>,
    /// By load number.
    pub readings: Vec<(u64, Reading)>,
    pub has_partial: bool,
    pub earliest: Option<Tick>,
    /// The last tick of an import that is in force.
    pub imported: Option<Tick>,
}

impl Visibility {
    pub(crate) fn holds(&self, load: u64, tick: Tick) -> bool {
        let last = load
            .checked_sub(1)
            .and_then(|index| *self.last_ticks.get(index as usize)?);
        last.is_some_and(|last| tick <= last)
    }

    /// Whether `load` said something of a tick up to `last` in `before` that it no longer says.
    pub(crate) fn lost(&self, before: &Self, load: u64, last: Tick) -> bool {
        let reach = |visibility: &Self| {
            visibility
                .last_ticks
                .get(load as usize - 1)
                .copied()
                .flatten()
                .map(|tick| tick.min(last))
        };
        reach(self) < reach(before)
    }

    pub(crate) fn snapshots(&self, from: Tick, until: Tick) -> &[(Tick, u64)] {
        let later = &self.snapshots[self.snapshots.partition_point(|(tick, _)| *tick < from)..];
        &later[..later.partition_point(|(tick, _)| *tick <= until)]
    }

    pub(crate) fn cover(&self, load: u64) -> Cover {
        Cover::of(&self.covers, load)
    }

    /// The ticks of the snapshots that settle every key.
    pub(crate) fn full_snapshots(&self, from: Tick, until: Tick) -> impl Iterator<Item = Tick> {
        let snapshots = self.snapshots(from, until).iter();
        let full = snapshots.filter(|(_, load)| self.cover(*load).is_full());
        full.map(|(tick, _)| *tick)
    }

    pub(crate) fn next_full_snapshot_after(&self, tick: Tick) -> Tick {
        let mut later = self.full_snapshots(tick.saturating_add(1), OPEN);
        later.next().unwrap_or(OPEN)
    }
}
