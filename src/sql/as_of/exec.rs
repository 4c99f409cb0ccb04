//! The as-of join as a DataFusion operator.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::error::Result as PlanResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::StreamExt;

use super::condition::{AsOfCondition, PhysicalExpression, Side};
use super::partition::{JoinSchemas, Partition};

#[derive(Debug)]
pub(crate) struct AsOfJoinExec {
    pub condition: Arc<AsOfCondition<PhysicalExpression>>,
    facts: Arc<dyn ExecutionPlan>,
    versions: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// Some of the facts' columns and the versions', which a left join may make NULL.
pub(crate) fn joined_schema(
    facts: &Schema,
    versions: &Schema,
    columns: &[usize],
) -> PlanResult<SchemaRef> {
    let nullable = versions
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true).into());
    let fields: Vec<_> = facts.fields().iter().cloned().chain(nullable).collect();
    Ok(Schema::new(fields).project(columns)?.into())
}

impl AsOfJoinExec {
    pub(crate) fn new(
        condition: Arc<AsOfCondition<PhysicalExpression>>,
        facts: Arc<dyn ExecutionPlan>,
        versions: Arc<dyn ExecutionPlan>,
    ) -> PlanResult<Self> {
        let schema = joined_schema(
            &facts.schema(),
            &versions.schema(),
            &condition.output_columns,
        )?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(facts.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            condition,
            facts,
            versions,
            properties: properties.into(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for AsOfJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AsOfCondition {
            kind,
            facts,
            filter,
            ..
        } = &*self.condition;
        write!(f, "{}: join_type={kind:?}", self.name())?;
        if let Some(filter) = filter {
            write!(f, ", on={filter}")?;
        }
        // A fact's time is wrapped in a call that spells out the table's whole clock.
        let time = facts
            .from
            .children()
            .first()
            .map_or(&facts.from, |time| *time);
        match &facts.until {
            Some(until) => write!(f, ", during=[{}..{until})", facts.from),
            None => write!(f, ", at={time}"),
        }
    }
}

impl ExecutionPlan for AsOfJoinExec {
    fn name(&self) -> &str {
        "AsOfJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.facts, &self.versions]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let AsOfCondition {
            facts, versions, ..
        } = &*self.condition;
        if facts.keys.is_empty() {
            return InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]);
        }
        let by_key =
            |side: &Side<PhysicalExpression>| Distribution::KeyPartitioned(side.keys.clone());
        InputDistributionRequirements::co_partitioned(vec![by_key(facts), by_key(versions)])
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExpression) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        let AsOfCondition {
            facts,
            versions,
            filter,
            ..
        } = &*self.condition;
        [facts, versions]
            .into_iter()
            .flat_map(|side| side.keys.iter().chain([&side.from]).chain(&side.until))
            .chain(filter)
            .apply_until_stop(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (facts, versions) = (children[0].clone(), children[1].clone());
        Ok(Arc::new(Self::new(
            self.condition.clone(),
            facts,
            versions,
        )?))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition), ChildStats::Skip]
    }

    /// A fact usually meets one version.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(unknown
            .with_num_rows(inputs[0].num_rows.to_inexact())
            .into())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let facts = self.facts.execute(partition, context.clone())?;
        let versions = self.versions.execute(partition, context.clone())?;
        let schemas = JoinSchemas {
            filter: joined_schema(
                &facts.schema(),
                &versions.schema(),
                &self.condition.filter_columns,
            )?,
            facts: facts.schema(),
            versions: versions.schema(),
            output: self.schema(),
        };
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let consumer = MemoryConsumer::new(format!("AsOfJoinExec[{partition}]"));
        let work = Partition {
            condition: self.condition.clone(),
            schemas,
            memory: consumer
                .with_can_spill(true)
                .register(context.memory_pool()),
            context,
            spills: SpillMetrics::new(&self.metrics, partition),
            time: baseline.elapsed_compute().clone(),
        };
        let mut rows =
            async_try_stream(|out| work.run(facts.boxed(), versions.boxed(), out)).boxed();
        let counted =
            futures::stream::poll_fn(move |task| baseline.record_poll(rows.poll_next_unpin(task)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            counted,
        )))
    }
}
