//! The native module of the Python package. It runs the command line's own commands, so it knows
//! none of their options. `zipper/_native.pyi` has its types.

mod c_stream;
mod engine;
mod fault;
mod incoming;
mod job;
mod outgoing;
mod rows;
mod values;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use zipper::cli::embedded::{self, Host};

    #[pymodule_export]
    use crate::fault::Fault;
    #[pymodule_export]
    use crate::incoming::{Frame, Relation};
    use crate::job;
    #[pymodule_export]
    use crate::rows::Rows;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    type Flag = (String, Option<String>, bool, bool, String);

    /// Each command's name and options.
    #[pyfunction]
    fn commands() -> Vec<(String, Vec<Flag>)> {
        let flat = |f: embedded::Flag| (f.name, f.value, f.stands_alone, f.repeats, f.help);
        let commands = embedded::commands().into_iter();
        commands
            .map(|(name, flags)| (name, flags.into_iter().map(flat).collect()))
            .collect()
    }

    /// Runs a command, and gives `listener` its output and its progress on this thread.
    #[pyfunction]
    fn run(
        words: Vec<OsString>,
        frame: Option<PyRef<'_, Frame>>,
        tables: Vec<(String, PyRef<'_, Relation>)>,
        in_any_order: bool,
        listener: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let frame = frame.map(|frame| frame.take()).transpose()?;
        let tables = tables
            .into_iter()
            .map(|(name, table)| (name, table.0.clone()))
            .collect();
        job::run(listener.py(), Some(listener), async move |link| {
            let input = match frame {
                Some(frame) => Some(frame.into_input(link.cancellation.clone()).await?),
                None => None,
            };
            let host = Host {
                input,
                tables,
                in_any_order,
                cancellation: link.cancellation,
                progress: link.progress,
                listener: link.listener,
            };
            embedded::run(words, host).await
        })
    }

    /// The key columns of the table at `location`, if there is one.
    #[pyfunction]
    fn key_of(py: Python<'_>, location: PathBuf) -> PyResult<Option<Vec<String>>> {
        job::run(py, None, async |_| embedded::key_of(location.into()).await)
    }

    /// Runs the `zipper` command as this process's one job, and gives its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| zipper::cli::run_as_process(words))
    }
}

/// It serves only this module's own code, so importing it changes nothing for the process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
