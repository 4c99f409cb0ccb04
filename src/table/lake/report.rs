//! What a command did to each table of a lake.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use itertools::Itertools;

use crate::error::{Error, ErrorKind, Result};

/// What a command did to each table of a [`Lake`](crate::Lake).
#[derive(Debug, Default)]
pub struct LakeReport {
    rows: Vec<(String, RecordBatch)>,
    /// Things worth telling whoever ran it, each after its table's name.
    pub notes: Vec<String>,
    /// The tables that were refused or that failed.
    pub failures: Vec<(String, Error)>,
}

impl LakeReport {
    pub(super) fn add(&mut self, name: &str, outcome: Result<(RecordBatch, Vec<String>)>) {
        match outcome {
            Ok((row, notes)) => {
                self.rows.push((name.into(), row));
                self.notes
                    .extend(notes.iter().map(|note| format!("{name}: {note}")));
            }
            Err(error) => self.fail(name, Some(error)),
        }
    }

    pub(super) fn fail(&mut self, name: &str, error: Option<Error>) {
        self.failures
            .extend(error.map(|error| (name.into(), error)));
    }

    /// A row for each table on which the command ran, with its name in the column `table`.
    pub fn rows(&self) -> Result<RecordBatch> {
        let names = StringArray::from_iter_values(self.rows.iter().map(|(name, _)| name));
        let mut columns = vec![("table".to_owned(), Arc::new(names) as ArrayRef)];
        let fields = self
            .rows
            .iter()
            .flat_map(|(_, row)| row.schema_ref().fields());
        for field in fields.unique_by(|field| field.name()) {
            let null = new_null_array(field.data_type(), 1);
            let own = self
                .rows
                .iter()
                .map(|(_, row)| row.column_by_name(field.name()).unwrap_or(&null));
            let own: Vec<_> = own.map(AsRef::as_ref).collect();
            columns.push((field.name().clone(), arrow::compute::concat(&own)?));
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// Fails with every table's failure. It is a refusal only if all of those are.
    pub fn check(&self) -> Result<()> {
        let kinds = self.failures.iter().map(|(_, error)| error.kind());
        let Some(kind) = kinds.min_by_key(|kind| *kind == ErrorKind::Refused) else {
            return Ok(());
        };
        let lines = self
            .failures
            .iter()
            .map(|(name, error)| format!("{name}: {error}"));
        Err(Error::new(kind, Vec::from_iter(lines).join("\n")))
    }
}
