//! One call's work. It runs on a thread of its own while the caller waits without the interpreter's
//! lock, so only the caller's thread ever runs Python: signal handlers and the progress bar.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use zipper::{CancellationToken, Progress, Result};

use crate::engine::{Engine, STACK_BYTES};
use crate::fault::{cancelled, failed, panicked, raised};

const TICK: Duration = Duration::from_millis(50);
/// Cancelled work gets so long to tidy up. If a source or a server keeps it, it ends on its own later.
const GRACE: Duration = Duration::from_secs(2);

/// What the work has of its caller.
pub struct Link {
    pub cancellation: CancellationToken,
    pub progress: Progress,
}

impl Link {
    /// For work that stops when it is dropped.
    pub async fn or_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.cancellation.run_until_cancelled(work).await;
        outcome.ok_or_else(cancelled)?
    }
}

type Step = Arc<Mutex<Option<(String, usize, usize)>>>;

pub fn run<T: Send + 'static>(
    py: Python<'_>,
    progress: Option<&Bound<'_, PyAny>>,
    work: impl AsyncFnOnce(Link) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let engine = Engine::get(py).map_err(raised)?;
    let (sender, mut messages) = mpsc::channel();
    let (cancellation, step) = (CancellationToken::new(), Step::default());
    let latest = step.clone();
    let link = Link {
        cancellation: cancellation.clone(),
        progress: Arc::new(move |name, done, total| {
            *latest.lock().unwrap_or_else(PoisonError::into_inner) =
                Some((name.into(), done, total));
        }),
    };
    let own = engine.clone();
    let thread = std::thread::Builder::new()
        .name("zipper".into())
        .stack_size(STACK_BYTES)
        .spawn(move || _ = sender.send(own.handle.block_on(work(link))))
        .map_err(|error| raised(failed("cannot start", error)))?;

    let outcome = attend(py, &mut messages, progress, &step);
    let is_done = outcome.is_ok();
    py.detach(move || {
        if !is_done {
            cancellation.cancel();
        }
        if is_done || !matches!(messages.recv_timeout(GRACE), Err(RecvTimeoutError::Timeout)) {
            _ = thread.join();
        }
        drop((messages, engine));
    });
    outcome?.map_err(raised)
}

/// The outer error is Python's own: an interrupt, or whatever a handler raised.
fn attend<T: Send>(
    py: Python<'_>,
    answers: &mut Receiver<Result<T>>,
    progress: Option<&Bound<'_, PyAny>>,
    step: &Step,
) -> PyResult<Result<T>> {
    loop {
        match next(py, answers)? {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Disconnected) => return Ok(Err(panicked())),
            Err(RecvTimeoutError::Timeout) => {
                let step = step.lock().unwrap_or_else(PoisonError::into_inner).clone();
                if let (Some(progress), Some(step)) = (progress, step) {
                    progress.call1(step)?;
                }
            }
        }
    }
}

/// Lets signal handlers run, then waits a moment for a message.
pub fn next<T: Send>(
    py: Python<'_>,
    messages: &mut Receiver<T>,
) -> PyResult<Result<T, RecvTimeoutError>> {
    py.check_signals()?;
    Ok(py.detach(move || messages.recv_timeout(TICK)))
}
