//! The root of a write's plan on a cluster: it runs a partition, and gives its answer as a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::plan::{self, Plan};
use crate::store::workspace::SentWorkspace;

/// Ballista deals out the partitions of the scans that it knows, and no others. So its first input
/// is a table in memory with a partition's number in each partition, and its second is the plan.
#[derive(Debug)]
pub(super) struct AnswerExec {
    /// A [`SentWorkspace`] in JSON.
    pub workspace: String,
    numbers: Plan,
    plan: Plan,
    properties: Arc<PlanProperties>,
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("partition", DataType::UInt64, false),
        Field::new("answer", DataType::Utf8, false),
    ]))
}

fn numbers(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    let numbers = batch.column(0).as_primitive::<UInt64Type>().values();
    numbers.iter().map(|number| *number as usize)
}

/// The partitions and their answers in one of its batches.
pub(super) fn numbered(batch: &RecordBatch) -> impl Iterator<Item = (usize, &str)> {
    numbers(batch).zip(batch.column(1).as_string::<i32>().iter().flatten())
}

impl AnswerExec {
    pub(super) fn over(workspace: String, plan: Plan) -> Result<Self> {
        let schema = Arc::new(schema().project(&[0])?);
        let partition = |number| {
            let number: ArrayRef = Arc::new(UInt64Array::from(vec![number as u64]));
            RecordBatch::try_new(schema.clone(), vec![number]).map(|batch| vec![batch])
        };
        let partitions = (0..plan.output_partitioning().partition_count()).map(partition);
        let partitions = partitions.collect::<Result<Vec<_>, _>>()?;
        let numbers = MemorySourceConfig::try_new_exec(&partitions, schema, None)?;
        Ok(Self::new(workspace, numbers, plan))
    }

    pub(super) fn new(workspace: String, numbers: Plan, plan: Plan) -> Self {
        let properties = PlanProperties::clone(numbers.properties());
        let properties = properties.with_eq_properties(EquivalenceProperties::new(schema()));
        Self {
            workspace,
            numbers,
            plan,
            properties: properties.into(),
        }
    }
}

impl DisplayAs for AnswerExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for AnswerExec {
    fn name(&self) -> &str {
        "AnswerExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.numbers, &self.plan]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// A large load names tens of thousands of runs, so a task is sent only those of its partitions.
    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> PlanResult<Plan> {
        let (own, mut plan) = (children[0].clone(), children[1].clone());
        let scan = own.downcast_ref::<DataSourceExec>();
        if let Some(table) = scan.and_then(|s| s.data_source().downcast_ref::<MemorySourceConfig>())
        {
            let batches = table.partitions().iter().flatten();
            plan = plan::only_partitions(plan, batches.flat_map(numbers).collect())?;
        }
        Ok(Arc::new(Self::new(self.workspace.clone(), own, plan)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let sent: SentWorkspace = serde_json::from_str(&self.workspace).map_err(Error::from)?;
        let (sent, plan, environment) = (Arc::new(sent), self.plan.clone(), context.runtime_env());
        let answers = self
            .numbers
            .execute(partition, context)?
            .and_then(move |own| {
                let (sent, plan, environment) = (sent.clone(), plan.clone(), environment.clone());
                let work = move || {
                    let workspace = sent.open(environment, Handle::current())?;
                    let answer = |partition| plan::answer(&workspace, plan.clone(), partition);
                    let answers: Vec<_> = numbers(&own).map(answer).collect::<Result<_>>()?;
                    let columns = vec![own.column(0).clone(), Arc::new(StringArray::from(answers))];
                    Ok::<_, Error>(RecordBatch::try_new(schema(), columns)?)
                };
                async {
                    let done = tokio::task::spawn_blocking(work).await;
                    Ok(done.map_err(|error| Error::failed("a task died", error))??)
                }
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema(), answers)))
    }
}
