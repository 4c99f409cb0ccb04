//! Rows that a server sends once, and that a load may read several times.
//!
//! A batch goes to the load as it arrives, and to a temporary file for any later pass.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use tokio::sync::mpsc;

use super::batcher::Delivery;
use super::dating::{Dating, Tally};
use super::session::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::context::Context;
use crate::input::notes::Notepad;
use crate::input::raw::{Emit, Events, Raw};

pub(crate) struct Spool {
    pub(in crate::input) name: String,
    pub(in crate::input) schema: SchemaRef,
    pub(in crate::input) notepad: Notepad,
    pub(super) dating: Option<Dating>,
    pub(super) arrived: Mutex<Arrived>,
    pub(super) _keeps_open: Arc<Session>,
}

pub(super) struct Arrived {
    flow: Flow,
    file: File,
    /// Where each batch lies in the file.
    batches: Vec<Range<u64>>,
    tally: Tally,
}

enum Flow {
    Coming(mpsc::UnboundedReceiver<Delivery>),
    Whole,
    /// What has come must not pass for the whole.
    Broken,
}

impl Arrived {
    pub(super) fn new(receiver: mpsc::UnboundedReceiver<Delivery>) -> Result<Self> {
        Ok(Self {
            flow: Flow::Coming(receiver),
            file: tempfile::tempfile().map_err(cannot_keep)?,
            batches: Vec::new(),
            tally: Tally::default(),
        })
    }

    fn keep(&mut self, batch: &RecordBatch) -> Result<()> {
        let start = self.file.seek(SeekFrom::End(0)).map_err(cannot_keep)?;
        let mut writer =
            StreamWriter::try_new_buffered(&self.file, batch.schema_ref()).map_err(cannot_keep)?;
        writer.write(batch).map_err(cannot_keep)?;
        let written = writer.into_inner().map_err(cannot_keep)?.flush();
        let end = written.and_then(|()| self.file.stream_position());
        self.batches.push(start..end.map_err(cannot_keep)?);
        Ok(())
    }

    fn kept(&mut self, range: Range<u64>) -> Result<RecordBatch> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let sought = self.file.seek(SeekFrom::Start(range.start));
        let read = sought.and_then(|_| self.file.read_exact(&mut bytes));
        read.map_err(cannot_keep)?;
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
        batch.ok_or_else(|| Error::bug("a kept batch is empty"))
    }
}

impl Spool {
    pub(in crate::input) fn read(&self, context: &Context, emit: Emit<'_>) -> Result<()> {
        let mut next_row = 1;
        for number in 0.. {
            let Some(batch) = self.batch(context, number)? else {
                break;
            };
            let mut raw = Raw::typed(batch, &mut next_row);
            if raw.columns.len() > self.schema.fields().len() {
                raw.events = raw.columns.pop().map(|instants| Events {
                    instants: instants.as_primitive::<Int64Type>().values().to_vec(),
                    deleted: BooleanBuffer::new_unset(instants.len()).into(),
                    positions: BinaryArray::from_iter_values(vec![[0_u8; 0]; instants.len()]),
                });
            }
            if emit(raw)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Takes in whatever has not come yet, which frees the connection for the next selection.
    pub(crate) fn finish(&self, context: &Context) -> Result<Tally> {
        let mut arrived = self.arrived();
        while self.receive(context, &mut arrived)?.is_some() {}
        Ok(arrived.tally)
    }

    fn arrived(&self) -> MutexGuard<'_, Arrived> {
        self.arrived.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn batch(&self, context: &Context, number: usize) -> Result<Option<RecordBatch>> {
        let mut arrived = self.arrived();
        match arrived.batches.get(number).cloned() {
            Some(range) => arrived.kept(range).map(Some),
            None => self.receive(context, &mut arrived),
        }
    }

    fn receive(&self, context: &Context, arrived: &mut Arrived) -> Result<Option<RecordBatch>> {
        let blame = |error: Error| error.within(&self.name).in_file(&self.name);
        let broken = || blame(Error::new(ErrorKind::Failed, "the rows stopped coming"));
        let mut receiver = match std::mem::replace(&mut arrived.flow, Flow::Broken) {
            Flow::Coming(receiver) => receiver,
            Flow::Broken => return Err(broken()),
            Flow::Whole => {
                arrived.flow = Flow::Whole;
                return Ok(None);
            }
        };
        let delivery = context.wait_unless_cancelled(receiver.recv())?;
        let Some((mut batch, _)) = delivery.ok_or_else(broken)?.map_err(blame)? else {
            arrived.flow = Flow::Whole;
            return Ok(None);
        };
        arrived.tally.rows += batch.num_rows() as u64;
        if let Some(dating) = &self.dating {
            batch = dating.date(batch, &mut arrived.tally).map_err(blame)?;
        }
        arrived.keep(&batch)?;
        arrived.flow = Flow::Coming(receiver);
        Ok(Some(batch))
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn cannot_keep(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let folder = std::env::temp_dir();
    let what = format!(
        "cannot keep the database's rows in {} (set TMPDIR to a folder with room)",
        folder.display()
    );
    Error::failed(what, cause)
}
