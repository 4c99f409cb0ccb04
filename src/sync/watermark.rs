//! How far the runs in force have read. It is worked out from the ledger, so whatever withdraws a
//! run moves it back.

use crate::input::database::dating::ChangeTimes;
use crate::model::clock::{Clock, Tick};
use crate::model::ledger::{Kind, Ledger, Load, Standing};

/// The greatest time read, as the source counts it; `None` if no row had one.
pub(super) type Watermark = Option<i64>;

fn is_full_copy(load: &Load) -> bool {
    load.kind != Kind::Apply && load.extent.is_whole()
}

/// `None` unless the runs in force reach back to a full copy of `source`. A run that went on from one
/// since withdrawn does not count, so that the next one reads what that has left out.
pub(super) fn of(ledger: &Ledger, source: &str) -> Option<Watermark> {
    let mut reached = None;
    let whole = |load: &&Load| load.standing == Standing::InForce;
    for load in ledger.loads.iter().filter(whole) {
        reached = match &load.sync {
            Some(mark) if mark.source != source => None,
            Some(mark) if is_full_copy(load) => Some(mark.watermark),
            Some(mark) if mark.run == load.number && Some(mark.since) <= reached => {
                Some(mark.watermark).max(reached)
            }
            _ => reached,
        };
    }
    reached
}

/// The tick of the latest snapshot that a run has left in force.
pub(super) fn latest_snapshot(ledger: &Ledger) -> Option<Tick> {
    let is_of_run = |load: &&Load| load.sync.is_some() && load.kind == Kind::Snapshot;
    let snapshots = ledger.in_force().filter(is_of_run);
    snapshots.map(|load| load.at).max()
}

/// When the changes count that a run at the tick `at` reads at the instant `now`.
pub(super) fn change_times(ledger: &Ledger, clock: &Clock, at: Tick, now: i64) -> ChangeTimes {
    let start = |tick: Tick| clock.zone.instant(clock.time(tick));
    let within = |tick: Tick, instant: i64| instant.min(start(tick + 1) - 1).max(start(tick));
    let known_until = |load: &Load| match &load.sync {
        Some(mark) => Some(within(load.last_tick()?, mark.read_at)),
        None => (load.kind != Kind::Apply).then(|| start(load.at.min(at))),
    };
    let earlier = ledger.in_force().filter_map(known_until);
    // A full copy was read after every row that it holds had changed, and says all there is to say of them.
    let copies = ledger.in_force().filter(|load| is_full_copy(load));
    // What an earlier scan of keys means at the earliest tick kept depends on the tick before it.
    let open_from = ledger.earliest.map(|earliest| at.min(earliest + 1));
    let firsts = copies.map(|load| load.at).chain(open_from);
    ChangeTimes {
        run: within(at, now),
        known_until: (earlier.chain(open_from.map(start)).max()).unwrap_or(i64::MIN),
        backdates_from: firsts.max().unwrap_or(Tick::MIN),
    }
}
