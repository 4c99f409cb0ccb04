//! Log order beats the clock.
//!
//! A change that follows another of its key in the log, yet has an earlier clock, counts as made just
//! after it, if the step back is at most an hour or the other is a snapshot's row. It is *postponed*
//! to the other's time, where its position makes it the later one:
//!
//! ```text
//! position     100        900
//! clock        10:00:03   10:00:00
//! counts at    10:00:03   10:00:03
//! ```
//!
//! The changes of one load come and go together, so a load postpones its own for good. Between loads
//! it is the fold's work, each time anew, and the journal keeps the time that the load gave.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::clock::{Clock, Grain, Tick};
use super::sequence::Origin;
use super::time::SECOND;

const MAX_STEP_BACK: i64 = 3600 * SECOND;

/// An exact time, with its tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: i64,
    pub tick: Tick,
}

/// The changes of one key that came earlier in the log.
#[derive(Default)]
pub(crate) struct Predecessors {
    moments: BTreeSet<Moment>,
    latest_snapshot_row: Option<Moment>,
}

impl Predecessors {
    pub(crate) fn add(&mut self, moment: Moment, origin: Origin) {
        self.moments.insert(moment);
        if origin == Origin::SnapshotRow {
            self.latest_snapshot_row = self.latest_snapshot_row.max(Some(moment));
        }
    }

    /// The moment to which the next change is postponed, and the origin of the row that holds it back.
    pub(crate) fn postponement(&self, own: Moment) -> Option<(Moment, Origin)> {
        let limit = Moment {
            time: own.time.saturating_add(MAX_STEP_BACK),
            tick: Tick::MAX,
        };
        let near = self.moments.range(..=limit).next_back().copied();
        let moment = near
            .max(self.latest_snapshot_row)
            .filter(|moment| moment.time > own.time)?;
        let is_snapshot_row = Some(moment) == self.latest_snapshot_row;
        Some((
            moment,
            if is_snapshot_row {
                Origin::SnapshotRow
            } else {
                Origin::Change
            },
        ))
    }
}

/// The ticks within which one load may postpone the changes of another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LoggedTicks {
    /// The first and last tick of the loads whose changes have positions.
    pub span: (Tick, Tick),
    /// The last tick of such a load that has a snapshot's rows.
    pub snapshot_rows_until: Option<Tick>,
    /// No earlier tick may change, since it has expired.
    pub earliest: Option<Tick>,
}

impl LoggedTicks {
    /// The first tick whose changes may be postponed to `tick`, or past it.
    pub(crate) fn reach_back(&self, clock: &Clock, tick: Tick) -> Tick {
        let step = match clock.grain {
            Grain::Day => 1,
            Grain::Timestamp => MAX_STEP_BACK,
        };
        let near = tick.saturating_sub(step);
        let first = if self.snapshot_rows_until >= Some(near) {
            self.span.0
        } else if near <= self.span.1 {
            near.max(self.span.0)
        } else {
            tick
        };
        first.max(self.earliest.unwrap_or(Tick::MIN)).min(tick)
    }
}

/// The time from which a change can postpone none of those up to the tick `horizon`, unless it is a snapshot's row.
pub(crate) fn clear_from(clock: &Clock, horizon: Tick) -> i64 {
    let end = clock.zone.instant(clock.time(horizon + 1));
    end.saturating_add(MAX_STEP_BACK)
}
