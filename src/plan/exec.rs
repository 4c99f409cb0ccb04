//! An operator as an `ExecutionPlan`.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Plan;
use super::figures::{Figure, Figures};
use super::keyed::Keyed;
use super::task::{Batches, Task};
use crate::error::Result;

/// Its partition `n` reads partition `n` of each of its inputs.
pub(crate) trait Operator: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// What it counts, beside its rows, bytes and time.
    const FIGURES: &'static [Figure] = &[];
    const EMITS: EmissionType = EmissionType::Incremental;

    /// What follows the name when the plan is shown.
    fn details(&self) -> String {
        String::new()
    }

    fn schema(&self) -> SchemaRef;

    fn gives(&self) -> Keyed {
        Keyed::default()
    }

    fn needs(&self, _input: usize) -> Keyed {
        Keyed::default()
    }

    /// A partition may run twice, so this writes files only under fresh names.
    fn execute(self: Arc<Self>, task: Task) -> Result<Batches>;

    fn over(self, inputs: impl IntoIterator<Item = Plan>) -> Plan {
        Arc::new(Exec::new(self.into(), inputs.into_iter().collect()))
    }
}

pub(crate) struct Exec<O> {
    pub operator: Arc<O>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    figures: Figures,
}

impl<O: Operator> Exec<O> {
    fn new(operator: Arc<O>, inputs: Vec<Plan>) -> Self {
        let (schema, keyed) = (operator.schema(), operator.gives());
        let below = inputs[0].output_partitioning();
        let cuts = match below {
            Partitioning::Range(ranges) => Some(ranges.split_points().to_vec()),
            _ => None,
        };
        let partitioning = keyed.partitioning(&schema, below.partition_count(), cuts);
        let equivalences = keyed.equivalences(schema);
        let properties =
            PlanProperties::new(equivalences, partitioning, O::EMITS, Boundedness::Bounded);
        Self {
            operator,
            inputs,
            properties: properties.into(),
            figures: Figures::new(O::FIGURES),
        }
    }

    fn needs(&self) -> impl Iterator<Item = (Keyed, SchemaRef)> {
        let need = |(nth, input): (usize, &Plan)| (self.operator.needs(nth), input.schema());
        self.inputs.iter().enumerate().map(need)
    }
}

impl<O: Operator> fmt::Debug for Exec<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl<O: Operator> DisplayAs for Exec<O> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operator.details().as_str() {
            "" => f.write_str(O::NAME),
            details => write!(f, "{}: {details}", O::NAME),
        }
    }
}

impl<O: Operator> ExecutionPlan for Exec<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let each = Vec::from_iter(self.needs().map(|(need, rows)| need.distribution(&rows)));
        match each[..] {
            [Distribution::KeyPartitioned(_), _, ..] => {
                InputDistributionRequirements::co_partitioned(each)
            }
            _ => InputDistributionRequirements::new(each),
        }
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let ordering = |(need, rows): (Keyed, SchemaRef)| need.ordering(&rows).map(Into::into);
        self.needs().map(ordering).collect()
    }

    /// More partitions would part the rows of one key.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> PlanResult<Plan> {
        Ok(Arc::new(Self::new(self.operator.clone(), children)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let task = Task::new(O::NAME, partition, context, &self.inputs, &self.figures);
        let batches = self.operator.clone().execute(task.clone())?;
        Ok(task.measured(self.schema(), batches))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.figures.set.clone_inner())
    }
}
