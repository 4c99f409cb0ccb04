//! A command's result.

use std::sync::Arc;

use futures::TryStreamExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use zipper::arrow::array::RecordBatch;
use zipper::arrow::compute::concat_batches;
use zipper::arrow::datatypes::SchemaRef;
use zipper::cli::embedded;
use zipper::datafusion::dataframe::DataFrame;
use zipper::datafusion::execution::SendableRecordBatchStream;
use zipper::datafusion::logical_expr::LogicalPlan;
use zipper::{Result, Session};

use crate::engine::Engine;
use crate::fault::raised;
use crate::outgoing::{self, Running};
use crate::{job, values};

#[derive(Clone)]
pub enum Body {
    Held(SchemaRef, Arc<[RecordBatch]>),
    /// Rows that are worked out each time that they are read.
    Planned(Arc<Query>),
}

/// A plan, and the session that runs it if it is not this process.
pub struct Query(DataFrame, Option<Session>);

impl Query {
    async fn stream(&self, limit: Option<usize>) -> Result<SendableRecordBatchStream> {
        let frame = match limit {
            Some(_) => self.0.clone().limit(0, limit)?,
            None => self.0.clone(),
        };
        match &self.1 {
            Some(session) => session.stream(frame).await,
            None => Ok(frame.execute_stream().await?),
        }
    }

    async fn collect(&self, limit: Option<usize>) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let stream = self.stream(limit).await?;
        Ok((stream.schema(), stream.try_collect().await?))
    }
}

impl Body {
    /// A statement such as `COPY` must run once, however often its rows are read.
    pub async fn of_statement(frame: DataFrame, session: Session) -> Result<Self> {
        use LogicalPlan::{Analyze, Copy, Dml, Explain};
        let query = Query(frame, Some(session));
        if !matches!(
            query.0.logical_plan(),
            Copy(_) | Dml(_) | Explain(_) | Analyze(_)
        ) {
            return Ok(Self::Planned(query.into()));
        }
        let (schema, batches) = query.collect(None).await?;
        Ok(Self::Held(schema, batches.into()))
    }
}

impl From<DataFrame> for Body {
    fn from(frame: DataFrame) -> Self {
        Self::Planned(Query(frame, None).into())
    }
}

impl From<RecordBatch> for Body {
    fn from(batch: RecordBatch) -> Self {
        Self::Held(batch.schema(), [batch].into())
    }
}

#[pyclass(module = "zipper._native", frozen)]
pub struct Rows {
    body: Body,
    /// A plan's clients belong to the threads on which they connected.
    _engine: Option<Arc<Engine>>,
}

impl Rows {
    pub fn new(py: Python<'_>, body: Body) -> PyResult<Self> {
        let engine = matches!(body, Body::Planned(_)).then(|| Engine::get(py));
        Ok(Self {
            _engine: engine.transpose().map_err(raised)?,
            body,
        })
    }

    fn held(
        &self,
        py: Python<'_>,
        limit: Option<usize>,
    ) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
        let (schema, batches) = match self.body.clone() {
            Body::Held(schema, batches) => (schema, batches.to_vec()),
            Body::Planned(query) => job::run(py, None, async move |link| {
                link.or_cancelled(query.collect(limit)).await
            })?,
        };
        let mut left = limit.unwrap_or(usize::MAX);
        let head = |batch: RecordBatch| {
            let count = left.min(batch.num_rows());
            left -= count;
            outgoing::conformed(&batch.slice(0, count), &schema).map_err(raised)
        };
        let batches = batches.into_iter().map(head).collect::<PyResult<_>>()?;
        Ok((schema, batches))
    }

    /// Starts the query, if the rows are not in memory.
    pub fn start(&self, py: Python<'_>) -> PyResult<Option<(SchemaRef, Running)>> {
        let Body::Planned(query) = self.body.clone() else {
            return Ok(None);
        };
        let engine = Engine::get(py).map_err(raised)?;
        let stream = job::run(py, None, async move |link| {
            link.or_cancelled(query.stream(None)).await
        })?;
        Ok(Some((stream.schema(), Running::new(stream, engine))))
    }

    fn whole(&self, py: Python<'_>) -> PyResult<RecordBatch> {
        let (schema, batches) = self.held(py, None)?;
        concat_batches(&schema, &batches).map_err(raised)
    }
}

#[pymethods]
impl Rows {
    fn columns(&self) -> Vec<String> {
        let fields = match &self.body {
            Body::Held(schema, _) => schema.fields(),
            Body::Planned(query) => query.0.schema().fields(),
        };
        fields.iter().map(|field| field.name().clone()).collect()
    }

    /// The first rows, or all, in memory.
    fn collect(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<Self> {
        let (schema, batches) = self.held(py, limit)?;
        Self::new(py, Body::Held(schema, batches.into()))
    }

    /// A capsule with a new stream of the rows.
    pub fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        if let Some((schema, running)) = self.start(py)? {
            return outgoing::capsule(py, schema, running);
        }
        let (schema, batches) = self.held(py, None)?;
        outgoing::capsule(py, schema, batches.into_iter().map(Ok))
    }

    /// Each column as a list of Python's own values.
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
        let (schema, batches) = self.held(py, None)?;
        let mut columns = vec![Vec::new(); schema.fields().len()];
        for batch in batches {
            py.check_signals()?;
            for (column, array) in columns.iter_mut().zip(batch.columns()) {
                column.extend(values::of(py, array)?);
            }
        }
        Ok(columns)
    }

    /// Each row's values as text.
    fn cells(&self, py: Python<'_>) -> PyResult<Vec<Vec<String>>> {
        embedded::cells(&self.whole(py)?).map_err(raised)
    }

    /// The rows as a terminal shows them, and the number of columns for which there was no room.
    fn drawn(&self, py: Python<'_>, width: usize) -> PyResult<(String, usize)> {
        embedded::drawn(&self.whole(py)?, width).map_err(raised)
    }
}
