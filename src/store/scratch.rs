//! Holds batches between the steps of a job: in memory while they fit, then in a temporary file
//! that has no name and so cannot be left behind. On a cluster they go beside the table instead.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use serde::{Deserialize, Serialize};

use super::workspace::Workspace;
use crate::error::{Error, Result};
use crate::storage::{Part, Source};

const SHARED_FILE_BYTES: usize = 64 << 20;

pub(crate) enum Scratch {
    Private {
        budget: u64,
        held: Arc<AtomicU64>,
        spill: OnceLock<Arc<File>>,
        spilled: AtomicU64,
    },
    Shared,
}

/// A batch that was put aside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Blob {
    Shared(String, Range<u64>),
    #[serde(skip)]
    Held(Arc<Held>),
    #[serde(skip)]
    Spilled(Source, Range<u64>),
}

#[derive(Debug)]
pub(crate) struct Held {
    batch: RecordBatch,
    bytes: u64,
    total: Arc<AtomicU64>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Scratch {
    pub(crate) fn private(budget: u64) -> Self {
        Self::Private {
            budget,
            held: Arc::default(),
            spill: OnceLock::new(),
            spilled: AtomicU64::new(0),
        }
    }
}

/// One task's way to put batches aside. They can be fetched once it is finished.
pub(crate) struct ShuffleWriter<'a> {
    workspace: &'a Workspace,
    name: String,
    unwritten: Vec<u8>,
}

impl<'a> ShuffleWriter<'a> {
    pub(crate) fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            name: workspace.stamp.side_file("scratch", "arrows"),
            unwritten: Vec::new(),
        }
    }

    pub(crate) fn put(&mut self, batch: RecordBatch) -> Result<Blob> {
        let Scratch::Private {
            budget,
            held,
            spill,
            spilled,
        } = &self.workspace.scratch
        else {
            let start = self.unwritten.len() as u64;
            encode(
                &batch,
                Some(CompressionType::LZ4_FRAME),
                &mut self.unwritten,
            )?;
            let blob = Blob::Shared(self.name.clone(), start..self.unwritten.len() as u64);
            if self.unwritten.len() >= SHARED_FILE_BYTES {
                std::mem::replace(self, Self::new(self.workspace)).finish()?;
            }
            return Ok(blob);
        };
        let bytes = batch.get_array_memory_size() as u64;
        let kept = Held {
            batch,
            bytes,
            total: held.clone(),
        };
        if held.fetch_add(bytes, Ordering::Relaxed) + bytes <= *budget {
            return Ok(Blob::Held(kept.into()));
        }
        let file = match spill.get() {
            Some(file) => file,
            None => tempfile::tempfile()
                .map(|file| spill.get_or_init(|| file.into()))
                .map_err(cannot_spill)?,
        };
        encode(&kept.batch, None, &mut self.unwritten)?;
        let length = self.unwritten.len() as u64;
        let start = spilled.fetch_add(length, Ordering::Relaxed);
        file.write_all_at(&self.unwritten, start)
            .map_err(cannot_spill)?;
        self.unwritten.clear();
        Ok(Blob::Spilled(
            Source::Local(file.clone()),
            start..start + length,
        ))
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.unwritten.is_empty() {
            Ok(())
        } else {
            self.workspace
                .storage
                .write(&self.name, vec![Part::Bytes(self.unwritten.into())])
        }
    }
}

impl Blob {
    pub(crate) fn fetch(&self, workspace: &Workspace) -> Result<RecordBatch> {
        let storage = &workspace.storage;
        let bytes = match self {
            Self::Held(held) => return Ok(held.batch.clone()),
            Self::Spilled(file, range) => storage
                .wait(file.read_one(range.clone()))
                .map_err(cannot_spill)?,
            Self::Shared(name, range) => {
                let bytes = storage
                    .open(name)
                    .and_then(|file| storage.wait(file.read_one(range.clone())));
                bytes.map_err(|error| storage.cannot("read", name, error))?
            }
        };
        StreamDecoder::new()
            .decode(&mut bytes.into())?
            .ok_or_else(|| Error::bug("a spilled batch is empty"))
    }
}

fn encode(
    batch: &RecordBatch,
    compression: Option<CompressionType>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut writer = StreamWriter::try_new_with_options(
        out,
        &batch.schema(),
        IpcWriteOptions::default().try_with_compression(compression)?,
    )?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

fn cannot_spill(error: std::io::Error) -> Error {
    Error::failed(
        format!(
            "cannot spill to {} (set TMPDIR to a folder with room)",
            std::env::temp_dir().display()
        ),
        error,
    )
}
