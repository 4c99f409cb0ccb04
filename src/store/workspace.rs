//! One command's access to a table: its files, the stamp for new ones, and room to work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::file::data_file::DataFile;
use super::file::entry::FileEntry;
use super::names::Stamp;
use super::shuffle::{Shuffle, ShuffleWriter};
use crate::error::Result;
use crate::exec::context::Context;
use crate::exec::resources::{Resources, Tuning};
use crate::storage::Storage;

const CACHED_FOOTERS: usize = 128;

#[derive(Clone)]
pub(crate) struct Workspace {
    pub storage: Arc<Storage>,
    pub stamp: Stamp,
    pub context: Context,
    pub placement: Placement,
    shuffle: Arc<Shuffle>,
    footers: Arc<Mutex<HashMap<String, Arc<DataFile>>>>,
}

/// Where a write's new versions and moved ends go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Placement {
    /// Into the files that every reader sees.
    Published,
    /// Under `_zipper`, to wait for the next write that publishes.
    Deferred,
}

/// A workspace on its way to an executor.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentWorkspace {
    table: String,
    stamp: Stamp,
    tuning: Tuning,
    placement: Placement,
}

impl Workspace {
    pub(crate) fn new(storage: Storage, stamp: Stamp, resources: &Resources) -> Self {
        let shuffle = match resources.remote {
            Some(_) => Shuffle::BesideTable(stamp),
            None => Shuffle::in_process(),
        };
        Self {
            context: Context::new(resources, storage.runtime().clone()),
            storage: storage.into(),
            stamp,
            placement: Placement::Published,
            shuffle: shuffle.into(),
            footers: Arc::default(),
        }
    }

    /// A workspace for work that writes nothing to the table.
    pub(crate) fn reading(storage: &Storage, resources: &Resources) -> Self {
        let stamp = Stamp {
            version: 0,
            attempt: 0,
        };
        let resources = Resources {
            remote: None,
            ..resources.clone()
        };
        Self::new(storage.fork(), stamp, &resources)
    }

    pub(crate) fn sent(&self) -> Result<SentWorkspace> {
        Ok(SentWorkspace {
            table: self.storage.absolute("")?,
            stamp: self.stamp,
            tuning: self.context.tuning,
            placement: self.placement,
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.context.remote.is_none()
    }

    pub(crate) fn shuffle_writer(&self) -> ShuffleWriter<'_> {
        self.shuffle.writer(&self.context, &self.storage)
    }

    pub(crate) fn open(&self, entry: &FileEntry) -> Result<Arc<DataFile>> {
        let cached = self.footers().get(&entry.name).cloned();
        if let Some(file) = cached.filter(|file| file.entry.edits == entry.edits) {
            return Ok(file);
        }
        let opening = DataFile::open(&self.storage, |name| self.storage.open(name), entry);
        let file = Arc::new(self.storage.wait(opening)?);
        let mut footers = self.footers();
        if footers.len() >= CACHED_FOOTERS {
            footers.clear();
        }
        footers.insert(entry.name.clone(), file.clone());
        Ok(file)
    }

    /// Closes the files that were read, so that deleting them frees their space at once.
    pub(crate) fn close_files(&self) {
        self.footers().clear();
    }

    fn footers(&self) -> MutexGuard<'_, HashMap<String, Arc<DataFile>>> {
        self.footers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(feature = "cluster")]
impl SentWorkspace {
    /// The workspace on an executor, within that executor's memory pool.
    pub(crate) fn open(
        &self,
        environment: Arc<datafusion::execution::runtime_env::RuntimeEnv>,
        runtime: tokio::runtime::Handle,
    ) -> Result<Workspace> {
        let storage = Storage::new(&self.table.as_str().into(), runtime)?;
        let resources = Resources {
            memory: Some(self.tuning.memory),
            threads: Some(self.tuning.threads),
            file_rows: Some(self.tuning.file_rows),
            runtime_env: Some(environment),
            ..Resources::default()
        };
        Ok(Workspace {
            placement: self.placement,
            shuffle: Shuffle::BesideTable(self.stamp).into(),
            ..Workspace::new(storage, self.stamp, &resources)
        })
    }
}
