//! Rows for Python, through the Arrow C stream interface.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::thread::ThreadId;

use futures::StreamExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use zipper::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchOptions};
use zipper::arrow::compute::cast;
use zipper::arrow::datatypes::SchemaRef;
use zipper::arrow::error::ArrowError;
use zipper::arrow::ffi_stream::FFI_ArrowArrayStream;
use zipper::datafusion::execution::SendableRecordBatchStream;
use zipper::datafusion::physical_plan::EmptyRecordBatchStream;
use zipper::{CancellationToken, Error, Result};

use crate::c_stream::CAPSULE;
use crate::engine::{self, Engine};
use crate::fault::{cancelled, failed, panicked};
use crate::job;

pub fn capsule(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    let promised = schema.clone();
    let batches = batches.map(move |batch| {
        // The message becomes a C string.
        let in_c = |error: Error| error.to_string().replace('\0', "\\0");
        let batch = batch.and_then(|batch| conformed(&batch, &promised));
        batch.map_err(|error| ArrowError::ExternalError(in_c(error).into()))
    });
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema)));
    PyCapsule::new_with_value(py, stream, CAPSULE)
}

/// A batch crosses without its types, so the other side would misread any but those it was promised.
pub fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let pairs = batch.columns().iter().zip(schema.fields());
    let columns = pairs.map(|(values, field)| cast(values, field.data_type()));
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_, _>>()?,
        &rows,
    )?)
}

/// A running query, whose next batch is worked out on the engine's threads when it is asked for.
pub struct Running {
    /// `None` once it has failed: the rest must not pass for the whole.
    stream: Option<SendableRecordBatchStream>,
    engine: Arc<Engine>,
    /// The thread that asked for it, which may hold the interpreter's lock while it reads.
    asker: ThreadId,
}

impl Running {
    pub fn new(stream: SendableRecordBatchStream, engine: Arc<Engine>) -> Self {
        Self {
            stream: Some(stream),
            engine,
            asker: std::thread::current().id(),
        }
    }

    pub fn advance(&mut self, cancellation: CancellationToken) -> Result<Option<RecordBatch>> {
        engine::check_not_forked()?;
        let broken = || failed("cannot read on", "an earlier batch failed");
        let mut stream = self.stream.take().ok_or_else(broken)?;
        let (sender, mut answers) = mpsc::channel();
        let task = self.engine.handle.spawn(async move {
            let batch = cancellation.run_until_cancelled(stream.next()).await;
            _ = sender.send((batch, stream));
        });
        let answer = match std::thread::current().id() == self.asker {
            true => Python::attach(|py| interruptibly(py, &mut answers)),
            false => answers.recv().map_err(|_| panicked()),
        };
        let (batch, stream) = answer.inspect_err(|_| task.abort())?;
        let batch = batch.ok_or_else(cancelled)?.transpose()?;
        self.stream = Some(match batch {
            Some(_) => stream,
            None => Box::pin(EmptyRecordBatchStream::new(stream.schema())),
        });
        Ok(batch)
    }
}

fn interruptibly<T: Send>(py: Python<'_>, answers: &mut mpsc::Receiver<T>) -> Result<T> {
    loop {
        match job::next(py, answers) {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(RecvTimeoutError::Timeout)) => {}
            Ok(Err(RecvTimeoutError::Disconnected)) => return Err(panicked()),
            Err(raised) => {
                let error = failed("interrupted", &raised);
                // The reader turns this error into one of its own, so Ctrl-C is sent again after it.
                if raised.is_instance_of::<PyKeyboardInterrupt>(py) {
                    _ = (py.import("_thread")).and_then(|it| it.call_method0("interrupt_main"));
                }
                return Err(error);
            }
        }
    }
}

impl Iterator for Running {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(CancellationToken::new()).transpose()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Dropping it would wake tasks on threads that only the parent has.
        if engine::check_not_forked().is_err() {
            std::mem::forget(self.stream.take());
        }
    }
}
