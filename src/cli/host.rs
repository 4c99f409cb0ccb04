//! A program that runs commands within itself, and what it is told in place of their output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use crate::exec::remote::Remote;
use crate::{CancellationToken, Input, Progress, Result};

/// What a command gets from the program that runs it.
pub struct Host {
    /// Rows that take the place of the command's input files.
    pub input: Option<Input>,
    /// More tables for `sql`.
    pub tables: Vec<(String, Arc<dyn TableProvider>)>,
    /// Whether `show` may leave its rows unsorted.
    pub in_any_order: bool,
    /// Stops the command.
    pub cancellation: CancellationToken,
    /// Called as long work advances.
    pub progress: Progress,
    /// Takes what the command would print.
    pub listener: Box<dyn Fn(Event) + Send + Sync>,
}

impl Host {
    pub(super) fn tell(&self, event: Event) {
        (self.listener)(event);
    }
}

/// A part of a command's output.
pub enum Event {
    /// A note, which names options by their flags.
    Note(String),
    /// A plan or a statement.
    Text(String),
    /// The result.
    Rows(Rows),
}

/// A command's result.
#[derive(Clone)]
pub enum Rows {
    /// Rows in memory.
    Held(SchemaRef, Arc<[RecordBatch]>),
    /// Rows that are worked out each time that they are read.
    Planned(Arc<Query>),
}

/// A plan, and where it runs.
pub struct Query {
    frame: DataFrame,
    cluster: Option<Arc<dyn Remote>>,
}

impl Query {
    /// The names of its columns.
    pub fn columns(&self) -> Vec<String> {
        let fields = self.frame.schema().fields().iter();
        fields.map(|field| field.name().clone()).collect()
    }

    /// Runs it, for so many rows at most.
    pub async fn stream(&self, limit: Option<usize>) -> Result<SendableRecordBatchStream> {
        let frame = match limit {
            Some(_) => self.frame.clone().limit(0, limit)?,
            None => self.frame.clone(),
        };
        match &self.cluster {
            Some(cluster) => cluster.query(frame).await,
            None => Ok(frame.execute_stream().await?),
        }
    }

    /// As [`Self::stream`], into memory.
    pub async fn collect(&self, limit: Option<usize>) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let stream = self.stream(limit).await?;
        Ok((stream.schema(), stream.try_collect().await?))
    }
}

impl Rows {
    pub(super) fn planned(frame: DataFrame, cluster: Option<Arc<dyn Remote>>) -> Self {
        Self::Planned(Arc::new(Query { frame, cluster }))
    }

    /// A statement such as `COPY` must run once, however often its rows are read.
    pub(super) async fn with_effects_done(self) -> Result<Self> {
        use LogicalPlan::{Analyze, Copy, Dml, Explain};
        match &self {
            Self::Planned(query)
                if matches!(
                    query.frame.logical_plan(),
                    Copy(_) | Dml(_) | Explain(_) | Analyze(_)
                ) =>
            {
                let (schema, batches) = query.collect(None).await?;
                Ok(Self::Held(schema, batches.into()))
            }
            _ => Ok(self),
        }
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::Held(batch.schema(), [batch].into())
    }
}
