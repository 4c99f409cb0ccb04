//! The operator that runs a job's tasks: a partition a task, a row a result.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::load::Evolve;
use crate::load::import::Import;
use crate::load::merge::Merge;
use crate::load::splice::Rewrite;
use crate::load::stage::convert::Stage;
use crate::revise::compact::Compact;
use crate::storage::Storage;
use crate::store::workspace::{Job, Order, Workspace};

/// Its input and its output both have a task's number and some JSON. Ballista knows how to deal out
/// the partitions of a scan, but not those of a leaf that is new to it.
#[derive(Debug)]
pub(super) struct TasksExec {
    pub order: Arc<Order>,
    pub input: Arc<dyn ExecutionPlan>,
}

impl TasksExec {
    pub(super) fn over(order: Order, tasks: &[String]) -> Result<Self> {
        let partition = |(number, task): (u64, &String)| {
            let columns: [(_, ArrayRef); 2] = [
                ("task", Arc::new(UInt64Array::from(vec![number]))),
                ("json", Arc::new(StringArray::from(vec![task.as_str()]))),
            ];
            RecordBatch::try_from_iter(columns).map(|batch| vec![batch])
        };
        let partitions = (0..)
            .zip(tasks)
            .map(partition)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            order: order.into(),
            input: MemorySourceConfig::try_new_exec(&partitions, partitions[0][0].schema(), None)?,
        })
    }
}

/// A task's own failure is a result, so that a refusal reaches the client as one and is not retried.
fn perform(order: &Order, task: &str, runtime: Handle) -> Result<String> {
    fn run<J: Job>(workspace: &Workspace, job: &str, task: &str) -> Result<String> {
        let output = serde_json::from_str::<J>(job)?.run(workspace, serde_json::from_str(task)?);
        Ok(serde_json::to_string(&output.and_then(|output| {
            workspace.storage.flush().map(|()| output)
        }))?)
    }
    let run = match order.name.as_str() {
        Stage::NAME => run::<Stage>,
        Merge::NAME => run::<Merge>,
        Import::NAME => run::<Import>,
        Evolve::NAME => run::<Evolve>,
        Rewrite::NAME => run::<Rewrite>,
        Compact::NAME => run::<Compact>,
        _ => {
            return Err(Error::bug(
                "an executor does not know a step; is it another version?",
            ));
        }
    };
    run(
        &Workspace::on_executor(Storage::new(&order.table.as_str().into(), runtime)?, order),
        &order.job,
        task,
    )
}

impl DisplayAs for TasksExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TasksExec: {}", self.order.name)
    }
}

impl ExecutionPlan for TasksExec {
    fn name(&self) -> &str {
        "TasksExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            order: self.order.clone(),
            input: children.swap_remove(0),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let order = self.order.clone();
        let results = self
            .input
            .execute(partition, context)?
            .and_then(move |tasks| {
                let (order, runtime) = (order.clone(), Handle::current());
                let work = move || {
                    let results = tasks
                        .column(1)
                        .as_string::<i32>()
                        .iter()
                        .flatten()
                        .map(|task| perform(&order, task, runtime.clone()));
                    let results = StringArray::from(results.collect::<Result<Vec<_>>>()?);
                    Ok(RecordBatch::try_new(
                        tasks.schema(),
                        vec![tasks.column(0).clone(), Arc::new(results)],
                    )?)
                };
                async {
                    tokio::task::spawn_blocking(work)
                        .await
                        .map_err(|error| Error::failed("a task died", error))?
                }
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            results,
        )))
    }
}
