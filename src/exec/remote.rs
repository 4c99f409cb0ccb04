//! What the layers below need of a cluster.

use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;

use crate::error::Result;

#[async_trait::async_trait]
pub(crate) trait Remote: Send + Sync {
    /// Runs one pipeline, a task a partition, and gives the answers in order. All is in JSON.
    async fn run(&self, step: &str, pipeline: String, tasks: Vec<String>) -> Result<Vec<String>>;

    /// Runs a query's plan.
    async fn query(&self, frame: DataFrame) -> Result<SendableRecordBatchStream>;
}
