//! Plans the merge of a load's facts with the table, a partition for each range of keys.
//!
//! Loads, `undo` and `rollback` differ only in where the facts come from:
//!
//! ```text
//! RepartitionEdits
//!   Fold
//!     ZipperJoin
//!       Deduplicate, RangeSort     the changes of an increment
//!       SnapshotJoin               or what differs in a snapshot
//!       WithdrawnScan              and whatever withdrawn loads said
//!       VersionScan
//! ```

pub(crate) mod batches;
pub(crate) mod deduplicate;
pub(crate) mod fold;
pub(crate) mod join;
mod log_order;
pub(crate) mod open;
pub(crate) mod output;
mod partitioning;
mod past;
pub(crate) mod range_sort;
pub(crate) mod repartition;
mod skew;
pub(crate) mod skip_erased;
pub(crate) mod snapshot_join;
mod staged;
pub(crate) mod task;
mod updates;
mod values;
pub(crate) mod version_scan;
pub(crate) mod withdrawn_scan;

use std::collections::HashSet;
use std::sync::Arc;

use self::deduplicate::Deduplicate;
use self::fold::Fold;
use self::join::ZipperJoin;
use self::open::OpenVersions;
pub(crate) use self::partitioning::{Reach, cut_into_ranges, in_scope};
use self::range_sort::RangeSort;
use self::repartition::RepartitionEdits;
use self::skip_erased::SkipErased;
use self::snapshot_join::SnapshotJoin;
use self::task::{Merged, NewLoad, RangeTask};
use self::version_scan::{VersionScan, Wanted};
use self::withdrawn_scan::WithdrawnScan;
use super::plan::{Figure, Node, Pipeline, Plan};
use super::splice;
use super::stage::StagedInput;
use super::stage::task::SortedRun;
use crate::error::Result;
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::Window;
use crate::model::layout::Layout;
use crate::model::ledger::{Kind, Ledger, Visibility};
use crate::model::log_order::LoggedTicks;
use crate::store::commit::state::State;
use crate::store::file::entry::FileEntry;
use crate::store::workspace::{Placement, Workspace};

/// How far a merge goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Only the digest of the load's rows.
    Digest,
    /// How a snapshot differs from the table.
    Compare,
    /// What would change.
    Count,
    Write,
}

/// Takes a table from the loads in force in one ledger to those in another.
pub(crate) struct Merge<'a> {
    workspace: &'a Workspace,
    layout: Layout,
    new: Option<(NewLoad, &'a StagedInput)>,
    before: Visibility,
    after: Visibility,
    /// The last tick that the table knew anything of.
    horizon: Tick,
    /// The ticks of which facts are withdrawn, if any are.
    withdrawn: Option<(Tick, Tick)>,
    /// `None` unless the table has, or had until now, a load with log positions.
    logged: Option<LoggedTicks>,
    erased: Option<(String, u32)>,
    goal: Goal,
}

impl<'a> Merge<'a> {
    /// `state` has the ledger as it will be, and `before` is the one that its files reflect.
    pub(crate) fn new(
        workspace: &'a Workspace,
        state: &State,
        before: &Ledger,
        new: Option<(NewLoad, &'a StagedInput)>,
        goal: Goal,
    ) -> Result<Self> {
        let lost = before.loads.iter().zip(state.ledger.loads.iter());
        let lost = lost.filter(|(old, now)| old.last_tick() != now.last_tick());
        let lost = lost.filter_map(|(old, now)| {
            let first = now.last_tick().map_or(old.span.0, |kept| kept + 1);
            Some((first, old.last_tick()?))
        });
        let settings = new.map_or(&state.settings, |(_, staged)| &staged.settings);
        Ok(Self {
            workspace,
            layout: Layout::new(settings)?,
            new,
            before: before.visibility(),
            after: state.ledger.visibility(),
            horizon: before.horizon().unwrap_or(Tick::MIN),
            withdrawn: lost.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            logged: before
                .logged_ticks(&state.ledger)
                .filter(|_| before.in_force().any(|load| load.log_origin.is_some())),
            erased: state.erased.clone(),
            goal,
        })
    }

    /// Runs the merge. What it returns is still to be spliced into `files`, but for those
    /// that a range has spliced by itself, and for earlier rounds of a key with very many changes.
    pub(crate) fn run(
        mut self,
        files: &mut Vec<FileEntry>,
        runs: Vec<SortedRun>,
    ) -> Result<(Merged, Plan)> {
        let relevant = self.relevant(files, &runs)?;
        let mut pruned = files.len() - relevant.len();
        let reach = self.reach();
        let mut tasks = cut_into_ranges(self.workspace, &self.layout, runs, &relevant, reach)?;
        let mut below = self.new.map(|(_, staged)| staged.plan.clone());
        let mut total = Merged::default();
        loop {
            let may_resume = |task: &RangeTask| task.may_be_skewed().then(|| task.clone());
            let skewed: Vec<_> = tasks.iter().map(may_resume).collect();
            let is_blank = files.is_empty();
            let (reports, plan) = self.plan(tasks, is_blank, pruned, below).run()?;
            let resumed = |(task, report): (Option<RangeTask>, &Merged)| {
                let resumes_at = report.stopped_at?;
                Some(RangeTask {
                    resumes_at,
                    ..task?
                })
            };
            tasks = skewed
                .into_iter()
                .zip(&reports)
                .filter_map(resumed)
                .collect();
            total = reports.into_iter().fold(total, Merged::join);
            let (old, new): (HashSet<_>, Vec<_>) = total.spliced.drain(..).unzip();
            files.retain(|file| !old.contains(&file.name));
            files.extend(new.into_iter().flatten());
            if tasks.is_empty() {
                return Ok((total, plan));
            }
            let edits = std::mem::take(&mut total.edits);
            let written = std::mem::take(&mut total.written);
            below = Some(splice::run(
                self.workspace,
                &self.layout,
                files,
                edits,
                written,
                Some(plan),
            )?);

            if self.withdrawn.take().is_some() {
                self.horizon = OPEN;
            }
            for task in &mut tasks {
                task.files = self.relevant(files, &task.runs)?;
            }
            pruned = 0;
        }
    }

    fn reach(&self) -> Reach {
        match self.new {
            _ if self.withdrawn.is_some() => Reach::EveryRow,
            Some((new, _)) if new.kind == Kind::Snapshot => Reach::EveryKey,
            Some((_, staged)) if staged.extent.partial => Reach::OwnRows,
            _ => Reach::OwnKeys,
        }
    }

    /// The files that can hold anything of the merge's ticks and keys.
    fn relevant(&self, files: &[FileEntry], runs: &[SortedRun]) -> Result<Vec<FileEntry>> {
        let spans = || {
            self.new
                .iter()
                .map(|(new, _)| new.span)
                .chain(self.withdrawn)
        };
        let last = spans().map(|span| span.1).max().unwrap_or(OPEN);
        let window = Window {
            from: spans().map(|span| span.0).min().unwrap_or(OPEN),
            until: self.after.next_full_snapshot_after(last),
        };
        let widen = |window: Window| window.widened(self.layout.clock(), self.logged);
        let window = widen(widen(window));
        let files = files.iter().filter(|file| past::can_matter(file, window));
        let files: Vec<_> = files.cloned().collect();
        let scope = self
            .new
            .and_then(|(_, staged)| staged.extent.scope.as_ref());
        match self.reach() {
            Reach::EveryKey if scope.is_some() => {
                let covered = in_scope(&self.layout, &files, scope)?.into_iter();
                let mut names: HashSet<_> = covered.map(|file| file.name.clone()).collect();
                let own = partitioning::overlapping(&self.layout, files.clone(), runs)?;
                names.extend(own.into_iter().map(|file| file.name));
                Ok(files
                    .into_iter()
                    .filter(|file| names.contains(&file.name))
                    .collect())
            }
            Reach::OwnKeys | Reach::OwnRows if !self.workspace.context.only_plans() => {
                partitioning::overlapping(&self.layout, files, runs)
            }
            _ => Ok(files),
        }
    }

    fn plan(
        &self,
        tasks: Vec<RangeTask>,
        is_blank: bool,
        pruned: usize,
        below: Option<Plan>,
    ) -> Node<RangeTask> {
        let layout = || self.layout.clone();
        // Later rounds need the files of earlier ones, which in a dry run are temporary.
        let writes = self.goal == Goal::Write || tasks.iter().any(RangeTask::may_be_skewed);
        let ranges = tasks.len();
        let pipeline = Pipeline::new(self.workspace, tasks);
        let versions = |wanted| {
            let scan = pipeline.node(
                VersionScan {
                    layout: layout(),
                    wanted,
                },
                [],
            );
            scan.with_figure(Figure::FilesPruned, pruned)
        };
        let fold = |joined: Node<RangeTask>| {
            let fold = Fold {
                layout: layout(),
                new: self.new.map(|(new, _)| new),
                before: self.before.clone(),
                after: self.after.clone(),
                horizon: self.withdrawn.map_or(self.horizon, |_| OPEN),
                logged: self.logged,
                writes,
            };
            let is_published = self.workspace.placement == Placement::Published;
            joined.then(fold).then(RepartitionEdits {
                layout: layout(),
                splices_own_files: self.goal == Goal::Write && is_published && ranges > 1,
            })
        };

        let mut facts = Vec::new();
        if let Some((new, staged)) = self.new {
            let mut rows = self.distinct_rows(&pipeline, new.kind, staged, ranges, below);
            if self.goal == Goal::Digest {
                return rows;
            }
            if let Some(file) = self.erased.clone() {
                let kind = new.kind;
                rows = rows.then(SkipErased {
                    layout: layout(),
                    kind,
                    file,
                });
            }
            if new.kind == Kind::Snapshot {
                let at = new.at;
                let keys_only = staged.extent.keys_only;
                if is_blank
                    && !keys_only
                    && self.goal != Goal::Compare
                    && self.after.snapshots(at, OPEN).len() == 1
                {
                    return rows.then(OpenVersions {
                        layout: layout(),
                        start: at,
                        writes,
                    });
                }
                let join = SnapshotJoin {
                    layout: layout(),
                    at,
                    keys_only,
                    refreshes: self.goal != Goal::Compare,
                };
                let valid = versions(Wanted::ValidAt(at, staged.extent.clone()));
                rows = pipeline.node(join, [rows, valid]);
                if self.goal == Goal::Compare {
                    return rows;
                }
                // The open versions, which this join has found, are all that matters of the past.
                if at > self.horizon && self.withdrawn.is_none() {
                    return fold(rows);
                }
            }
            facts.push(rows);
        }
        if self.withdrawn.is_some() {
            let scan = WithdrawnScan::new(layout(), self.before.clone(), self.after.clone());
            facts.push(pipeline.node(scan, []));
        }
        facts.push(versions(Wanted::OfJoinKeys));
        let join = ZipperJoin {
            layout: layout(),
            logged: self.logged,
        };
        fold(pipeline.node(join, facts))
    }

    /// The load's rows in key order, one for each key and tick.
    fn distinct_rows(
        &self,
        pipeline: &Arc<Pipeline<RangeTask>>,
        kind: Kind,
        staged: &StagedInput,
        ranges: usize,
        below: Option<Plan>,
    ) -> Node<RangeTask> {
        let deduplicate = Deduplicate {
            layout: self.layout.clone(),
            kind,
            inputs: staged.inputs.clone(),
            is_ordered: staged.is_ordered,
        };
        let sort = RangeSort {
            layout: self.layout.clone(),
            kind,
            ranges,
            thinning: (kind == Kind::Apply).then(|| deduplicate.clone()),
        };
        pipeline.node(sort, []).after(below).then(deduplicate)
    }
}
