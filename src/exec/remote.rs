//! What the layers below need of a cluster.

use std::sync::Arc;

use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;

use crate::error::Result;

#[async_trait::async_trait]
pub(crate) trait Remote: Send + Sync {
    /// Runs a write's plan in a workspace, which is in JSON. Gives each partition's answer, in order.
    async fn run(&self, workspace: String, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<String>>;

    /// Runs a query's plan.
    async fn query(&self, frame: DataFrame) -> Result<SendableRecordBatchStream>;
}
