//! The operator that carries a pipeline to the executors: a partition a task, a row an answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::pipelines;
use crate::error::{Error, Result};
use crate::load::stage::fields;

const TASK: &str = "task";
const JSON: &str = "json";

/// What the client asks of the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// Run a partition of this pipeline for each task.
    Pipeline { step: String, pipeline: String },
    /// Say how many executors there are. The scheduler answers it, and runs nothing.
    Census,
}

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
                (TASK, Arc::new(UInt64Array::from(vec![number]))),
                (JSON, Arc::new(StringArray::from(vec![task.as_str()]))),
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

/// The numbers and the JSON in one of its batches.
pub(super) fn numbered(batch: &RecordBatch) -> Result<impl Iterator<Item = (usize, &str)>> {
    let numbers = fields::numbers::<UInt64Type>(batch, TASK)?.iter();
    let texts = fields::column(batch, JSON)?
        .as_string::<i32>()
        .iter()
        .flatten();
    Ok(numbers.map(|number| *number as usize).zip(texts))
}

/// Runs tasks, and gives their answers in their place.
fn perform(
    order: &Order,
    tasks: &RecordBatch,
    context: &TaskContext,
    runtime: &Handle,
) -> Result<RecordBatch> {
    let Order::Pipeline { step, pipeline } = order else {
        return Err(Error::bug("a census reached an executor"));
    };
    let run =
        |(_, task)| pipelines::run(step, pipeline, task, context.runtime_env(), runtime.clone());
    let answers = StringArray::from(numbered(tasks)?.map(run).collect::<Result<Vec<_>>>()?);
    let columns = vec![fields::column(tasks, TASK)?.clone(), Arc::new(answers)];
    Ok(RecordBatch::try_new(tasks.schema(), columns)?)
}

impl DisplayAs for TasksExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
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
        let tasks = self.input.execute(partition, context.clone())?;
        let results = tasks.and_then(move |tasks| {
            let (order, context) = (order.clone(), context.clone());
            let runtime = Handle::current();
            let work = move || perform(&order, &tasks, &context, &runtime);
            async {
                let done = tokio::task::spawn_blocking(work).await;
                Ok(done.map_err(|error| Error::failed("a task died", error))??)
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            results,
        )))
    }
}
