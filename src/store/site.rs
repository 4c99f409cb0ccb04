//! Where work is done: the threads and memory of this process, or the executors of a cluster.
//!
//! Work is cut into the tasks of a [`Job`]. Jobs, tasks and their outputs are plain data, so the
//! same code runs in both places.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::data_file::DataFile;
use super::names::Stamp;
use super::resources::{Progress, Resources, Tuning};
use super::scratch::Scratch;
use super::state::FileEntry;
use super::storage::Storage;
use crate::error::{Error, Result};

const CACHED_FOOTERS: usize = 128;

pub(crate) trait Job: Serialize + DeserializeOwned + Sync {
    /// Names the step, for progress and for an executor.
    const NAME: &'static str;
    type Task: Serialize + DeserializeOwned + Send;
    type Output: Serialize + DeserializeOwned + Send;

    /// May run twice for one task, so it only ever writes files under fresh names.
    fn run(&self, site: &Site, task: Self::Task) -> Result<Self::Output>;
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

pub(crate) struct Site {
    pub storage: Storage,
    pub stamp: Stamp,
    pub tuning: Tuning,
    pub scratch: Scratch,
    remote: Option<Arc<dyn Remote>>,
    progress: Option<Progress>,
    footers: Mutex<HashMap<String, Arc<DataFile>>>,
}

impl Site {
    pub(crate) fn new(storage: Storage, stamp: Stamp, resources: &Resources) -> Self {
        let (tuning, remote) = (resources.tuning(), resources.remote.clone());
        let scratch = if remote.is_some() { Scratch::Shared } else { Scratch::private(tuning.scratch_bytes()) };
        Self {
            storage,
            stamp,
            tuning,
            scratch,
            remote,
            progress: resources.progress.clone(),
            footers: Mutex::default(),
        }
    }

    /// A site for work that writes nothing to the table.
    pub(crate) fn reading(storage: &Storage, resources: &Resources) -> Self {
        Self::new(storage.fork(), Stamp { version: 0, attempt: 0 }, &Resources { remote: None, ..resources.clone() })
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn on_executor(storage: Storage, order: &Order) -> Self {
        Self {
            storage,
            stamp: order.stamp,
            tuning: order.tuning,
            scratch: Scratch::Shared,
            remote: None,
            progress: None,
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
        self.footers.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Runs the tasks, on the cluster if there is one.
    pub(crate) fn run<J: Job>(&self, job: &J, tasks: Vec<J::Task>) -> Result<Vec<J::Output>> {
        let Some(remote) = self.remote.as_ref().filter(|_| !tasks.is_empty()) else {
            return self.each(J::NAME, tasks, |task| job.run(self, task));
        };
        let (table, job) = (self.storage.absolute("")?, serde_json::to_string(job)?);
        let order = Order { table, stamp: self.stamp, tuning: self.tuning, name: J::NAME.into(), job };
        let tasks = tasks.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        let results = self.storage.wait(remote.run(order, tasks))?;
        results.iter().map(|result| serde_json::from_str::<Result<J::Output>>(result)?).collect()
    }

    /// Does `work` on every task in this process. The error is that of the earliest task that failed.
    pub(crate) fn each<T: Send, R: Send>(
        &self,
        step: &str,
        tasks: Vec<T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (total, done, has_failed) = (tasks.len(), AtomicUsize::new(0), AtomicBool::new(false));
        let report = |done| self.progress.iter().filter(|_| total > 0).for_each(|progress| progress(step, done, total));
        let queue = Mutex::new(tasks.into_iter().enumerate());
        let next = || {
            queue.lock().unwrap_or_else(PoisonError::into_inner).next().filter(|_| !has_failed.load(Ordering::Relaxed))
        };
        let worker = || {
            let run = |(index, task)| {
                let result = work(task);
                has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
                report(done.fetch_add(1, Ordering::Relaxed) + 1);
                (index, result)
            };
            std::iter::from_fn(next).map(run).collect::<Vec<_>>()
        };
        report(0);
        let mut results = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.tuning.threads.min(total)).map(|_| scope.spawn(worker)).collect();
            let mut results = worker();
            for helper in helpers {
                results.extend(helper.join().map_err(|_| Error::bug("a worker panicked"))?);
            }
            Ok::<_, Error>(results)
        })?;
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
