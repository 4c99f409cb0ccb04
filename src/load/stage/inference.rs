//! Settles the input's column types while staging it.
//!
//! Types must come from all of the input, but reading it twice would double a first load's time.
//! So a pass stages under the types that a sample suggests while it watches every value, and is
//! repeated only if an assumption failed.

use super::columns;
use super::convert::Stage;
use super::opener::OpenSorted;
use super::runs::RunSort;
use super::scan::InputScan;
use super::task::{PieceReport, PieceTask};
use crate::error::{Error, Result};
use crate::input::recipe::ColumnProfiles;
use crate::load::plan::{Node, Pipeline, Plan};
use crate::model::layout::Layout;
use crate::model::settings::Settings;
use crate::model::types::Column;
use crate::store::workspace::Workspace;

/// A pass can overturn the order of the rows, the types in which expressions read columns, or the
/// types in which columns are stored. Each type is overturned at most twice: for the one that the
/// values suggest, and for text.
const MOST_PASSES: usize = 6;

/// What the next pass assumes.
pub(super) struct Assumptions<'a> {
    /// The table's settings before this load.
    pub base: &'a Settings,
    pub scan: &'a InputScan,
    pub stage: Stage,
    /// Whether the rows are sorted and each opens a version, so that they can go into data files.
    pub streams: bool,
    pub stored: ColumnProfiles,
}

impl Assumptions<'_> {
    /// Stages the whole input. `sieve` is the plan that built the tasks' sieve.
    pub(super) fn stage(
        &mut self,
        workspace: &Workspace,
        tasks: &[PieceTask],
        sieve: Option<Plan>,
    ) -> Result<(PieceReport, Plan)> {
        if self.stage.is_guessing() || self.streams {
            self.stage.is_sample = true;
            self.settle(|assumed| {
                // Part files are often sorted within but not between, which two pieces show.
                let sampled = tasks.iter().take(1 + usize::from(assumed.streams));
                let plan = assumed.plan(workspace, sampled.cloned().collect());
                Ok((plan.run_here()?, ()))
            })?;
            self.stage.is_sample = false;
        }
        let (mut report, plan) = self.settle(|assumed| {
            let plan = assumed.plan(workspace, tasks.to_vec());
            plan.after(sieve.clone()).run()
        })?;
        report.refusal.take().map_or(Ok((report, plan)), Err)
    }

    fn plan(&self, workspace: &Workspace, tasks: Vec<PieceTask>) -> Node<PieceTask> {
        let layout = self.stage.layout.clone();
        let staged = Pipeline::new(workspace, tasks)
            .node(self.scan.clone(), [])
            .then(self.stage.clone());
        if self.streams {
            staged.then(OpenSorted {
                layout,
                start: self.stage.timing.at,
                writes: !self.stage.is_sample,
                is_unfiltered: self.stage.recipe.filter.is_none()
                    && self.stage.recipe.deleted_when.is_none(),
            })
        } else if self.stage.is_sample {
            staged
        } else {
            staged.then(RunSort {
                layout,
                is_dated: self.stage.timing.date_column.is_some(),
                is_slim: self.stage.keys_only,
            })
        }
    }

    /// Repeats a pass until it ends with the assumptions that it began with.
    fn settle<P>(
        &mut self,
        pass: impl Fn(&Self) -> Result<(Vec<PieceReport>, P)>,
    ) -> Result<(PieceReport, P)> {
        for _ in 0..MOST_PASSES {
            let (reports, plan) = pass(self)?;
            let known = PieceReport {
                read: self.stage.read.clone(),
                stored: self.stored.clone(),
                ..PieceReport::default()
            };
            let report = reports.into_iter().fold(known, PieceReport::join);
            if self.revise(&report)? {
                return Ok((report, plan));
            }
        }
        Err(Error::bug("the input's column types do not settle"))
    }

    /// Takes in what a pass saw, and says whether its assumptions held.
    fn revise(&mut self, seen: &PieceReport) -> Result<bool> {
        let assumed = self.stage.layout.settings.clone();
        let reads_hold = seen.read.0.iter().all(|(name, _)| {
            seen.read.read_type(name, &assumed) == self.stage.read.read_type(name, &assumed)
        });
        self.stage.read = seen.read.clone();
        if !reads_hold {
            // What expressions made of wrongly typed columns says nothing.
            self.stored = ColumnProfiles::default();
            return Ok(false);
        }
        self.stored = seen.stored.clone();
        if self.stage.is_open {
            let settings = columns::settled(self.base, &seen.stored)?;
            if settings != assumed {
                self.assume(&settings)?;
                return Ok(false);
            }
        }
        if self.streams && !seen.opened.is_sorted(&self.stage.layout)? {
            self.streams = false;
            return Ok(false);
        }
        Ok(true)
    }

    fn assume(&mut self, settings: &Settings) -> Result<()> {
        let is_turning = |column: &&Column| {
            let old = self.base.column(&column.name);
            column.former.is_some() && old.is_some_and(|old| old.former.is_none())
        };
        let turning = settings.columns.iter().filter(is_turning);
        self.stage.turning_to_text = turning.map(|column| column.name.clone()).collect();
        self.stage.layout = Layout::new(settings)?;
        Ok(())
    }
}
