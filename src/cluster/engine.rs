//! Ballista's own engine, except that a query's error keeps its kind on the way to the client.

use std::fmt;
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_executor::execution_engine::{
    DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor,
};
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;

use super::reply;
use crate::error::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct StageRunner(DefaultExecutionEngine);

#[derive(Debug)]
struct ClusterStage(Arc<dyn QueryStageExecutor>);

impl ExecutionEngine for StageRunner {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> PlanResult<Arc<dyn QueryStageExecutor>> {
        let stage = self
            .0
            .create_query_stage_exec(job, stage, task, partitions, plan, folder, config)?;
        Ok(Arc::new(ClusterStage(stage)))
    }
}

#[async_trait::async_trait]
impl QueryStageExecutor for ClusterStage {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<Vec<ShuffleWritePartition>> {
        let written = self.0.execute_query_stage(task, context).await;
        written.map_err(|error| match meaning(&error) {
            // Ballista looks at these to decide whether to try again.
            failure if failure.kind() == ErrorKind::Failed => error,
            other => reply::wrap(&other),
        })
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.0.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> PlanResult<Vec<WindowStateReport>> {
        self.0.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.0.collect_column_stats()
    }
}

impl fmt::Display for ClusterStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// Ballista's own errors do not give their cause as their source, so they are opened here.
fn meaning(error: &DataFusionError) -> Error {
    let ballistas = match error.find_root() {
        DataFusionError::External(external) => external.downcast_ref(),
        _ => None,
    };
    match ballistas {
        Some(BallistaError::DataFusionError(cause)) => meaning(cause),
        Some(BallistaError::ArrowError(cause)) => {
            Error::new(ErrorKind::of_arrow(cause), cause.to_string())
        }
        _ => Error::meaning(error),
    }
}
