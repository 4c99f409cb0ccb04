//! The threads on which work runs. They live only while a call or a result needs them, because a fork
//! copies the locks and queues of threads but not the threads. A child that inherits none starts its own.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use pyo3::Python;
use tokio::runtime::{Builder, Handle, Runtime};
use zipper::cli::embedded::has_lasting_threads;
use zipper::{Error, ErrorKind, Result};

use crate::fault::failed;

/// Plans are walked by recursion, and the command line does that on a main thread.
pub const STACK_BYTES: usize = 16 << 20;
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(1);

/// Locked only under the interpreter's lock, and so never during a fork.
static CURRENT: Mutex<Weak<Engine>> = Mutex::new(Weak::new());
/// The process that started the engine last.
static OWNER: AtomicU32 = AtomicU32::new(0);
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub struct Engine {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl Engine {
    pub fn get(_attached: Python<'_>) -> Result<Arc<Self>> {
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if current.strong_count() > 0 || THREADS.load(SeqCst) > 0 || has_lasting_threads() {
            check_not_forked()?;
        }
        if let Some(engine) = current.upgrade() {
            return Ok(engine);
        }
        OWNER.store(std::process::id(), SeqCst);
        let runtime = Builder::new_multi_thread()
            .thread_name("zipper")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(|| _ = THREADS.fetch_add(1, SeqCst))
            .on_thread_stop(|| _ = THREADS.fetch_sub(1, SeqCst))
            .enable_all()
            .build()
            .map_err(|error| failed("cannot start", error))?;
        let engine = Arc::new(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        });
        *current = Arc::downgrade(&engine);
        Ok(engine)
    }
}

pub fn check_not_forked() -> Result<()> {
    if OWNER.load(SeqCst) == std::process::id() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Refused,
        "this process was forked while its parent had zipper's threads, which a fork does not copy; \
         they run during a call, while the rows of a question are held, and ever after HDFS was used; \
         start processes with multiprocessing's 'spawn' or 'forkserver'",
    ))
}

impl Drop for Engine {
    fn drop(&mut self) {
        match self.runtime.take() {
            Some(runtime) if check_not_forked().is_err() => {
                // It keeps this process refused, even if no thread had started yet.
                THREADS.fetch_add(1, SeqCst);
                std::mem::forget(runtime);
            }
            Some(runtime) if Handle::try_current().is_ok() => runtime.shutdown_background(),
            Some(runtime) => runtime.shutdown_timeout(LONGEST_SHUTDOWN),
            None => {}
        }
    }
}
