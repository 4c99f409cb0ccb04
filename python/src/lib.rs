//! The native module of the Python package. `zipper/_native.pyi` has its types.

mod c_stream;
mod call;
mod commands;
mod engine;
mod fault;
mod incoming;
mod job;
mod keywords;
mod lake;
mod outgoing;
mod rows;
mod spelling;
mod values;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use pyo3::types::PyDict;
    use zipper::Table;
    use zipper::cli::embedded;

    use crate::call::{Call, Reply};
    #[pymodule_export]
    use crate::fault::Fault;
    #[pymodule_export]
    use crate::incoming::{Frame, Provider};
    use crate::job;
    use crate::keywords::Keywords;
    #[pymodule_export]
    use crate::rows::Rows;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    type Flag = (String, Option<String>, String);

    /// Each command's name and options.
    #[pyfunction]
    fn commands() -> Vec<(String, Vec<Flag>)> {
        let flat = |f: embedded::Flag| (f.name, f.value, f.help);
        let commands = embedded::commands().into_iter();
        commands
            .map(|(name, flags)| (name, flags.into_iter().map(flat).collect()))
            .collect()
    }

    /// Calls the library, and gives `progress` its progress on this thread.
    #[pyfunction]
    fn call<'py>(
        command: &str,
        location: PathBuf,
        keywords: Bound<'py, PyDict>,
        progress: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Reply<'py>> {
        let keywords = Keywords(keywords);
        crate::commands::run(
            command,
            Call {
                keywords,
                location,
                progress,
            },
        )
    }

    /// Whether there is a table at `location`.
    #[pyfunction]
    fn exists(py: Python<'_>, location: PathBuf) -> PyResult<bool> {
        job::run(py, None, async |_| {
            Ok(Table::open_if_there(location).await?.is_some())
        })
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
