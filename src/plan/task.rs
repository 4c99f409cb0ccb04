//! One partition of one operator while it runs.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use super::Plan;
use super::figures::{Figure, Figures};
use super::findings::{Finding, Findings};
use crate::error::{Error, Result};
use crate::exec::rows;
use crate::store::file::entry::FileEntry;
use crate::store::shuffle::Spilled;
use crate::store::workspace::Workspace;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Gives a batch, and waits while the operator above has enough.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// The distinct sorted keys for which a join wants rows. A scan may leave out all others.
pub(super) struct WantedKeys(pub RecordBatch);

#[derive(Clone)]
pub(crate) struct Task {
    pub partition: usize,
    /// What the operator holds of its `TaskContext`'s pool.
    pub memory: Arc<MemoryReservation>,
    /// For a scan, what its join has asked for.
    pub wanted_keys: Option<RecordBatch>,
    context: Arc<TaskContext>,
    inputs: Arc<[Plan]>,
    workspace: Option<Arc<Workspace>>,
    figures: Figures,
    /// Since when the operator has been working, as opposed to waiting for its inputs.
    busy_since: Arc<Mutex<Option<Instant>>>,
}

/// The batches that are known once `work` has been done, as when it must see all of an input.
pub(crate) fn later<I>(work: impl Future<Output = Result<I>> + Send + 'static) -> Batches
where
    I: IntoIterator<Item = Result<RecordBatch>, IntoIter: Send + 'static> + 'static,
{
    stream::once(work)
        .map_ok(stream::iter)
        .try_flatten()
        .boxed()
}

impl Task {
    pub(super) fn new(
        name: &str,
        partition: usize,
        context: Arc<TaskContext>,
        inputs: &[Plan],
        figures: &Figures,
    ) -> Self {
        let consumer = MemoryConsumer::new(format!("{name}[{partition}]"));
        Self {
            partition,
            memory: consumer.register(context.memory_pool()).into(),
            wanted_keys: None,
            workspace: context.session_config().get_extension(),
            context,
            inputs: inputs.into(),
            figures: figures.clone(),
            busy_since: Arc::default(),
        }
    }

    /// The table's files. It is an extension of the session, as an object store is of the runtime.
    pub(crate) fn workspace(&self) -> Result<&Workspace> {
        let workspace = self.workspace.as_deref();
        workspace.ok_or_else(|| Error::bug("a plan reads files, and its session has no table"))
    }

    pub(crate) fn inputs(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn input(&self, nth: usize) -> Result<Batches> {
        self.open(self.inputs[nth].as_ref())
    }

    /// An input that may leave out the rows of any key but these, which are distinct and sorted.
    pub(crate) fn input_for(&self, nth: usize, keys: RecordBatch) -> Result<Batches> {
        let input = &self.inputs[nth];
        let pruned = input.with_new_state(Arc::new(WantedKeys(keys)));
        self.open(pruned.as_ref().unwrap_or(input).as_ref())
    }

    fn open(&self, input: &dyn ExecutionPlan) -> Result<Batches> {
        let mut batches = input.execute(self.partition, self.context.clone())?;
        let task = self.clone();
        let batches = stream::poll_fn(move |waker| {
            task.set_busy(false);
            let next = batches.poll_next_unpin(waker);
            task.set_busy(next.is_ready());
            next
        });
        Ok(batches.err_into().boxed())
    }

    /// Asks the pool for the room that a batch takes.
    pub(crate) fn hold(&self, batch: &RecordBatch) -> Result<()> {
        Ok(self.memory.try_grow(rows::size(batch) as usize)?)
    }

    /// Reads an input to its end, and holds its batches.
    pub(crate) async fn collect(&self, nth: usize) -> Result<Vec<RecordBatch>> {
        let (mut input, mut batches) = (self.input(nth)?, Vec::new());
        while let Some(batch) = input.try_next().await? {
            self.hold(&batch)?;
            batches.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok(batches)
    }

    /// Does work that waits for files, on a thread that may block, once a batch is asked for.
    pub(crate) fn blocking(
        &self,
        work: impl FnOnce(&Self, Emit<'_>) -> Result<()> + Send + 'static,
    ) -> Batches {
        let task = Self {
            busy_since: Arc::default(),
            ..self.clone()
        };
        let start = async move {
            let mut batches = RecordBatchReceiverStreamBuilder::new(Schema::empty().into(), 2);
            let sender = batches.tx();
            batches.spawn_blocking(move || {
                task.set_busy(true);
                let done = work(&task, &mut |batch| {
                    task.set_busy(false);
                    let sent = sender.blocking_send(Ok(batch));
                    task.set_busy(true);
                    sent.map_err(|_| Error::cancelled())
                });
                task.set_busy(false);
                Ok(done?)
            });
            batches.build()
        };
        stream::once(start).flatten().err_into().boxed()
    }

    /// Batches as [`Self::blocking`] work takes them.
    pub(crate) fn wait_for(mut batches: Batches) -> impl Iterator<Item = Result<RecordBatch>> {
        let runtime = Handle::current();
        std::iter::from_fn(move || runtime.block_on(batches.next()))
    }

    /// An operator's batches as DataFusion takes them: counted, timed, and ended by cancellation.
    pub(super) fn measured(
        self,
        schema: SchemaRef,
        mut batches: Batches,
    ) -> SendableRecordBatchStream {
        let batches = stream::poll_fn(move |waker| {
            self.set_busy(true);
            let next = batches.poll_next_unpin(waker);
            self.set_busy(false);
            next.map(|next| Some(next?.and_then(|batch| self.pass_on(batch))))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.err_into()))
    }

    fn pass_on(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.count(Figure::OutputRows, batch.num_rows() as u64);
        self.count(Figure::OutputBytes, rows::size(&batch));
        if let Some(workspace) = &self.workspace {
            workspace.context.check_cancelled()?;
        }
        Ok(batch)
    }

    fn set_busy(&self, is_busy: bool) {
        let now = Instant::now();
        let mut since = self
            .busy_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(since) = std::mem::replace(&mut *since, is_busy.then_some(now)) {
            self.figures.time.add_duration(now - since);
        }
    }

    /// It is dropped if whoever runs the plan has not asked for findings.
    pub(crate) fn report(&self, finding: impl Finding) {
        if let Some(findings) = self.context.session_config().get_extension::<Findings>() {
            findings.push(self.partition, finding);
        }
    }

    pub(crate) fn count(&self, figure: Figure, amount: u64) {
        self.figures.add(figure, amount);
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
