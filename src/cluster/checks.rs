//! Keeps a query's bytes checked on the executors. A Parquet scan travels without its reader, so an
//! operator above it carries the table, and the codec puts the reader back.

use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::sql::provider::History;

fn parquet_scan(plan: &dyn ExecutionPlan) -> Option<(&FileScanConfig, &ParquetSource)> {
    plan.downcast_ref::<DataSourceExec>()?
        .downcast_to_file_source()
}

/// Puts a [`CheckedExec`] on each scan of a table. It is the last rule, so as to hinder no other.
#[derive(Debug)]
pub(super) struct CheckScans;

impl PhysicalOptimizerRule for CheckScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let table_of = |plan: &dyn ExecutionPlan| {
            let mut files = parquet_scan(plan)?
                .0
                .file_groups
                .iter()
                .flat_map(|group| group.iter());
            files.next()?.extension::<Arc<History>>().cloned()
        };
        plan.transform_up(|input| match table_of(input.as_ref()) {
            Some(history) => Ok(Transformed::yes(
                Arc::new(CheckedExec { history, input }) as _
            )),
            None => Ok(Transformed::no(input)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "CheckScans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(super) struct CheckedExec {
    pub history: Arc<History>,
    input: Arc<dyn ExecutionPlan>,
}

impl CheckedExec {
    /// The operator over a scan that has travelled.
    pub(super) fn restore(history: Arc<History>, scan: &Arc<dyn ExecutionPlan>) -> Self {
        let with_reader =
            |(config, source): (&FileScanConfig, &ParquetSource)| -> Arc<dyn ExecutionPlan> {
                let source = Arc::new(
                    source
                        .clone()
                        .with_parquet_file_reader_factory(history.clone()),
                );
                DataSourceExec::from_data_source(
                    FileScanConfigBuilder::from(config.clone())
                        .with_source(source)
                        .build(),
                )
            };
        Self {
            input: parquet_scan(scan.as_ref()).map_or_else(|| scan.clone(), with_reader),
            history,
        }
    }
}

impl DisplayAs for CheckedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CheckedExec {
    fn name(&self) -> &str {
        "CheckedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        Ok(inputs[0].clone())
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
            history: self.history.clone(),
            input: children.swap_remove(0),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
