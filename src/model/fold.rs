//! The fold: one key's facts in, the difference to its stored versions out.
//!
//! A *fact* is what one load says of one key at one tick. At each tick one fact holds, and a version
//! is a longest run of equal values. Versions alone forget too much to take late data:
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
//! A change that [log order](super::log_order) postpones is always spelled out, at its own tick.
//!
//! Loads, `undo`, `--replace` and `rollback` differ only in the facts that they hand in.

use super::clock::{Clock, OPEN, Tick};
use super::keys::Place;
use super::log_order::{LoggedTicks, Moment, Predecessors};
use super::sequence::LogPlace;

/// A row's compared values by hash, and where the row itself can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub hash: u64,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub start: Tick,
    pub end: Tick,
    pub row: Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Says {
    Row(Row),
    Absent,
    AsStored,
}

/// Changes to a key within a tick are ordered by this, then by load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank<'a> {
    pub time: i64,
    pub sequence: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fact<'a> {
    pub tick: Tick,
    pub load: u64,
    /// `None` for what a snapshot says.
    pub rank: Option<Rank<'a>>,
    pub says: Says,
}

/// The ticks that a fold may change. Before `from` no fact came or went, and at `until` a snapshot
/// that stays in force settles the key again.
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
            until: if self.until > logged.span.1 {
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
    pub journal: Vec<Fact<'a>>,
    /// What the new load did, summed over every key folded so far.
    pub counts: Counts,
}

impl Difference<'_> {
    fn clear(&mut self) {
        for list in [&mut self.added, &mut self.removed, &mut self.moved] {
            list.clear();
        }
        self.journal.clear();
    }
}

pub(crate) struct Fold<'a> {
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

/// The fact that holds among those of one tick.
fn winner<'f, 'a: 'f>(facts: impl Iterator<Item = &'f Fact<'a>> + Clone) -> Option<&'f Fact<'a>> {
    let change = facts
        .clone()
        .filter(|fact| fact.rank.is_some())
        .max_by_key(|fact| (fact.rank, fact.load));
    let snapshot = facts
        .filter(|fact| fact.rank.is_none())
        .max_by_key(|fact| fact.load);
    change
        .into_iter()
        .chain(snapshot)
        .max_by_key(|fact| fact.load)
}

/// Moves the changes that log order postpones, and keeps the facts sorted by tick. Returns, for each fact
/// in the new order, the fact as it was if it moved; or nothing at all if none did.
fn postpone<'a>(facts: &mut Vec<Fact<'a>>) -> Vec<Option<Fact<'a>>> {
    let logged = facts.iter().enumerate().filter_map(|(index, fact)| {
        let Rank { time, sequence } = fact.rank?;
        Some((
            LogPlace::positioned(sequence)?,
            Moment {
                time,
                tick: fact.tick,
            },
            index,
        ))
    });
    let mut logged: Vec<_> = logged.collect();
    logged.sort_unstable();
    if logged.is_sorted_by_key(|(_, moment, _)| moment.time) {
        return Vec::new();
    }
    let mut placed: Vec<_> = facts.iter().map(|fact| (*fact, None)).collect();
    let mut predecessors = Predecessors::default();
    for (place, moment, index) in logged {
        if let Some((Moment { time, tick }, _)) = predecessors.postponement(moment) {
            let own = facts[index];
            let rank = own.rank.map(|rank| Rank { time, ..rank });
            placed[index] = (Fact { tick, rank, ..own }, Some(own));
        }
        predecessors.add(moment, place.origin);
    }
    placed.sort_by_key(|(fact, _)| (fact.tick, fact.load));
    let originals;
    (*facts, originals) = placed.into_iter().unzip();
    originals
}

impl Fold<'_> {
    /// Folds one key. `stored` has at least its versions that touch the window, and `facts` all that
    /// are in force within it, a spelled-out fact beside its [`Says::AsStored`] twin or not.
    pub(crate) fn key<'a>(
        &self,
        stored: &mut [Version],
        facts: &mut Vec<Fact<'a>>,
        window: Window,
        out: &mut Difference<'a>,
    ) {
        out.clear();
        stored.sort_unstable_by_key(|version| (version.start, version.end));
        facts.sort_unstable_by_key(|fact| {
            (
                fact.tick,
                fact.load,
                fact.rank.is_some(),
                fact.says == Says::AsStored,
            )
        });
        facts.dedup_by_key(|fact| (fact.tick, fact.load, fact.rank.is_some()));

        let stored = &*stored;
        let valid_at = |tick: Tick| {
            let started = &stored[..stored.partition_point(|version| version.start <= tick)];
            // An empty version may sit inside a run, and must not hide it.
            started
                .iter()
                .rfind(|version| version.start < version.end)
                .filter(|version| tick < version.end)
        };
        let latest_start = stored.last().map_or(Tick::MIN, |version| version.start);
        let mut run = valid_at(window.from - 1).map(|version| (version.start, version.row));

        let originals = postpone(facts);
        for (fact, original) in facts.iter_mut().zip(&originals) {
            let Some(original) = original else { continue };
            if original.says == Says::AsStored {
                fact.says =
                    valid_at(original.tick).map_or(Says::Absent, |version| Says::Row(version.row));
            }
            if original.says == Says::AsStored || Some(original.load) == self.new_load {
                out.journal.push(Fact {
                    says: fact.says,
                    ..*original
                });
            }
        }

        let outside = facts.partition_point(|fact| fact.tick < window.from);
        let mut originals = originals.iter().skip(outside);
        for facts in facts[outside..].chunk_by(|a, b| a.tick == b.tick) {
            let tick = facts[0].tick;
            let was = valid_at(tick).map(|version| version.row);
            let said = |fact: &Fact<'_>| match fact.says {
                Says::Row(row) => Some(row),
                Says::Absent => None,
                Says::AsStored => was,
            };
            let before = run.map(|(_, row)| row);
            let Some(holding) = winner(facts.iter()) else {
                continue;
            };
            let state = said(holding);
            let mut is_counted = false;

            for fact in facts {
                let is_new = Some(fact.load) == self.new_load;
                let agrees = hash(said(fact)) == hash(state);
                let is_postponed = originals.next().is_some_and(Option::is_some);
                if is_postponed {
                    // Its line is written already.
                } else if !agrees && (is_new || fact.says == Says::AsStored) {
                    out.journal.push(Fact {
                        says: said(fact).map_or(Says::Absent, Says::Row),
                        ..*fact
                    });
                } else if is_new && fact.rank.is_some() {
                    out.journal.push(Fact {
                        says: if state.is_some() {
                            Says::AsStored
                        } else {
                            Says::Absent
                        },
                        ..*fact
                    });
                }
                // Postponing can bring several changes of one load to one tick, where only one of them counts.
                if is_new && std::mem::replace(&mut is_counted, true) {
                    out.counts.unchanged += 1;
                } else if is_new {
                    let without = || {
                        winner(facts.iter().filter(|other| other.load != fact.load))
                            .map_or(before, said)
                    };
                    out.counts.count(
                        if fact.rank.is_some() { without() } else { was },
                        state,
                        tick < latest_start,
                    );
                }
            }

            let snapshot = facts.iter().rfind(|fact| fact.rank.is_none());
            if let Some(row) = snapshot.and_then(said)
                && self.keeps_empty_versions
                && ![hash(before), hash(state)].contains(&Some(row.hash))
            {
                out.added.push(Version {
                    start: tick,
                    end: tick,
                    row,
                });
            }
            if hash(state) != hash(before) {
                out.added.extend(run.map(|(start, row)| Version {
                    start,
                    end: tick,
                    row,
                }));
                run = state.map(|row| (tick, row));
            }
        }
        let end = valid_at(window.until).map_or(OPEN, |version| version.end);
        out.added
            .extend(run.map(|(start, row)| Version { start, end, row }));
        self.subtract(stored, window, out);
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
                    let end = out.added.swap_remove(index).end;
                    out.moved
                        .extend((end != version.end).then_some(Version { end, ..*version }));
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

    fn change(load: u64, tick: Tick, says: Says) -> Fact<'static> {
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
            new_load: Some(2),
            keeps_empty_versions: true,
            is_imported: &|_| false,
        };
        fold.key(
            &mut stored,
            &mut facts,
            Window { from, until: OPEN },
            &mut out,
        );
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
