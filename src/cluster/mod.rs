//! Runs a load's tasks and a query's plan on Apache DataFusion Ballista.
//!
//! Ballista schedules, retries and transports. A load's steps are the same [`Job`](crate::store::workspace::Job)s
//! that run on one machine, carried by one operator; a query is sent as its logical plan.

mod codec;
mod expressions;
pub(crate) mod processes;
mod scans;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use async_trait::async_trait;
use ballista_core::execution_plans::{
    DistributedExplainAnalyzeExec, DistributedQueryExec, execute_physical_plan,
};
use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::TryStreamExt;

use self::codec::Codec;
use self::tasks::TasksExec;
use crate::error::{Error, ErrorKind, Result, refusal};
use crate::exec::resources::Resources;
use crate::sql::provider::History;
use crate::store::workspace::{Order, Remote};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// A step of a large load names tens of thousands of chunks.
const MESSAGE_BYTES: usize = 1 << 30;
/// An executor that dies between finishing a task and handing over its result fails the whole step.
const ATTEMPTS: usize = 3;
/// An executor's error comes back as its `Debug` text. These are the ones that a local query is refused for.
const BAD_QUERY: [&str; 7] = [
    "kind: Refused",
    "ArrowError(CastError",
    "ArrowError(ParseError",
    "ArrowError(CsvError",
    "ArrowError(JsonError",
    "ArrowError(DivideByZero",
    "ArrowError(ArithmeticOverflow",
];

impl Resources {
    /// Sends loads to the Ballista scheduler at `HOST:PORT`. Its executors must reach the table and the
    /// inputs by the same paths. `memory` and `threads` then describe one executor.
    #[must_use]
    pub fn on_cluster(self, scheduler: &str) -> Self {
        Self {
            remote: Some(Arc::new(Cluster {
                scheduler: scheduler.into(),
            })),
            ..self
        }
    }
}

struct Cluster {
    scheduler: String,
}

fn config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES)
        // Adaptive planning would rearrange the partitions of a step, which are its tasks.
        .set_str("ballista.planner.adaptive.enabled", "false")
}

fn session_id() -> String {
    format!("zipper-{:016x}", rand::random::<u64>())
}

async fn check_reachable(scheduler: &str) -> Result<()> {
    let connected =
        tokio::time::timeout(CONNECT_WITHIN, tokio::net::TcpStream::connect(scheduler)).await;
    let advice = format!(
        "cannot reach the scheduler at {scheduler} (start one with `zipper cluster scheduler`)"
    );
    connected
        .map_err(std::io::Error::from)
        .flatten()
        .map(drop)
        .map_err(|error| Error::failed(advice, error))
}

/// Tables that live in this process's memory, such as `range(10)`, cannot travel.
fn check_sendable(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && !source_as_provider(&scan.source)
                .is_ok_and(|table| table.is::<History>() || table.is::<ListingTable>())
        {
            Err(refusal!(
                "a cluster reads only zipper tables and files, not {}; leave out [`cluster`]",
                scan.table_name
            ))?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

impl Cluster {
    async fn url(&self) -> Result<String> {
        check_reachable(&self.scheduler)
            .await
            .map(|()| format!("http://{}", self.scheduler))
    }

    async fn run_once(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        let (url, config) = (self.url().await?, config());
        let results = async {
            execute_physical_plan::<PhysicalPlanNode>(
                url,
                &config.ballista_config(),
                plan,
                &Codec::default(),
                session_id(),
                config.clone(),
            )
            .await?
            .try_collect()
            .await
        };
        results.await.map_err(|error| {
            Error::failed(format!("the cluster at {} failed", self.scheduler), error)
        })
    }
}

#[async_trait]
impl Remote for Cluster {
    async fn run(&self, order: Order, tasks: Vec<String>) -> Result<Vec<String>> {
        let plan: Arc<dyn ExecutionPlan> = Arc::new(TasksExec::over(order, &tasks)?);
        let mut batches = self.run_once(plan.clone()).await;
        for _ in 1..ATTEMPTS {
            // A job that is sent to a cluster without executors waits for one.
            let may_pass = batches
                .as_ref()
                .is_err_and(|error| !error.to_string().contains("all executors were lost"));
            if may_pass && self.url().await.is_ok() {
                batches = self.run_once(plan.clone()).await;
            }
        }
        // A task that ran twice is counted once; the other run's files are never committed.
        let mut results = vec![None; tasks.len()];
        for batch in batches? {
            for (task, result) in batch
                .column(0)
                .as_primitive::<UInt64Type>()
                .values()
                .iter()
                .zip(batch.column(1).as_string::<i32>())
            {
                results[*task as usize] = result.map(str::to_owned);
            }
        }
        results
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(ErrorKind::Failed, "the cluster lost the result of a task"))
    }

    async fn query(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        let (state, plan) = frame.into_parts();
        check_sendable(&plan)?;
        let mut config = config();
        config.options_mut().execution.time_zone =
            state.config_options().execution.time_zone.clone();
        let codec = Arc::new(Codec::default());
        let url = self.url().await?;
        let send = |plan| {
            Arc::new(DistributedQueryExec::<LogicalPlanNode>::with_extension(
                url.clone(),
                config.ballista_config(),
                plan,
                codec,
                session_id(),
            ))
        };
        let query: Arc<dyn ExecutionPlan> = match plan {
            LogicalPlan::Analyze(analyze) => Arc::new(DistributedExplainAnalyzeExec::new(
                send(Arc::unwrap_or_clone(analyze.input)),
                url,
                analyze.schema.inner().clone(),
                analyze.verbose,
            )),
            plan => send(plan),
        };
        let rows = query.execute(
            0,
            Arc::new(TaskContext::default().with_session_config(config)),
        )?;
        let scheduler = self.scheduler.clone();
        let explain = move |error: DataFusionError| {
            if BAD_QUERY
                .iter()
                .any(|sign| error.to_string().contains(sign))
            {
                Error::caused(ErrorKind::Refused, "the query failed", error).into()
            } else {
                Error::failed(format!("the cluster at {scheduler} failed"), error).into()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            rows.map_err(explain),
        )))
    }
}
