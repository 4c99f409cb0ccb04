//! What to export, and how.

use crate::model::compat::Compat;
use crate::model::time::Time;

/// The kind of files in an export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// Parquet, compressed with zstd unless it must suit Hive.
    #[default]
    Parquet,
    /// CSV with a header.
    Csv,
    /// One JSON object a line.
    Jsonl,
    /// Byte 0x01 between fields, `\N` for NULL, no header.
    Hive,
}

/// What to export, and how.
///
/// ```
/// use zipper::{ExportFormat, ExportOptions};
///
/// let options = ExportOptions::default().with_format(ExportFormat::Csv).with_null("NULL");
/// assert_eq!(options.null.as_deref(), Some("NULL"));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The kind of files.
    pub format: ExportFormat,
    /// Only the rows valid at this time, with the source's columns. By default, the whole history.
    pub at: Option<Time>,
    /// With `at`, add the start and the end.
    pub versions: bool,
    /// Add the start, the end and the columns of [`Table::dimension`](crate::Table::dimension).
    pub dimension: bool,
    /// Write the start and the end as text in this strftime pattern.
    pub span_format: Option<String>,
    /// In CSV, the text for NULL; by default an empty field.
    pub null: Option<String>,
    /// In CSV, keep cells such as `=1+1` from being read as formulas, and mark the file as UTF-8.
    pub for_spreadsheet: bool,
    /// Replace an earlier export. A folder that holds anything else is always refused.
    pub overwrite: bool,
    /// In Parquet, which readers it must suit; by default those that the table suits.
    pub compat: Option<Compat>,
}

impl ExportOptions {
    /// Sets [`format`](Self::format).
    #[must_use]
    pub fn with_format(self, format: ExportFormat) -> Self {
        Self { format, ..self }
    }

    /// Sets [`at`](Self::at).
    #[must_use]
    pub fn with_at(self, at: impl Into<Time>) -> Self {
        Self {
            at: Some(at.into()),
            ..self
        }
    }

    /// Sets [`versions`](Self::versions).
    #[must_use]
    pub fn with_versions(self, versions: bool) -> Self {
        Self { versions, ..self }
    }

    /// Sets [`dimension`](Self::dimension).
    #[must_use]
    pub fn with_dimension(self, dimension: bool) -> Self {
        Self { dimension, ..self }
    }

    /// Sets [`span_format`](Self::span_format).
    #[must_use]
    pub fn with_span_format(self, span_format: impl Into<String>) -> Self {
        Self {
            span_format: Some(span_format.into()),
            ..self
        }
    }

    /// Sets [`null`](Self::null).
    #[must_use]
    pub fn with_null(self, null: impl Into<String>) -> Self {
        Self {
            null: Some(null.into()),
            ..self
        }
    }

    /// Sets [`for_spreadsheet`](Self::for_spreadsheet).
    #[must_use]
    pub fn with_for_spreadsheet(self, for_spreadsheet: bool) -> Self {
        Self {
            for_spreadsheet,
            ..self
        }
    }

    /// Sets [`compat`](Self::compat).
    #[must_use]
    pub fn with_compat(self, compat: Compat) -> Self {
        Self {
            compat: Some(compat),
            ..self
        }
    }

    /// Sets [`overwrite`](Self::overwrite).
    #[must_use]
    pub fn with_overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }
}
