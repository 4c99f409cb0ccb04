//! Operators as DataFusion plans, and how their partitions are run, here or on a cluster.

use std::fmt;
use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::figures::{Figure, Figures};
use super::operator::{Fused, Operator, Partition, Task};
use crate::error::{Error, Result};
use crate::exec::remote::Remote;
use crate::store::workspace::Workspace;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// The partitions of one pipeline. Each runs once.
pub(crate) struct Pipeline<T: Task> {
    workspace: Workspace,
    tasks: Mutex<Vec<Option<T>>>,
    reports: Mutex<Vec<Option<T::Report>>>,
}

/// An operator as a DataFusion plan.
pub(crate) struct Node<T: Task> {
    pipeline: Arc<Pipeline<T>>,
    fused: Arc<Fused<T>>,
    /// Its inputs, and then the finished pipelines whose exchange it reads.
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

/// A pipeline's operators on their way to an executor.
#[derive(Serialize, Deserialize)]
pub(crate) struct Blueprint {
    pub name: String,
    pub operator: String,
    pub inputs: Vec<Blueprint>,
}

/// What an executor sends back: a partition's report, and the figures of each operator.
type Answer<T> = (<T as Task>::Report, Vec<Vec<(Figure, u64)>>);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Task> Pipeline<T> {
    pub(crate) fn new(workspace: &Workspace, tasks: Vec<T>) -> Arc<Self> {
        Arc::new(Self {
            workspace: workspace.clone(),
            reports: Mutex::new(tasks.iter().map(|_| None).collect()),
            tasks: Mutex::new(tasks.into_iter().map(Some).collect()),
        })
    }

    pub(crate) fn node(
        self: &Arc<Self>,
        operator: impl Operator<Task = T>,
        inputs: impl IntoIterator<Item = Node<T>>,
    ) -> Node<T> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(operator.schema()),
            Partitioning::UnknownPartitioning(self.len()),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        let (inputs, children) = inputs
            .into_iter()
            .map(|input| (input.fused.clone(), Arc::new(input) as Plan))
            .unzip();
        let fused = Fused {
            operator: Box::new(operator),
            inputs,
            figures: Figures::default(),
        };
        Node {
            pipeline: self.clone(),
            fused: fused.into(),
            children,
            properties: properties.into(),
        }
    }

    fn len(&self) -> usize {
        locked(&self.tasks).len()
    }
}

impl<T: Task> Node<T> {
    /// Puts an operator on top of this one.
    pub(crate) fn then(self, operator: impl Operator<Task = T>) -> Self {
        self.pipeline.clone().node(operator, [self])
    }

    /// Records the pipelines whose exchange this operator reads.
    pub(crate) fn after(mut self, pipelines: impl IntoIterator<Item = Plan>) -> Self {
        self.children.extend(pipelines);
        self
    }

    /// Counts what was settled while planning, such as the files that were pruned.
    pub(crate) fn with_figure(self, figure: Figure, amount: usize) -> Self {
        self.fused.figures.add(figure, amount as u64);
        self
    }

    /// Runs every partition, on the cluster if there is one. Returns their reports in order.
    pub(crate) fn run(self) -> Result<(Vec<T::Report>, Plan)> {
        let node = Arc::new(self);
        let context = &node.pipeline.workspace.context;
        let partitions = node.pipeline.len();
        let _span = tracing::info_span!("pipeline", step = T::STEP, partitions).entered();
        let reports = match &context.remote {
            _ if context.only_plans() || partitions == 0 => Vec::new(),
            Some(remote) => node.run_remotely(remote.as_ref())?,
            None => node.run_here()?,
        };
        Ok((reports, node))
    }

    /// The error is that of the earliest partition that failed. None still runs when this returns.
    pub(crate) fn run_here(&self) -> Result<Vec<T::Report>> {
        let context = &self.pipeline.workspace.context;
        let total = self.pipeline.len();
        let has_failed = &AtomicBool::new(false);
        let run = |partition| async move {
            let drained = async {
                let batches = self.execute(partition, context.task_context())?;
                batches.try_for_each(|_| ready(Ok(()))).await
            };
            let error = drained.await.err();
            has_failed.fetch_or(error.is_some(), Ordering::Relaxed);
            error.map(|error| (partition, error))
        };
        context.report_progress(T::STEP, 0, total);
        let errors = stream::iter(0..total)
            .take_while(|_| ready(!has_failed.load(Ordering::Relaxed)))
            .map(run)
            .buffer_unordered(context.tuning.threads)
            .enumerate()
            .filter_map(|(before, error)| {
                context.report_progress(T::STEP, before + 1, total);
                ready(error)
            });
        let errors: Vec<_> = context.wait(errors.collect());
        if let Some((_, error)) = errors.into_iter().min_by_key(|(partition, _)| *partition) {
            return Err(error.into());
        }
        let reports = std::mem::take(&mut *locked(&self.pipeline.reports));
        let reports: Option<_> = reports.into_iter().collect();
        reports.ok_or_else(|| Error::bug("a partition left no report"))
    }

    fn run_remotely(&self, remote: &dyn Remote) -> Result<Vec<T::Report>> {
        let workspace = &self.pipeline.workspace;
        let order = serde_json::to_string(&(workspace.sent()?, blueprint(&self.fused)?))?;
        let tasks: Result<_, _> = locked(&self.pipeline.tasks)
            .iter_mut()
            .map(|task| serde_json::to_string(&task.take()))
            .collect();
        let answers = remote.run(T::STEP, order, tasks?);
        let mut reports = Vec::new();
        for answer in workspace.context.wait_unless_cancelled(answers)?? {
            let (report, figures) = serde_json::from_str::<Result<Answer<T>>>(&answer)??;
            for (own, theirs) in all_figures(&self.fused).into_iter().zip(figures) {
                for (figure, amount) in theirs {
                    own.add(figure, amount);
                }
            }
            reports.push(report);
        }
        Ok(reports)
    }

    /// Runs an executor's one partition. Its failure is part of the answer, so that a refusal
    /// reaches the client as one, and is not retried.
    #[cfg(feature = "cluster")]
    pub(crate) fn answer(&self) -> Result<String> {
        let answer = self.run_here().and_then(|mut reports| {
            self.pipeline.workspace.storage.flush()?;
            let figures = all_figures(&self.fused).into_iter().map(Figures::all);
            Ok::<Answer<T>, _>((reports.remove(0), figures.collect()))
        });
        Ok(serde_json::to_string(&answer)?)
    }
}

fn blueprint<T: Task>(node: &Fused<T>) -> Result<Blueprint> {
    let inputs = node.inputs.iter().map(|input| blueprint(input));
    Ok(Blueprint {
        name: node.operator.name().into(),
        operator: node.operator.to_json()?,
        inputs: inputs.collect::<Result<_>>()?,
    })
}

fn all_figures<T: Task>(node: &Fused<T>) -> Vec<&Figures> {
    let below = node.inputs.iter().flat_map(|input| all_figures(input));
    std::iter::once(&node.figures).chain(below).collect()
}

impl<T: Task> fmt::Debug for Node<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<T: Task> DisplayAs for Node<T> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fused.operator.details().as_str() {
            "" => f.write_str(self.name()),
            details => write!(f, "{}: {details}", self.name()),
        }
    }
}

impl<T: Task> ExecutionPlan for Node<T> {
    fn name(&self) -> &str {
        self.fused.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> PlanResult<Plan> {
        not_impl_err!("{} is fused with its inputs", self.name())
    }

    fn execute(&self, index: usize, _: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let pipeline = self.pipeline.clone();
        let root = self.fused.clone();
        let task = locked(&pipeline.tasks)[index].take();
        let task = task.ok_or_else(|| Error::bug("a partition ran twice"))?;
        let span = tracing::debug_span!("partition", index);
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let sender = stream.tx();
        // The kernels block, on the disk and on the processor.
        stream.spawn_blocking(move || {
            let _span = span.entered();
            let report = Partition::run(&pipeline.workspace, task, &root, &mut |batch| {
                let sent = sender.blocking_send(Ok(batch));
                sent.map_err(|_| Error::cancelled())
            })?;
            locked(&pipeline.reports)[index] = Some(report);
            Ok(())
        });
        Ok(stream.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.fused.figures.metrics())
    }
}
