//! The fold: one key's facts in, the difference to its stored versions out.
//!
//! A [fact](super::fact) is what one load says of one key at one tick. The facts of each tick settle
//! the key's row, and a version is a longest run of equal values. Versions alone forget too much to
//! take late data:
//!
//! ```text
//!                 5th         12th   15th
//! facts           A                  A        one version; the journal remembers the second A
//! versions        A==========================>
//! late fact                   B
//! versions        A===========B======A=======>
//! ```
//!
//! **Invariant.** A fact in force either is spelled out in the journal, or says exactly what the
//! table shows at its tick ([`Says::AsStored`]). So when a fold makes such a fact lose, it spells it
//! out before the versions that held its values are changed.
//!
//! A partial row is always spelled out. So is a fact that [log order](super::log_order) moves, at its
//! own tick.
//!
//! Loads, `undo`, `--replace` and `rollback` differ only in the facts that they hand in.

use super::clock::{Clock, OPEN, Tick};
use super::fact::{Fact, Row, Rules, Says, Values};
use super::log_order::LogRules;
use super::log_order::reach::LoggedTicks;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub start: Tick,
    pub end: Tick,
    pub row: Row,
}

/// The ticks that a fold may change. Before `from` no fact came or went, and at `until` a full
/// snapshot that stays in force settles the key again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub from: Tick,
    pub until: Tick,
}

impl Window {
    /// With the ticks from which changes may be postponed into it, and to which its own may be. A fold
    /// may change the ticks of a window that is widened once, and needs the facts of one widened twice.
    pub(crate) fn widened(self, clock: &Clock, logged: Option<LoggedTicks>) -> Self {
        logged.map_or(self, |logged| Self {
            from: logged.reach_back(clock, self.from),
            until: if self.until > logged.reach(clock) {
                self.until
            } else {
                OPEN
            },
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub unchanged: u64,
    pub late: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.late += other.late;
    }
}

/// What one fold found. Its buffers are reused from key to key.
#[derive(Debug, Default)]
pub(crate) struct Difference<'a> {
    pub added: Vec<Version>,
    pub removed: Vec<Version>,
    /// Stored versions, with their new ends.
    pub moved: Vec<Version>,
    /// Stored versions, with their new ends and a row that has newer values in the latest columns.
    pub refreshed: Vec<(Version, Row)>,
    pub journal: Vec<Fact<'a>>,
    /// The rows before and after each update that the new load made.
    pub updates: Vec<[Row; 2]>,
    /// What the new load did, summed over every key folded so far.
    pub counts: Counts,
}

impl Difference<'_> {
    fn clear(&mut self) {
        for list in [&mut self.added, &mut self.removed, &mut self.moved] {
            list.clear();
        }
        self.refreshed.clear();
        self.journal.clear();
        self.updates.clear();
    }
}

pub(crate) struct Fold<'a> {
    pub rules: Rules<'a>,
    pub log: LogRules<'a>,
    pub has_latest: bool,
    /// The first tick that has not expired. What the table showed before it is unknown.
    pub earliest: Option<Tick>,
    /// The number of the load being added, if any.
    pub new_load: Option<u64>,
    /// Whether a version that a same-day change overrode stays, with its start as its end.
    pub keeps_empty_versions: bool,
    /// Whether an empty version at a tick came by import, so that no facts explain it.
    pub is_imported: &'a (dyn Fn(Tick) -> bool + Sync),
}

fn hash(state: Option<Row>) -> Option<u64> {
    state.map(|row| row.hash)
}

/// A version that has not ended yet.
#[derive(Clone, Copy)]
struct Run {
    start: Tick,
    first: Row,
    /// The last row that restated it.
    newest: Row,
}

impl Run {
    fn new(start: Tick, row: Row) -> Self {
        Self {
            start,
            first: row,
            newest: row,
        }
    }
}

/// What the table shows at a tick. The versions are in order of start.
fn valid_at(stored: &[Version], tick: Tick) -> Option<&Version> {
    let started = &stored[..stored.partition_point(|version| version.start <= tick)];
    // An empty version may sit inside a run, and must not hide it.
    let last = started.iter().rfind(|version| version.start < version.end);
    last.filter(|version| tick < version.end)
}

/// The facts of one tick, and the key's row around them.
struct Day<'f, 'a> {
    /// None of them is [`Says::AsStored`].
    facts: &'f [Fact<'a>],
    /// At the tick before.
    before: Option<Row>,
    /// What the table has shown at this tick so far.
    was: Option<Row>,
    /// What it is to show.
    state: Option<Row>,
}

impl Fold<'_> {
    /// Folds one key. `stored` has at least its versions that touch the window, and `facts` all that
    /// are in force within it, a spelled-out fact beside its [`Says::AsStored`] twin or not.
    pub(crate) fn key<'a>(
        &self,
        stored: &mut [Version],
        facts: &mut Vec<Fact<'a>>,
        window: Window,
        values: &mut impl Values,
        out: &mut Difference<'a>,
    ) -> Result<()> {
        out.clear();
        stored.sort_unstable_by_key(|version| (version.start, version.end));
        facts.sort_unstable_by_key(|fact| (fact.identity(), fact.says == Says::AsStored));
        facts.dedup_by_key(|fact| fact.identity());
        let stored = &*stored;
        let latest_start = stored.last().map_or(Tick::MIN, |version| version.start);
        let mut has_lines = self.spell_out(stored, facts, values, out)?.into_iter();
        let mut run = valid_at(stored, window.from - 1).map(|v| Run::new(v.start, v.row));
        let mut has_new = false;

        for facts in facts.chunk_by(|a, b| a.tick == b.tick) {
            let tick = facts[0].tick;
            let has_lines = has_lines.by_ref().take(facts.len());
            if tick < window.from {
                has_lines.for_each(drop);
                continue;
            }
            let before = run.map(|run| run.newest);
            let was = valid_at(stored, tick).map(|version| version.row);
            has_new |= facts.iter().any(|fact| self.is_new(fact));
            let state = match !has_new && facts.iter().any(|fact| self.needs_expired(fact)) {
                true => was,
                false => self.rules.settle(before, facts.iter(), values)?,
            };
            let day = Day {
                facts,
                before,
                was,
                state,
            };
            for (fact, has_line) in facts.iter().zip(has_lines) {
                if !has_line {
                    out.journal.extend(self.line(fact, state, values)?);
                }
            }
            self.count(&day, tick < latest_start, values, out)?;
            out.added.extend(self.empty_version(&day));
            match (&mut run, state) {
                (Some(run), Some(row)) if run.first.hash == row.hash => run.newest = row,
                _ => {
                    out.added
                        .extend(run.map(|run| self.version(run, tick, values)));
                    run = state.map(|row| Run::new(tick, row));
                }
            }
        }
        let last = valid_at(stored, window.until);
        if let Some(mut run) = run {
            // Rows after the window may have restated it.
            let goes_on = last.filter(|version| version.row.hash == run.first.hash);
            run.newest = goes_on.map_or(run.newest, |version| version.row);
            let end = last.map_or(OPEN, |version| version.end);
            out.added.push(self.version(run, end, values));
        }
        self.subtract(stored, window, out);
        Ok(())
    }

    fn is_new(&self, fact: &Fact<'_>) -> bool {
        Some(fact.load) == self.new_load
    }

    /// Whether what a fact comes to may depend on ticks that have expired.
    fn needs_expired(&self, fact: &Fact<'_>) -> bool {
        self.earliest.is_some_and(|earliest| {
            let says_less = fact.is_partial() || !self.rules.cover(fact).is_full();
            (says_less && fact.tick == earliest) || self.log.may_be_beaten_before(fact, earliest)
        })
    }

    /// Moves the facts that log order moves, and puts in place of each [`Says::AsStored`] what
    /// it stands for. Returns, for each fact, whether the journal spells it out.
    fn spell_out<'a>(
        &self,
        stored: &[Version],
        facts: &mut Vec<Fact<'a>>,
        values: &mut impl Values,
        out: &mut Difference<'a>,
    ) -> Result<Vec<bool>> {
        let mut originals = self.log.apply(facts).into_iter();
        let mut has_lines = Vec::with_capacity(facts.len());
        for fact in facts {
            let original = originals.next().flatten();
            let has_line = fact.says != Says::AsStored && !self.is_new(fact);
            if fact.says == Says::AsStored {
                let shown = valid_at(stored, original.unwrap_or(*fact).tick);
                fact.says = self.rules.implied(fact, shown.map(|v| v.row), values)?;
            }
            if let Some(original) = original.filter(|_| !has_line) {
                let says = fact.says;
                out.journal.push(Fact { says, ..original });
            }
            has_lines.push(has_line || original.is_some());
        }
        Ok(has_lines)
    }

    /// The line that a fact needs, which is not spelled out yet, once the table shows `state`.
    fn line<'a>(
        &self,
        fact: &Fact<'a>,
        state: Option<Row>,
        values: &mut impl Values,
    ) -> Result<Option<Fact<'a>>> {
        if !fact
            .says
            .agrees_with(self.rules.implied(fact, state, values)?)
        {
            return Ok(Some(*fact));
        }
        let says = state.map_or(Says::Absent, |_| Says::AsStored);
        Ok((self.is_new(fact) && fact.rank.is_some()).then_some(Fact { says, ..*fact }))
    }

    /// Counts what the new load did. Where it has several facts at one tick, only one of them counts.
    fn count(
        &self,
        day: &Day<'_, '_>,
        is_late: bool,
        values: &mut impl Values,
        out: &mut Difference<'_>,
    ) -> Result<()> {
        let mut new = day.facts.iter().filter(|fact| self.is_new(fact));
        let Some(first) = new.next() else {
            return Ok(());
        };
        out.counts.unchanged += new.count() as u64;
        let others = day.facts.iter().filter(|fact| !self.is_new(fact));
        let without = match first.rank {
            Some(_) => self.rules.settle(day.before, others, values)?,
            None => day.was,
        };
        out.counts.count(without, day.state, is_late);
        let update = without.zip(day.state).filter(|(a, b)| a.hash != b.hash);
        out.updates.extend(update.map(<[Row; 2]>::from));
        Ok(())
    }

    /// The version that a full snapshot opened, and another fact of its tick overrode.
    fn empty_version(&self, day: &Day<'_, '_>) -> Option<Version> {
        let is_full = |fact: &&Fact<'_>| fact.rank.is_none() && self.rules.cover(fact).is_full();
        let snapshot = day.facts.iter().rfind(is_full)?;
        let Says::Row(row) = snapshot.says else {
            return None;
        };
        let is_shown = [hash(day.before), hash(day.state)].contains(&Some(row.hash));
        (self.keeps_empty_versions && !is_shown).then_some(Version {
            start: snapshot.tick,
            end: snapshot.tick,
            row,
        })
    }

    fn version(&self, run: Run, end: Tick, values: &mut impl Values) -> Version {
        let row = match self.has_latest && run.newest != run.first {
            true => values.refreshed(run.first, run.newest),
            false => run.first,
        };
        let start = run.start;
        Version { start, end, row }
    }

    /// Turns `out.added` from the versions that should be into those that are not stored yet.
    fn subtract(&self, stored: &[Version], window: Window, out: &mut Difference<'_>) {
        // Latest first, so that `swap_remove` usually finds its match at the end.
        for version in stored
            .iter()
            .rev()
            .filter(|v| v.end >= window.from && v.start <= window.until)
        {
            match out.added.iter().rposition(|wanted| {
                (wanted.start, wanted.row.hash) == (version.start, version.row.hash)
            }) {
                Some(index) => {
                    let Version { end, row, .. } = out.added.swap_remove(index);
                    let moved = Version { end, ..*version };
                    if self.has_latest && row != version.row {
                        out.refreshed.push((moved, row));
                    } else if end != version.end {
                        out.moved.push(moved);
                    }
                }
                None if version.start == version.end && (self.is_imported)(version.start) => {}
                None => out.removed.push(*version),
            }
        }
        out.added
            .sort_unstable_by_key(|version| (version.start, version.end));
    }
}

impl Counts {
    fn count(&mut self, before: Option<Row>, after: Option<Row>, is_late: bool) {
        match (hash(before), hash(after)) {
            (before, after) if before == after => return self.unchanged += 1,
            (None, _) => self.inserted += 1,
            (_, None) => self.deleted += 1,
            _ => self.updated += 1,
        }
        self.late += u64::from(is_late);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::clock::Grain;
    use crate::model::fact::Rank;
    use crate::model::keys::Place;

    struct NoValues;

    impl Values for NoValues {
        fn compose(&mut self, _: &[Place]) -> Result<Row> {
            unreachable!()
        }

        fn refreshed(&mut self, _: Row, _: Row) -> Row {
            unreachable!()
        }

        fn meets(&mut self, _: usize, _: Row) -> Result<bool> {
            unreachable!()
        }
    }

    fn row(hash: u64) -> Row {
        Row {
            hash,
            place: (0, 0),
        }
    }

    fn version(hash: u64, start: Tick, end: Tick) -> Version {
        Version {
            start,
            end,
            row: row(hash),
        }
    }

    fn change(load: u64, tick: Tick, says: Says<'static>) -> Fact<'static> {
        Fact {
            tick,
            load,
            rank: Some(Rank {
                time: 0,
                sequence: &[],
            }),
            says,
        }
    }

    fn fold(
        mut stored: Vec<Version>,
        mut facts: Vec<Fact<'static>>,
        from: Tick,
    ) -> Difference<'static> {
        let mut out = Difference::default();
        let fold = Fold {
            rules: Rules {
                width: 1,
                covers: &[],
            },
            log: LogRules {
                grain: Grain::Day,
                readings: &[],
            },
            has_latest: false,
            earliest: None,
            new_load: Some(2),
            keeps_empty_versions: true,
            is_imported: &|_| false,
        };
        fold.key(
            &mut stored,
            &mut facts,
            Window { from, until: OPEN },
            &mut NoValues,
            &mut out,
        )
        .unwrap();
        out
    }

    #[test]
    fn a_late_change_splits_a_version() {
        let out = fold(
            vec![version(7, 5, OPEN)],
            vec![
                change(1, 15, Says::AsStored),
                change(2, 12, Says::Row(row(8))),
            ],
            12,
        );
        assert_eq!(out.moved, [version(7, 5, 12)]);
        assert_eq!(out.added, [version(8, 12, 15), version(7, 15, OPEN)]);
        assert_eq!(out.journal, [change(2, 12, Says::AsStored)]);
    }

    #[test]
    fn an_overridden_snapshot_is_spelled_out_and_leaves_an_empty_version() {
        let snapshot = Fact {
            tick: 5,
            load: 1,
            rank: None,
            says: Says::AsStored,
        };
        let out = fold(
            vec![version(7, 5, OPEN)],
            vec![snapshot, change(2, 5, Says::Row(row(8)))],
            5,
        );
        assert_eq!(
            (out.moved, out.added),
            (vec![version(7, 5, 5)], vec![version(8, 5, OPEN)])
        );
        assert_eq!(
            out.journal[0],
            Fact {
                says: Says::Row(row(7)),
                ..snapshot
            }
        );
    }

    #[test]
    fn without_its_fact_a_version_goes_and_its_neighbours_join() {
        let out = fold(
            vec![version(7, 1, 5), version(8, 5, 9), version(7, 9, OPEN)],
            vec![change(1, 9, Says::AsStored)],
            5,
        );
        assert_eq!(
            (out.moved, out.removed.len(), out.added.len()),
            (vec![version(7, 1, OPEN)], 2, 0)
        );
    }
}
