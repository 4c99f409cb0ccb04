//! Merges one key range of a load with the table: finds the keys whose facts came or went, gathers
//! their past, and folds each.

pub(crate) mod compare;
pub(crate) mod output;
pub(crate) mod past;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::output::Output;
use self::past::Past;
use super::splice::Edits;
use super::stage::Staging;
use super::stage::chunks::{SortedRun, StagedRange};
use crate::error::{Result, refuse};
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::{Counts, Difference, Fact, Fold, Says, Version, Window};
use crate::model::hash;
use crate::model::keys::{Key, Place};
use crate::model::layout::Layout;
use crate::model::ledger::{Kind, Ledger, Visibility};
use crate::store::commit::erased::Erased;
use crate::store::commit::state::State;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;
use crate::store::ranges::{Cutter, KeyRange};
use crate::store::sink::Written;
use crate::store::workspace::{Job, Workspace};

pub(crate) const MOST_EXAMPLES: usize = 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NewLoad {
    pub number: u64,
    pub kind: Kind,
    pub at: Tick,
    pub span: (Tick, Tick),
}

/// How far a merge goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Goal {
    Digest,
    Compare,
    Count,
    Write,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Merge {
    layout: Layout,
    new: Option<NewLoad>,
    before: Visibility,
    after: Visibility,
    /// The ticks of which facts are withdrawn, if any are.
    withdrawn: Option<(Tick, Tick)>,
    erased: Option<(String, u32)>,
    inputs: Vec<String>,
    is_ordered: bool,
    goal: Goal,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) range: KeyRange,
    pub(crate) chunks: Vec<SortedRun>,
    files: Vec<FileEntry>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Merged {
    /// Sums of hashes, so that ranges and row order do not matter.
    pub(crate) digest: u64,
    pub(crate) counts: Counts,
    pub(crate) added: u64,
    pub(crate) removed: u64,
    pub(crate) changed: u64,
    pub(crate) edits: Vec<Edits>,
    pub(crate) written: Written,
    pub(crate) examples: Vec<String>,
    /// Whether a changed row came without its values.
    pub(crate) needs_whole_rows: bool,
}

impl Merged {
    pub(crate) fn digest(&self) -> String {
        format!("{:016x}", self.digest)
    }

    pub(crate) fn has_changed_versions(&self) -> bool {
        self.added + self.removed + self.changed > 0
    }

    pub(crate) fn join(mut self, next: Self) -> Self {
        self.digest = self.digest.wrapping_add(next.digest);
        self.counts += next.counts;
        (self.added, self.removed, self.changed) = (
            self.added + next.added,
            self.removed + next.removed,
            self.changed + next.changed,
        );
        self.edits.extend(next.edits);
        self.written.extend(next.written);
        self.examples.extend(
            next.examples
                .into_iter()
                .take(MOST_EXAMPLES.saturating_sub(self.examples.len())),
        );
        self.needs_whole_rows |= next.needs_whole_rows;
        self
    }
}

/// A reason to fold a key.
#[derive(Clone, Copy)]
struct Touch<'a> {
    key: Key<'a>,
    /// Where the key's columns are.
    key_place: Place,
    tick: Tick,
    /// What the new load says; `None` where a fact is withdrawn.
    fact: Option<Fact<'a>>,
}

/// Cuts staged chunks and table files into tasks. A task holds `share` of a file's rows in memory.
pub(crate) fn tasks(
    workspace: &Workspace,
    layout: &Layout,
    chunks: Vec<SortedRun>,
    files: &[FileEntry],
    share: impl Fn(Area) -> f64,
) -> Result<Vec<Task>> {
    if chunks.is_empty() && files.is_empty() {
        return Ok(Vec::new());
    }
    let mut cutter = Cutter::new(workspace, layout);
    chunks
        .iter()
        .for_each(|chunk| cutter.add(chunk.samples.clone(), chunk.share));
    for area in [Area::Live, Area::Ended, Area::Journal]
        .into_iter()
        .filter(|area| share(*area) > 0.0)
    {
        cutter.add_files(files.iter().filter(|file| file.area == area), share(area))?;
    }
    let cut = cutter.cut()?;
    let dealt = cut.deal(&chunks, |chunk| [&chunk.first_key, &chunk.last_key])?;
    Ok(cut
        .with_files(files)?
        .into_iter()
        .zip(dealt)
        .map(|((range, files), chunks)| Task {
            range,
            chunks,
            files,
        })
        .collect())
}

impl Merge {
    /// A merge that takes the table from the loads in force in `before` to those in `state`.
    pub(crate) fn new(
        state: &State,
        staging: &Staging,
        new: Option<NewLoad>,
        before: &Ledger,
        goal: Goal,
    ) -> Result<Self> {
        let lost = before
            .loads
            .iter()
            .zip(&state.ledger.loads)
            .filter(|(old, now)| old.last_tick() != now.last_tick());
        let lost = lost.filter_map(|(old, now)| {
            Some((
                now.last_tick().map_or(old.span.0, |kept| kept + 1),
                old.last_tick()?,
            ))
        });
        Ok(Self {
            layout: Layout::new(&staging.settings)?,
            new,
            before: before.visibility(),
            after: state.ledger.visibility(),
            withdrawn: lost.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            erased: state.erased.clone(),
            inputs: staging.inputs.clone(),
            is_ordered: staging.is_ordered,
            goal,
        })
    }

    pub(crate) fn run_all(
        &self,
        workspace: &Workspace,
        files: &[FileEntry],
        chunks: Vec<SortedRun>,
    ) -> Result<Merged> {
        let spans = || {
            self.new
                .map(|new| new.span)
                .into_iter()
                .chain(self.withdrawn)
        };
        let window = self.window(
            spans().map(|span| span.0).min().unwrap_or(OPEN),
            spans().map(|span| span.1).max().unwrap_or(OPEN),
        );
        let mut files: Vec<_> = files
            .iter()
            .filter(|file| past::can_matter(file, window))
            .cloned()
            .collect();
        let reads_every_key =
            self.withdrawn.is_some() || self.new.is_some_and(|new| new.kind == Kind::Snapshot);
        if !reads_every_key {
            files = past::overlapping(&self.layout, files, &chunks)?;
        }
        // A withdrawal may fold every row. A snapshot holds keys, ticks and hashes, and changes only
        // those that match, which for late ones lie where the changes do.
        let share = |area| match area {
            _ if self.withdrawn.is_some() => 1.0,
            _ if reads_every_key => 0.5,
            Area::Live => 0.125,
            _ => 0.0,
        };
        let tasks = tasks(workspace, &self.layout, chunks, &files, share)?;
        Ok(workspace
            .run(self, tasks)?
            .into_iter()
            .fold(Merged::default(), Merged::join))
    }

    fn window(&self, first: Tick, last: Tick) -> Window {
        Window {
            from: first,
            until: self.after.next_snapshot_after(last),
        }
    }

    /// One row for each key of a snapshot.
    fn collapse_snapshot(&self, staged: &StagedRange, merged: &mut Merged) -> Result<Vec<Place>> {
        let (mut places, mut clash) = (staged.sorted(), None);
        places.dedup_by(|next, kept| {
            let is_same_key = staged.key(*next) == staged.key(*kept);
            if is_same_key && staged.row(*next).hash != staged.row(*kept).hash {
                clash.get_or_insert((*kept, *next));
            }
            is_same_key
        });
        if let Some((first, second)) = clash {
            refuse!(
                "{}; a snapshot holds each key once, so check [`key`], or pick one row with [`filter`]",
                self.two_rows(staged, first, second)
            );
        }
        merged.digest = places
            .iter()
            .map(|place| staged.fingerprint(*place))
            .fold(0, u64::wrapping_add);
        Ok(places)
    }

    /// The winning change for each key and tick. The others can never hold: they come and go with it.
    fn collapse_changes(&self, staged: &StagedRange, merged: &mut Merged) -> Result<Vec<Place>> {
        let (mut places, mut winners, mut changes) = (staged.sorted(), Vec::new(), Vec::new());
        for places in places.chunk_by_mut(|a, b| staged.key(*a) == staged.key(*b)) {
            changes.clear();
            changes.extend(
                places
                    .iter()
                    .map(|place| (staged.change(*place, 0), *place)),
            );
            changes.sort_by_key(|(fact, _)| (fact.tick, fact.rank));
            let digest = |(fact, place): &(Fact<'_>, Place)| {
                let when = fact
                    .rank
                    .map_or(0, |rank| xxh3_64_with_seed(rank.sequence, rank.time as u64));
                hash::pair(
                    staged.fingerprint(*place),
                    when ^ u64::from(fact.says == Says::Absent),
                )
            };
            changes.dedup_by(|next, kept| digest(next) == digest(kept));
            if let ([(_, first), (_, second), ..], false) = (&changes[..], self.is_ordered) {
                refuse!(
                    "{}, and nothing says which is later; the table needs [`time`] or [`sequence`] for that",
                    self.two_rows(staged, *first, *second)
                );
            }
            for of_tick in changes.chunk_by(|a, b| a.0.tick == b.0.tick) {
                let winner = &of_tick[of_tick.len() - 1];
                merged.digest = of_tick
                    .iter()
                    .chain([winner])
                    .map(digest)
                    .fold(merged.digest, u64::wrapping_add);
                merged.counts.unchanged += of_tick.len() as u64 - 1;
                winners.push(winner.1);
            }
        }
        Ok(winners)
    }

    fn two_rows(&self, staged: &StagedRange, first: Place, second: Place) -> String {
        let (one, other) = (
            &self.inputs[staged.input(first)],
            &self.inputs[staged.input(second)],
        );
        let inputs = if one == other {
            format!("{one} has")
        } else {
            format!("{one} and {other} have")
        };
        format!(
            "{inputs} two different rows for the key {}",
            staged.describe(&self.layout, first)
        )
    }

    fn fold(
        &self,
        workspace: &Workspace,
        files: &[FileEntry],
        staged: &StagedRange,
        touches: &[Touch<'_>],
        key_batches: &[RecordBatch],
    ) -> Result<Merged> {
        let keys: Vec<_> = touches.chunk_by(|a, b| a.key == b.key).collect();
        let window = |touches: &&[Touch<'_>]| {
            let (first, last) = touches
                .iter()
                .fold((OPEN, Tick::MIN), |(first, last), touch| {
                    (first.min(touch.tick), last.max(touch.tick))
                });
            self.window(first, last)
        };
        let (wanted, windows): (Vec<_>, Vec<_>) = (
            keys.iter().map(|touches| touches[0].key).collect(),
            keys.iter().map(window).collect(),
        );
        let sole_change = |key: usize| match keys[key] {
            [
                Touch {
                    fact: Some(fact), ..
                },
            ] if fact.rank.is_some() => Some(*fact),
            _ => None,
        };
        let restates = |key: usize, version: &Version| {
            sole_change(key).is_some_and(|fact| fact.restates(version))
        };
        let past = Past::read(
            workspace,
            &self.layout,
            files,
            staged.batches.len(),
            &wanted,
            &windows,
            restates,
        )?;
        let (mut versions, journal) = (past.versions.as_slice(), past.facts(&self.after, &windows));
        let mut lines = journal.as_slice();

        // An import's empty versions have no facts behind them. They stay unless a snapshot speaks of their tick.
        let is_imported = |tick| {
            self.after.imported.is_some_and(|last| tick <= last)
                && [&self.before, &self.after]
                    .iter()
                    .all(|visibility| visibility.snapshots(tick, tick).is_empty())
        };
        let fold = Fold {
            new_load: self.new.map(|new| new.number),
            keeps_empty_versions: !self.layout.clock().end_inclusive,
            is_imported: &is_imported,
        };
        let mut output = Output::new(workspace, &self.layout, &staged.batches, key_batches, files);
        let (mut stored, mut facts, mut difference) =
            (Vec::<Version>::new(), Vec::new(), Difference::default());
        for (index, (touches, window)) in keys.iter().zip(windows).enumerate() {
            stored.clear();
            stored.extend(past::take(&mut versions, index));
            facts.clear();
            facts.extend(
                past::take(&mut lines, index).chain(touches.iter().filter_map(|touch| touch.fact)),
            );
            let snapshots = self.after.snapshots(window.from, window.until);
            facts.extend(snapshots.iter().map(|&(tick, load)| Fact {
                tick,
                load,
                rank: None,
                says: Says::AsStored,
            }));
            match sole_change(index).filter(|_| past.is_restated[index]) {
                Some(change) => difference.restate(change),
                None => fold.key(&mut stored, &mut facts, window, &mut difference),
            }
            output.record(touches[0].key_place, &difference);
        }
        Ok(Merged {
            counts: difference.counts,
            ..output.finish(self.goal)?
        })
    }
}

impl Job for Merge {
    const NAME: &'static str = "merging";
    type Task = Task;
    type Output = Merged;

    fn run(
        &self,
        workspace: &Workspace,
        Task {
            range,
            chunks,
            files,
        }: Task,
    ) -> Result<Merged> {
        let (layout, bounds) = (&self.layout, range.bounds(&self.layout)?);
        let (staged, mut merged) = (
            StagedRange::fetch(workspace, layout, &bounds, chunks)?,
            Merged::default(),
        );
        let snapshot = self.new.filter(|new| new.kind == Kind::Snapshot);
        let mut places = if snapshot.is_some() {
            self.collapse_snapshot(&staged, &mut merged)?
        } else {
            self.collapse_changes(&staged, &mut merged)?
        };
        if self.goal == Goal::Digest {
            return Ok(merged);
        }
        let erased = Erased::read(&workspace.storage, self.erased.as_ref())?;
        if !erased.is_empty() {
            let is_erased = staged
                .key_batches
                .iter()
                .map(|keys| erased.holds(layout, keys.columns()))
                .collect::<Result<Vec<_>>>()?;
            places.retain(|(batch, row)| !is_erased[*batch][*row]);
        }

        // Keys that are not staged but must be folded, in batches, with their ticks and facts.
        let mut others = Vec::new();
        if let Some(NewLoad { at, number, .. }) = snapshot {
            if files.is_empty()
                && self.after.snapshots(at, OPEN).len() == 1
                && self.goal != Goal::Compare
            {
                merged.counts.inserted = places.len() as u64;
                return Ok(merged.join(Output::open_all(
                    workspace, layout, &staged, &places, at, self.goal,
                )?));
            }
            let lacking = compare::with_table(
                workspace,
                layout,
                &bounds,
                &files,
                &staged,
                &mut places,
                at,
                &mut merged,
            )?;
            merged.needs_whole_rows = places.iter().any(|place| staged.is_slim(*place));
            if merged.needs_whole_rows || self.goal == Goal::Compare {
                return Ok(merged);
            }
            let absent = Fact {
                tick: at,
                load: number,
                rank: None,
                says: Says::Absent,
            };
            others.extend(
                lacking
                    .into_iter()
                    .map(|keys| (vec![at; keys.num_rows()], keys, Some(absent))),
            );
        }
        if let Some(ticks) = self.withdrawn {
            let files = files
                .iter()
                .filter(|file| file.area == Area::Journal || file.starts.0 <= ticks.1);
            others.extend(
                past::withdrawn(workspace, layout, &bounds, files, &self.before, &self.after)?
                    .into_iter()
                    .map(|(ticks, keys)| (ticks, keys, None)),
            );
        }

        let said = |place: &Place| match (snapshot, self.new) {
            (Some(new), _) => Fact {
                tick: new.at,
                load: new.number,
                rank: None,
                says: Says::Row(staged.row(*place)),
            },
            (None, new) => staged.change(*place, new.map_or(0, |new| new.number)),
        };
        let touch = |place: &Place| Touch {
            key: staged.key(*place),
            key_place: *place,
            tick: said(place).tick,
            fact: Some(said(place)),
        };
        let mut touches: Vec<_> = places.iter().map(touch).collect();
        let other_keys = others
            .iter()
            .map(|(_, keys, _)| layout.codec.keys(keys.columns()))
            .collect::<Result<Vec<_>>>()?;
        for (batch, ((ticks, _, fact), keys)) in
            (staged.batches.len()..).zip(others.iter().zip(&other_keys))
        {
            touches.extend(
                keys.iter()
                    .zip(ticks)
                    .enumerate()
                    .map(|(row, (key, tick))| Touch {
                        key,
                        key_place: (batch, row),
                        tick: *tick,
                        fact: *fact,
                    }),
            );
        }
        if !others.is_empty() {
            touches.sort_by_key(|touch| touch.key);
        }
        let key_batches: Vec<_> = staged
            .key_batches
            .iter()
            .chain(others.iter().map(|(_, keys, _)| keys))
            .cloned()
            .collect();
        let mut folded = self.fold(workspace, &files, &staged, &touches, &key_batches)?;
        if snapshot.is_some() {
            folded.counts = Counts {
                late: folded.counts.late,
                ..Counts::default()
            };
        }
        Ok(merged.join(folded))
    }
}
