//! Where work is done: the threads and memory of this process, or the executors of a cluster.
//!
//! Work is cut into the tasks of a [`Job`]. Jobs, tasks and their outputs are plain data, so the
//! same code runs in both places.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file::data_file::DataFile;
use super::names::Stamp;
use super::scratch::Scratch;
use crate::error::Result;
use crate::exec::context::Context;
use crate::exec::resources::{Resources, Tuning};
use crate::storage::Storage;
use crate::store::file::entry::FileEntry;

const CACHED_FOOTERS: usize = 128;

pub(crate) trait Job: Serialize + DeserializeOwned + Sync {
    /// Names the step, for progress and for an executor.
    const NAME: &'static str;
    type Task: Serialize + DeserializeOwned + Send;
    type Output: Serialize + DeserializeOwned + Send;

    /// May run twice for one task, so it only ever writes files under fresh names.
    fn run(&self, workspace: &Workspace, task: Self::Task) -> Result<Self::Output>;
}

/// A job on its way to a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub table: String,
    pub stamp: Stamp,
    pub tuning: Tuning,
    pub name: String,
    pub job: String,
}

#[async_trait::async_trait]
pub(crate) trait Remote: Send + Sync {
    /// Runs tasks given as JSON, and gives their results as JSON, in the same order.
    async fn run(&self, order: Order, tasks: Vec<String>) -> Result<Vec<String>>;

    /// Runs a query's plan.
    async fn query(
        &self,
        frame: datafusion::dataframe::DataFrame,
    ) -> Result<datafusion::execution::SendableRecordBatchStream>;
}

pub(crate) struct Workspace {
    pub storage: Storage,
    pub stamp: Stamp,
    pub context: Context,
    pub scratch: Scratch,
    remote: Option<Arc<dyn Remote>>,
    footers: Mutex<HashMap<String, Arc<DataFile>>>,
}

impl Workspace {
    pub(crate) fn new(storage: Storage, stamp: Stamp, resources: &Resources) -> Self {
        let (tuning, remote) = (resources.tuning(), resources.remote.clone());
        let scratch = if remote.is_some() {
            Scratch::Shared
        } else {
            Scratch::private(tuning.scratch_bytes())
        };
        Self {
            context: Context::new(resources, storage.runtime().clone()),
            storage,
            stamp,
            scratch,
            remote,
            footers: Mutex::default(),
        }
    }

    /// A workspace for work that writes nothing to the table.
    pub(crate) fn reading(storage: &Storage, resources: &Resources) -> Self {
        Self::new(
            storage.fork(),
            Stamp {
                version: 0,
                attempt: 0,
            },
            &Resources {
                remote: None,
                ..resources.clone()
            },
        )
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn on_executor(storage: Storage, order: &Order) -> Self {
        let mut context = Context::new(&Resources::default(), storage.runtime().clone());
        context.tuning = order.tuning;
        Self {
            storage,
            stamp: order.stamp,
            context,
            scratch: Scratch::Shared,
            remote: None,
            footers: Mutex::default(),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.remote.is_none()
    }

    pub(crate) fn open(&self, entry: &FileEntry) -> Result<Arc<DataFile>> {
        let footers = || self.footers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = footers().get(&entry.name) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.storage.wait(DataFile::open(
            self.storage.open(&entry.name),
            entry,
            self.storage.show(&entry.name),
        ))?);
        let mut footers = footers();
        if footers.len() >= CACHED_FOOTERS {
            footers.clear();
        }
        footers.insert(entry.name.clone(), file.clone());
        Ok(file)
    }

    /// Closes the files that were read, so that deleting them frees their space at once.
    pub(crate) fn close_files(&self) {
        self.footers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }

    /// Runs the tasks, on the cluster if there is one.
    pub(crate) fn run<J: Job>(&self, job: &J, tasks: Vec<J::Task>) -> Result<Vec<J::Output>> {
        let Some(remote) = self.remote.as_ref().filter(|_| !tasks.is_empty()) else {
            return self
                .context
                .each(J::NAME, tasks, |task| job.run(self, task));
        };
        let (table, job) = (self.storage.absolute("")?, serde_json::to_string(job)?);
        let order = Order {
            table,
            stamp: self.stamp,
            tuning: self.context.tuning,
            name: J::NAME.into(),
            job,
        };
        let tasks = tasks
            .iter()
            .map(serde_json::to_string)
            .collect::<Result<_, _>>()?;
        let results = self.storage.wait(remote.run(order, tasks))?;
        results
            .iter()
            .map(|result| serde_json::from_str::<Result<J::Output>>(result)?)
            .collect()
    }
}
