//! The memory and threads that work may use, and how they are shared out.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::remote::Remote;

const MIB: u64 = 1 << 20;
pub(crate) const DEFAULT_FILE_ROWS: usize = 1 << 20;
const LEAST_MEMORY_PER_THREAD: u64 = 64 * MIB;
/// A partition keeps up to four of Tokio's 512 blocking threads, and files need the rest.
const MOST_THREADS: usize = 96;

/// Told the name of a step, how many of its tasks are done, and how many there are.
pub type Progress = Arc<dyn Fn(&str, usize, usize) + Send + Sync>;

/// What a table's work may use, and why it is done. None of it changes an answer.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Resources {
    /// Bytes of memory, beyond which work spills to the temporary folder. By default, half of the machine's.
    pub memory: Option<u64>,
    /// Worker threads, of which at most one runs for each 64 MiB of memory. By default, one a core.
    pub threads: Option<usize>,
    /// The rows that a data file should hold. By default, about a million.
    pub file_rows: Option<usize>,
    /// Called as long work advances.
    pub progress: Option<Progress>,
    /// The memory pool and the disk manager to use, which other work may share. A write spills
    /// to stay within the pool, or fails with its error. Its limit is the default for `memory`.
    pub runtime_env: Option<Arc<RuntimeEnv>>,
    /// Once it is cancelled, work stops soon and changes nothing. A commit that has begun ends.
    pub cancellation: Option<CancellationToken>,
    /// Why the writes are made. [`Table::log`](crate::Table::log) shows it beside the user's name.
    pub reason: Option<String>,
    pub(crate) remote: Option<Arc<dyn Remote>>,
}

impl Resources {
    pub(crate) fn tuning(&self) -> Tuning {
        let pool = self.runtime_env.as_ref().map(|env| &env.memory_pool);
        let limit = match pool.map(|pool| pool.memory_limit()) {
            Some(MemoryLimit::Finite(bytes)) => Some(bytes as u64),
            _ => None,
        };
        let memory = self.memory.or(limit);
        let memory = memory.unwrap_or_else(|| machine_memory() / 2);
        let threads = self
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Tuning {
            memory,
            threads: threads
                .min((memory / LEAST_MEMORY_PER_THREAD) as usize)
                .clamp(1, MOST_THREADS),
            file_rows: self
                .file_rows
                .unwrap_or(DEFAULT_FILE_ROWS)
                .clamp(1, 1 << 28),
        }
    }
}

fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system
        .cgroup_limits()
        .map_or(system.total_memory(), |limits| limits.total_memory)
        .max(512 * MIB)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tuning {
    pub memory: u64,
    pub threads: usize,
    pub file_rows: usize,
}

/// A quarter of the memory holds rows between steps and a quarter a snapshot's sieve. The rest is
/// for tasks, each of which has its rows about three times over: as read, as sorted and as encoded.
impl Tuning {
    pub(crate) fn shuffle_bytes(&self) -> u64 {
        self.memory / 4
    }

    pub(crate) fn sieve_bytes(&self) -> u64 {
        self.memory / 4
    }

    pub(crate) fn task_bytes(&self) -> u64 {
        (self.memory / 6 / self.threads as u64).clamp(MIB, 192 * MIB)
    }

    /// A share of `total`, at most `most`, that gives every thread as many.
    pub(crate) fn even_share(&self, total: u64, most: u64) -> u64 {
        let (count, threads) = (total.div_ceil(most), self.threads as u64);
        if count < threads {
            most
        } else {
            total.div_ceil(count.next_multiple_of(threads))
        }
    }

    /// Ranges are cut by estimate, so a file may run over before a small one is started.
    pub(crate) fn most_file_rows(&self) -> usize {
        (self.file_rows * 5).div_ceil(4)
    }

    /// Whether rows of so many bytes in memory are too few for a file of their own.
    pub(crate) fn is_small(&self, rows: usize, bytes: u64) -> bool {
        rows < self.file_rows / 4 && bytes < self.task_bytes() / 4
    }
}
