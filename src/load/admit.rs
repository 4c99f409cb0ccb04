//! Decides whether a load may land: is it a repeat, what does it replace, and is it plausible?

use super::merge::task::{Merged, NewLoad};
use super::options::{LoadOptions, MaxDeletes};
use crate::error::{Error, Result, listed, refusal, refuse};
use crate::model::clock::{Clock, Tick};
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, Ledger, Load, Standing, check_kept};

/// By default a snapshot may not lack both more rows and a greater percentage than these.
const PLAUSIBLE_DELETES: u64 = 100;
const PLAUSIBLE_PERCENT: u64 = 10;

/// A load at the door.
pub(super) struct Admission<'a> {
    /// The loads before it.
    pub ledger: &'a Ledger,
    pub clock: &'a Clock,
    pub options: &'a LoadOptions,
    pub new: NewLoad,
}

#[derive(Default)]
pub(super) struct Verdict {
    /// The load in force that it repeats.
    pub repeats: Option<u64>,
    /// The loads that it withdraws.
    pub replaces: Vec<u64>,
}

/// The loads in force of this kind and time.
pub(super) fn rivals(ledger: &Ledger, kind: Kind, at: Tick) -> impl Iterator<Item = &Load> {
    ledger
        .in_force()
        .filter(move |load| load.kind == kind && load.at == at)
}

/// Without a load, the table at its first tick follows from the tick before.
pub(crate) fn check_withdrawable(ledger: &Ledger, clock: &Clock, load: &Load) -> Result<()> {
    check_kept(ledger.earliest, clock, load.span.0 - 1)
        .map_err(|error| error.within(format!("load {}", load.number)))
}

impl Admission<'_> {
    /// Weighs it against its rivals. `lack` is a refusal that only a repeat escapes.
    pub(super) fn before_merge(
        &self,
        digest: impl FnOnce() -> Result<String>,
        lack: Option<Error>,
    ) -> Result<Verdict> {
        let NewLoad { kind, at, span, .. } = self.new;
        let mut rivals: Vec<_> = rivals(self.ledger, kind, at).collect();
        let mut verdict = Verdict::default();
        if !rivals.is_empty() {
            let digest = digest()?;
            let is_same =
                |load: &&Load| load.standing == Standing::InForce && load.digest == digest;
            let place = rivals.iter().position(is_same);
            verdict.repeats = place.map(|place| rivals.remove(place).number);
        }
        if let (Some(lack), None) = (lack, verdict.repeats) {
            return Err(lack);
        }
        if self.options.replace {
            self.check_replaceable(&rivals)?;
            verdict.replaces = rivals.drain(..).map(|load| load.number).collect();
        }
        if verdict.repeats.is_none() {
            if let (Kind::Snapshot, Some(rival)) = (kind, rivals.first()) {
                return Err(self.second_snapshot(rival));
            }
            check_kept(self.ledger.earliest, self.clock, span.0)?;
        }
        Ok(verdict)
    }

    fn check_replaceable(&self, rivals: &[&Load]) -> Result<()> {
        if rivals.len() > 1 && !self.options.replace_several && !self.options.dry_run {
            let numbers: Vec<_> = rivals.iter().map(|load| load.number).collect();
            refuse!(
                "[`replace`] would withdraw loads {} of {}; pass [`replace_several`] to drop them all",
                listed(&numbers),
                self.clock.show(self.new.at)
            );
        }
        let mut changes = rivals.iter().filter(|load| load.kind == Kind::Apply);
        changes.try_for_each(|load| check_withdrawable(self.ledger, self.clock, load))
    }

    /// Refuses what the merge has shown to be implausible. `open_rows` is the table's size before it.
    pub(super) fn after_merge(&self, merged: &Merged, open_rows: u64, inputs: &str) -> Result<()> {
        let NewLoad { kind, at, .. } = self.new;
        let mut imports = rivals(self.ledger, Kind::Import, at);
        if let Some(import) = imports.find(|load| load.last_tick() >= Some(at))
            && kind == Kind::Snapshot
            && !self.options.replace
            && merged.has_changed_versions()
        {
            return Err(self.second_snapshot(import));
        }
        self.check_deletes(merged.counts, open_rows, inputs)
    }

    pub(super) fn check_deletes(&self, counts: Counts, open_rows: u64, inputs: &str) -> Result<()> {
        let Counts {
            inserted,
            updated,
            deleted,
            unchanged,
            ..
        } = counts;
        let is_snapshot = self.new.kind == Kind::Snapshot;
        let valid = if is_snapshot {
            updated + deleted + unchanged
        } else {
            open_rows
        };
        let is_empty = is_snapshot && inserted + updated + unchanged == 0;
        let is_too_many = match self.options.max_deletes {
            Some(MaxDeletes::Rows(most)) => deleted > most,
            Some(MaxDeletes::Percent(most)) => {
                most < 100.0 && deleted as f64 * 100.0 > most * valid as f64
            }
            None if is_empty => deleted > 0,
            None => {
                is_snapshot
                    && deleted > PLAUSIBLE_DELETES
                    && deleted * 100 > valid * PLAUSIBLE_PERCENT
            }
        };
        if !is_too_many {
            return Ok(());
        }
        let what = if is_empty {
            "has no rows, and so would delete"
        } else {
            "would delete"
        };
        refuse!(
            "{inputs} {what} {deleted} of the {valid} rows valid at its time; if it is complete, pass [`max_deletes`] {deleted}"
        )
    }

    fn second_snapshot(&self, first: &Load) -> Error {
        let advice = match self.options.at {
            None => {
                "if this one is of another day, say which with [`at`]; to take its place, pass [`at`] with [`replace`]"
            }
            Some(_) => "pass [`replace`] to take its place",
        };
        let day = self.clock.show(first.at);
        refusal!(
            "load {} is already a different snapshot of {day}; {advice}",
            first.number
        )
    }

    /// An increment that was loaded without a time has the day that it ran, which is seldom the day
    /// of its rows. So whoever means to replace it may miss it.
    pub(super) fn note_unreplaced(&self) -> Option<String> {
        let at = self.new.at;
        let spans_it = |load: &&Load| {
            load.kind == Kind::Apply && load.span.0 <= at && Some(at) <= load.last_tick()
        };
        let load = self.ledger.in_force().filter(spans_it).last()?;
        Some(format!(
            "nothing was replaced: load {} spans {}, but its [`at`] is {}; if it is the bad one, withdraw it with `zipper undo`",
            load.number,
            self.clock.show(at),
            self.clock.show(load.at)
        ))
    }
}
