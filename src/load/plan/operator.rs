//! What an operator is, and what it is given while it runs.

use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::figures::{Figure, Figures};
use crate::error::Result;
use crate::exec::rows;
use crate::store::file::entry::FileEntry;
use crate::store::shuffle::Spilled;
use crate::store::workspace::Workspace;

/// Hands a batch to the operator above.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// What one partition of a pipeline is to do. It is plain data, so that it can go to an executor.
pub(crate) trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// Names the pipeline, for progress and for an executor.
    const STEP: &'static str;
    /// What the partition's operators share while it runs.
    type Shared: Default;
    /// What they tell the planner.
    type Report: Default + Serialize + DeserializeOwned + Send;
}

pub(crate) trait Operator: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Task: Task;

    /// What follows the name when the plan is shown.
    fn details(&self) -> String {
        String::new()
    }

    /// The columns of its batches. An operator that only writes has none.
    fn schema(&self) -> SchemaRef {
        Schema::empty().into()
    }

    /// A cluster may run a partition twice, so this writes files only under fresh names.
    fn run(&self, call: &Call<'_, Self::Task>, emit: Emit<'_>) -> Result<()>;
}

/// An [`Operator`] of any type.
pub(super) trait AnyOperator<T: Task>: Send + Sync {
    fn name(&self) -> &'static str;
    fn details(&self) -> String;
    fn to_json(&self) -> Result<String>;
    fn run(&self, call: &Call<'_, T>, emit: Emit<'_>) -> Result<()>;
}

impl<O: Operator> AnyOperator<O::Task> for O {
    fn name(&self) -> &'static str {
        O::NAME
    }

    fn details(&self) -> String {
        Operator::details(self)
    }

    fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    fn run(&self, call: &Call<'_, O::Task>, emit: Emit<'_>) -> Result<()> {
        Operator::run(self, call, emit)
    }
}

/// An operator, and those of its pipeline that feed it.
pub(super) struct Fused<T: Task> {
    pub operator: Box<dyn AnyOperator<T>>,
    pub inputs: Vec<Arc<Self>>,
    pub figures: Figures,
}

/// A partition while it runs.
pub(super) struct Partition<'a, T: Task> {
    workspace: &'a Workspace,
    task: T,
    shared: RefCell<T::Shared>,
    report: RefCell<T::Report>,
    /// When the thread last passed from one operator to another.
    lap: Cell<Instant>,
}

impl<'a, T: Task> Partition<'a, T> {
    pub(super) fn run(
        workspace: &'a Workspace,
        task: T,
        root: &Fused<T>,
        emit: Emit<'_>,
    ) -> Result<T::Report> {
        let partition = Self {
            workspace,
            task,
            shared: RefCell::default(),
            report: RefCell::default(),
            lap: Instant::now().into(),
        };
        partition.drive(root, emit)?;
        Ok(partition.report.into_inner())
    }

    fn drive(&self, node: &Fused<T>, emit: Emit<'_>) -> Result<()> {
        let context = &self.workspace.context;
        context.check_cancelled()?;
        let call = Call {
            workspace: self.workspace,
            task: &self.task,
            partition: self,
            node,
            memory: context.reservation(node.operator.name()),
        };
        node.operator.run(&call, &mut |batch| {
            call.count(Figure::OutputRows, batch.num_rows() as u64);
            call.count(Figure::OutputBytes, rows::size(&batch));
            self.charge(node);
            context.check_cancelled()?;
            emit(batch)
        })?;
        self.charge(node);
        Ok(())
    }

    /// Counts the time since the last lap as `node`'s own.
    fn charge(&self, node: &Fused<T>) {
        let now = Instant::now();
        let time = now - self.lap.replace(now);
        node.figures
            .add(Figure::Nanoseconds, time.as_nanos() as u64);
    }
}

/// One operator's view of one partition.
pub(crate) struct Call<'a, T: Task> {
    pub workspace: &'a Workspace,
    pub task: &'a T,
    /// What the operator holds. It goes back to the pool when the operator ends.
    pub memory: MemoryReservation,
    partition: &'a Partition<'a, T>,
    node: &'a Fused<T>,
}

impl<T: Task> Call<'_, T> {
    pub(crate) fn inputs(&self) -> usize {
        self.node.inputs.len()
    }

    /// Runs the `nth` input, and calls `take` with each of its batches.
    pub(crate) fn for_each(
        &self,
        nth: usize,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.partition.charge(self.node);
        self.partition.drive(&self.node.inputs[nth], &mut |batch| {
            take(batch)?;
            self.partition.charge(self.node);
            Ok(())
        })
    }

    /// Runs the `nth` input to its end, and holds its batches.
    pub(crate) fn collect(&self, nth: usize) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.for_each(nth, |batch| {
            self.memory.grow(rows::size(&batch) as usize);
            batches.push(batch);
            Ok(())
        })?;
        Ok(batches)
    }

    /// Let go of it before passing a batch on or asking for one.
    pub(crate) fn shared(&self) -> RefMut<'_, T::Shared> {
        self.partition.shared.borrow_mut()
    }

    /// Let go of it before passing a batch on or asking for one.
    pub(crate) fn report(&self) -> RefMut<'_, T::Report> {
        self.partition.report.borrow_mut()
    }

    pub(crate) fn count(&self, figure: Figure, amount: u64) {
        self.node.figures.add(figure, amount);
    }

    pub(crate) fn count_spilled(&self, spilled: Spilled) {
        self.count(Figure::Spills, spilled.blocks);
        self.count(Figure::SpilledBytes, spilled.bytes);
    }

    pub(crate) fn count_written(&self, files: &[FileEntry]) {
        let bytes = files.iter().map(|file| file.bytes).sum();
        self.count(Figure::FilesWritten, files.len() as u64);
        self.count(Figure::BytesWritten, bytes);
    }
}
