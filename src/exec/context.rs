//! What one command runs with: a runtime, a share of the machine, and a way to report progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use tokio::runtime::Handle;

use super::resources::{Progress, Resources, Tuning};
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Context {
    pub tuning: Tuning,
    runtime: Handle,
    progress: Option<Progress>,
}

impl Context {
    pub(crate) fn new(resources: &Resources, runtime: Handle) -> Self {
        Self {
            tuning: resources.tuning(),
            runtime,
            progress: resources.progress.clone(),
        }
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Blocks this thread, which must not be one of the runtime's workers.
    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Does `work` on every task in this process. The error is that of the earliest task that failed.
    pub(crate) fn each<T: Send, R: Send>(
        &self,
        step: &str,
        tasks: Vec<T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (total, done, has_failed) = (tasks.len(), AtomicUsize::new(0), AtomicBool::new(false));
        let report = |done| {
            self.progress
                .iter()
                .filter(|_| total > 0)
                .for_each(|progress| progress(step, done, total))
        };
        let queue = Mutex::new(tasks.into_iter().enumerate());
        let next = || {
            queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .next()
                .filter(|_| !has_failed.load(Ordering::Relaxed))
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
            let helpers: Vec<_> = (1..self.tuning.threads.min(total))
                .map(|_| scope.spawn(worker))
                .collect();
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
