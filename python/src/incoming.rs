//! Rows from Python, through the Arrow C stream interface.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use zipper::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use zipper::arrow::datatypes::SchemaRef;
use zipper::arrow::error::ArrowError;
use zipper::arrow::ipc::reader::StreamReader;
use zipper::arrow::ipc::writer::StreamWriter;
use zipper::datafusion::catalog::streaming::StreamingTable;
use zipper::datafusion::catalog::{MemTable, TableProvider};
use zipper::datafusion::execution::{SendableRecordBatchStream, TaskContext};
use zipper::datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use zipper::datafusion::physical_plan::streaming::PartitionStream;
use zipper::{CancellationToken, Error, ErrorKind, Input, Result};

use crate::c_stream::CStream;
use crate::fault::{cancelled, failed, panicked, raised};
use crate::job;
use crate::outgoing::conformed;
use crate::rows::Rows;

/// A stream that has been taken out of its capsule.
#[pyclass(module = "zipper._native", frozen)]
pub struct Frame(Mutex<Option<Batches>>);

#[pymethods]
impl Frame {
    /// With `is_in_memory`, keeping every batch costs nothing more.
    #[new]
    fn new(capsule: &Bound<'_, PyCapsule>, is_in_memory: bool) -> PyResult<Self> {
        let mut reader = CStream::take(capsule)?.map_err(|error| {
            raised(Error::new(
                ErrorKind::Refused,
                format!("cannot read the frame: {error}"),
            ))
        })?;
        Ok(Self::of(Batches {
            schema: reader.schema.clone(),
            next: Box::new(move |_| reader.next_batch()),
            is_in_memory,
        }))
    }

    /// Our own rows need no capsule, and without one their query can be stopped between two batches.
    #[staticmethod]
    fn from_rows(py: Python<'_>, rows: &Rows) -> PyResult<Self> {
        let Some((schema, mut running)) = rows.start(py)? else {
            return Self::new(&rows.stream(py)?, true);
        };
        let promised = schema.clone();
        let next = move |cancellation: &CancellationToken| {
            let batch = running.advance(cancellation.clone());
            let batch = batch.and_then(|it| it.map(|it| conformed(&it, &promised)).transpose());
            batch.map_err(|error| ArrowError::ExternalError(error.into()))
        };
        Ok(Self::of(Batches {
            schema,
            next: Box::new(next),
            is_in_memory: false,
        }))
    }

    /// Reads it to its end, since a query may scan it any number of times.
    fn to_provider(&self, py: Python<'_>) -> PyResult<Provider> {
        let batches = self.take()?;
        job::run(py, None, async |link| {
            blocking(|| batches.into_table(link.cancellation)).await
        })
        .map(Provider)
    }
}

impl Frame {
    fn of(batches: Batches) -> Self {
        Self(Mutex::new(Some(batches)))
    }

    pub fn take(&self) -> PyResult<Batches> {
        let batches = self.0.lock().ok().and_then(|mut batches| batches.take());
        batches.ok_or_else(|| PyValueError::new_err("the frame has been read"))
    }
}

/// A frame as a table for SQL.
#[pyclass(module = "zipper._native", frozen)]
pub struct Provider(pub Arc<dyn TableProvider>);

type Next = dyn FnMut(&CancellationToken) -> Result<Option<RecordBatch>, ArrowError> + Send;

pub struct Batches {
    schema: SchemaRef,
    next: Box<Next>,
    is_in_memory: bool,
}

impl Batches {
    pub async fn into_input(self, cancellation: CancellationToken) -> Result<Input> {
        if !self.is_in_memory {
            return Ok(Input::from_reader(self.until(cancellation)));
        }
        Ok(blocking(|| self.all(cancellation)).await?.into())
    }

    fn into_table(self, cancellation: CancellationToken) -> Result<Arc<dyn TableProvider>> {
        let schema = self.schema.clone();
        if self.is_in_memory {
            let batches = self.all(cancellation)?;
            return Ok(Arc::new(MemTable::try_new(schema, vec![batches])?));
        }
        let file = tempfile::tempfile()
            .map_err(|error| failed("cannot copy a stream to a temporary file", error))?;
        let mut writer = StreamWriter::try_new_buffered(&file, &schema)?;
        for batch in self.until(cancellation) {
            writer.write(&batch?)?;
        }
        writer.finish()?;
        writer.flush()?;
        drop(writer);
        let copy = Arc::new(Spooled(schema.clone(), file.into()));
        Ok(Arc::new(StreamingTable::try_new(schema, vec![copy])?))
    }

    /// There is always one, so that a frame without rows keeps its columns.
    fn all(self, cancellation: CancellationToken) -> Result<Vec<RecordBatch>> {
        let schema = self.schema.clone();
        let mut batches = self.until(cancellation).collect::<Result<Vec<_>, _>>()?;
        batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(schema)));
        Ok(batches)
    }

    fn until(mut self, cancellation: CancellationToken) -> impl RecordBatchReader + Send {
        let schema = self.schema.clone();
        let checked = move || match cancellation.is_cancelled() {
            true => Some(Err(ArrowError::ExternalError(cancelled().into()))),
            false => (self.next)(&cancellation).transpose(),
        };
        RecordBatchIterator::new(std::iter::from_fn(checked).fuse(), schema)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|_| panicked())?
}

/// A stream's copy in a file without a name.
#[derive(Debug)]
struct Spooled(SchemaRef, Arc<File>);

impl PartitionStream for Spooled {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(self.0.clone(), 2);
        let (sender, bytes) = (builder.tx(), BufReader::new(Cursor(self.1.clone(), 0)));
        builder.spawn_blocking(move || {
            for batch in StreamReader::try_new(bytes, None)? {
                if sender.blocking_send(Ok(batch?)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        builder.build()
    }
}

/// Scans of one file run side by side, so each has its own position.
struct Cursor(Arc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}
