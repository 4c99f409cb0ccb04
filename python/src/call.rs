//! One call of the library: the table and the resources that it names, and what it answers.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use zipper::arrow::array::RecordBatch;
use zipper::cli::embedded;
use zipper::{
    AsLoaded, Error, Input, LoadReport, ReadOptions, Resources, Result, Revision, Table,
    TableOptions,
};

use crate::fault::raised;
use crate::incoming::{Batches, Frame};
use crate::job;
use crate::keywords::Keywords;
use crate::rows::{Body, Rows};
use crate::spelling::spell;

pub struct Call<'py> {
    pub keywords: Keywords<'py>,
    pub location: PathBuf,
    pub progress: Option<Bound<'py, PyAny>>,
}

/// What the work has of its call, on its own thread.
pub struct Place {
    pub location: PathBuf,
    pub resources: Resources,
    pub as_loaded: Option<AsLoaded>,
    /// For the caller to log, and to keep in the result.
    pub notes: Vec<String>,
    /// An error that comes after the answer, as that of a failed check does.
    pub failure: Option<Error>,
}

pub enum Answer {
    Nothing,
    Text(String),
    Rows(Body),
    /// With its counts as rows.
    Load(LoadReport, RecordBatch),
    Revision(Revision),
}

/// Paths or a frame, and how they are read.
pub struct Source(Vec<PathBuf>, Option<Batches>, ReadOptions);

/// The answer, the notes, and an error that came after the answer.
pub type Reply<'py> = (Bound<'py, PyAny>, Vec<String>, Option<PyErr>);

impl<'py> Call<'py> {
    /// The keyword `source` is a function, so that a stream is touched only once the others are sound.
    pub fn source(&self) -> PyResult<Option<Source>> {
        let Some(open) = self.keywords.object("source")? else {
            return Ok(None);
        };
        let options = self.keywords.options()?;
        let (paths, frame): (_, Option<PyRef<'_, Frame>>) = open.call0()?.extract()?;
        Ok(Some(Source(
            paths,
            frame.map(|frame| frame.take()).transpose()?,
            options,
        )))
    }

    /// Runs a command that takes a source, and may create the table.
    pub fn load(
        self,
        work: impl AsyncFnOnce(&mut Table, Input) -> Result<LoadReport> + Send + 'static,
    ) -> PyResult<Reply<'py>> {
        let (options, source) = (self.keywords.options()?, self.source()?);
        self.run(async move |place| {
            let input = place.input(source).await?;
            let mut table = place.open_or_create(options).await?;
            let mut report = match work(&mut table, input).await {
                Ok(report) => report,
                Err(error) => match error.landed().cloned() {
                    Some(landed) => {
                        place.failure = Some(error);
                        landed
                    }
                    None => return Err(error),
                },
            };
            place.notes.append(&mut report.notes);
            let rows = table.tabulate(&report)?;
            Ok(Answer::Load(report, rows))
        })
    }

    pub fn revise(
        self,
        work: impl AsyncFnOnce(&mut Table, &Place) -> Result<Revision> + Send + 'static,
    ) -> PyResult<Reply<'py>> {
        self.run(async move |place| {
            let mut revision = work(&mut place.open().await?, place).await?;
            place.notes.append(&mut revision.notes);
            Ok(Answer::Revision(revision))
        })
    }

    pub fn run(
        self,
        work: impl AsyncFnOnce(&mut Place) -> Result<Answer> + Send + 'static,
    ) -> PyResult<Reply<'py>> {
        let py = self.keywords.0.py();
        let mut place = Place {
            resources: self.resources()?,
            as_loaded: self.keywords.one("as_loaded")?,
            location: self.location,
            notes: Vec::new(),
            failure: None,
        };
        self.keywords.check_all_taken()?;
        let (answer, notes, failure) = job::run(py, self.progress.as_ref(), async move |link| {
            place.resources.cancellation = Some(link.cancellation);
            place.resources.progress = Some(link.progress);
            Ok((work(&mut place).await?, place.notes, place.failure))
        })?;
        let notes = notes.iter().map(|note| zipper::spell_options(note, spell));
        Ok((
            answer.into_python(py)?,
            notes.collect(),
            failure.map(raised),
        ))
    }

    fn resources(&self) -> PyResult<Resources> {
        let count = |name| self.keywords.one::<Option<NonZeroUsize>>(name);
        let memory: Option<String> = self.keywords.one("memory")?;
        let mut resources = Resources::default();
        resources.memory = memory
            .as_deref()
            .map(embedded::memory)
            .transpose()
            .map_err(raised)?;
        resources.threads = count("threads")?.map(usize::from);
        resources.file_rows = count("file_rows")?.map(usize::from);
        resources.reason = self.keywords.one("reason")?;
        Ok(match self.keywords.one::<Option<String>>("cluster")? {
            Some(scheduler) => resources.on_cluster(&scheduler),
            None => resources,
        })
    }
}

impl Place {
    pub async fn open(&mut self) -> Result<Table> {
        let table = Table::open(&self.location)
            .await?
            .with_resources(self.resources.clone());
        let Some(when) = self.as_loaded else {
            return Ok(table);
        };
        let (table, notes) = table.as_loaded(when).await?;
        self.notes.extend(notes);
        Ok(table)
    }

    pub async fn open_or_create(&self, options: TableOptions) -> Result<Table> {
        let table = Table::open_or_create(&self.location, options).await?;
        Ok(table.with_resources(self.resources.clone()))
    }

    /// No source is no rows.
    pub async fn input(&self, source: Option<Source>) -> Result<Input> {
        match source {
            Some(Source(_, Some(frame), options)) => {
                let cancellation = self.resources.cancellation.clone().unwrap_or_default();
                frame.into_input(cancellation).await?.with_options(options)
            }
            Some(Source(paths, None, options)) => Ok(Input::files(paths, options)),
            None => Ok(Vec::new().into()),
        }
    }
}

impl Answer {
    /// A report becomes the attributes of its class in `zipper/_reports.py`.
    fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let fields = PyDict::new(py);
        match self {
            Self::Nothing => {}
            Self::Text(text) => return text.into_bound_py_any(py),
            Self::Rows(body) => return Rows::new(py, body)?.into_bound_py_any(py),
            Self::Load(report, rows) => {
                fields.set_item("load", report.load)?;
                fields.set_item("inserted", report.inserted)?;
                fields.set_item("updated", report.updated)?;
                fields.set_item("deleted", report.deleted)?;
                fields.set_item("unchanged", report.unchanged)?;
                fields.set_item("late", report.late)?;
                fields.set_item("skipped", report.skipped)?;
                fields.set_item("replaced", report.replaced)?;
                fields.set_item("plan", report.plan)?;
                let dates = (!report.dates.is_empty()).then(|| Rows::new(py, rows.into()));
                fields.set_item("dates", dates.transpose()?)?;
            }
            Self::Revision(revision) => {
                fields.set_item("loads", revision.loads)?;
                fields.set_item("versions_removed", revision.removed)?;
                fields.set_item("versions_added", revision.added)?;
                fields.set_item("ends_moved", revision.changed)?;
            }
        }
        Ok(fields.into_any())
    }
}
