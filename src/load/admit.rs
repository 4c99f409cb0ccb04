//! Decides whether a load may land: is it a repeat, what does it replace, and is it plausible?

use super::merge::{Merged, NewLoad};
use super::options::LoadOptions;
use crate::error::{Error, Result, listed, refusal, refuse};
use crate::model::clock::{Clock, Tick};
use crate::model::extent::Extent;
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, Ledger, Load, Standing, check_kept};

/// By default a snapshot may not lack both more rows and a greater percentage than any of these.
const PLAUSIBLE_DELETES: [(u64, u64); 2] = [(100, 10), (10, 50)];

/// A load at the door.
pub(super) struct Admission<'a> {
    /// The loads before it.
    pub ledger: &'a Ledger,
    pub clock: &'a Clock,
    pub options: &'a LoadOptions,
    pub new: NewLoad,
    pub extent: &'a Extent,
}

#[derive(Default)]
pub(super) struct Verdict {
    /// The load in force that it repeats.
    pub repeats: Option<u64>,
    /// The loads that it withdraws.
    pub replaces: Vec<u64>,
}

/// The loads in force of this kind and time, whatever their extent.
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
    /// Weighs it against its rivals. `lack` is a refusal that only a repeat escapes, and `digest`
    /// gives the input's digest as it would have been at a load of that number, if it would have had one.
    pub(super) fn before_merge(
        &self,
        mut digest: impl FnMut(u64) -> Result<Option<String>>,
        lack: Option<Error>,
    ) -> Result<Verdict> {
        let NewLoad { kind, at, .. } = self.new;
        let mut rivals: Vec<_> = rivals(self.ledger, kind, at).collect();
        rivals.retain(|load| load.extent.rivals(self.extent) && !self.options.is_live);
        let mut verdict = Verdict::default();
        for load in rivals
            .iter()
            .filter(|load| load.standing == Standing::InForce)
        {
            if digest(load.number)?.as_ref() == Some(&load.digest) {
                verdict.repeats = Some(load.number);
                break;
            }
        }
        rivals.retain(|load| Some(load.number) != verdict.repeats);
        if verdict.repeats.is_none() || (self.options.replace && !rivals.is_empty()) {
            check_kept(self.ledger.earliest, self.clock, self.first_needed())?;
        }
        if let (Some(lack), None) = (lack, verdict.repeats) {
            return Err(lack);
        }
        if self.options.replace {
            self.check_replaceable(&rivals)?;
            verdict.replaces = rivals.drain(..).map(|load| load.number).collect();
        }
        match (kind, rivals.first(), verdict.repeats) {
            (Kind::Snapshot, Some(rival), None) => Err(self.second_snapshot(rival)),
            _ => Ok(verdict),
        }
    }

    /// The first tick of which the load must know. What a load that says less comes to depends on
    /// the tick before it.
    fn first_needed(&self) -> Tick {
        let first = self.new.span.0;
        let says_less =
            |load: &Load| !load.extent.is_whole() && (load.span.0..=load.span.1).contains(&first);
        let needs_past =
            Some(first) == self.ledger.earliest && self.ledger.in_force().any(says_less);
        first - i64::from(needs_past)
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
            && self.extent.is_whole()
            && !(self.options.replace || self.options.is_live)
            && merged.folded.has_changed_versions()
        {
            return Err(self.second_snapshot(import));
        }
        let valid = if kind == Kind::Snapshot {
            merged.compared.covered
        } else {
            open_rows
        };
        self.check_deletes(merged.counts(), valid, inputs)?;
        self.check_updates(merged, valid, inputs)
    }

    fn check_updates(&self, merged: &Merged, valid: u64, inputs: &str) -> Result<()> {
        let updated = merged.counts().updated;
        if !self
            .options
            .max_updates
            .is_some_and(|most| most.is_exceeded(updated, valid))
        {
            return Ok(());
        }
        let (names, changes): (Vec<_>, Vec<_>) =
            merged.folded.updates.most_changed().into_iter().unzip();
        let error = refusal!(
            "{inputs} would update {updated} of the {valid} rows valid at its time: {}; if only the formatting changed, \
             mend it with [`set`], and if the changes are real, pass [`max_updates`] {updated}",
            changes.join("; ")
        );
        Err(names.into_iter().take(1).fold(error, Error::in_column))
    }

    pub(super) fn check_deletes(&self, counts: Counts, valid: u64, inputs: &str) -> Result<()> {
        let Counts {
            inserted,
            updated,
            deleted,
            unchanged,
            ..
        } = counts;
        let is_snapshot = self.new.kind == Kind::Snapshot;
        let is_empty = is_snapshot && inserted + updated + unchanged == 0;
        let is_too_many = match self.options.max_deletes {
            Some(most) => most.is_exceeded(deleted, valid),
            None if is_empty => deleted > 0,
            None => {
                let exceeds = |(rows, percent)| deleted > rows && deleted * 100 > valid * percent;
                is_snapshot && PLAUSIBLE_DELETES.into_iter().any(exceeds)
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
        let part = match is_snapshot && !is_empty && self.extent.scope.is_none() {
            true => "if it is one part of the source, say which with [`scope`]; ",
            false => "",
        };
        refuse!(
            "{inputs} {what} {deleted} of the {valid} rows valid at its time; {part}if it is complete, pass [`max_deletes`] {deleted}"
        )
    }

    fn second_snapshot(&self, first: &Load) -> Error {
        let advice = match self.options.at {
            None => {
                "if this one is of another day, say which with [`at`]; to take its place, pass [`at`] with [`replace`]"
            }
            Some(_) if self.extent.is_whole() => {
                "pass [`replace`] to take its place, unless each is a part of the source, which needs [`scope`]"
            }
            Some(_) => "pass [`replace`] to take its place",
        };
        let day = self.clock.show(first.at);
        refusal!(
            "load {} is already a different snapshot of {day}; {advice}",
            first.number
        )
    }

    /// A job that forgets the condition of the night before brings the deleted rows back.
    pub(super) fn note_forgotten_deletes(&self) -> Option<String> {
        let is_alike = |load: &&Load| {
            load.kind == self.new.kind && load.extent.keys_only == self.extent.keys_only
        };
        let last = self.ledger.in_force().filter(is_alike).last()?;
        let condition = last
            .deleted_when
            .as_ref()
            .filter(|_| self.options.deleted_when.is_none())?;
        Some(format!(
            "load {} had [`deleted_when`] \"{condition}\", and this one has none; if that is a slip, undo this load, and keep the option with [`remember`]",
            last.number
        ))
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
