//! What to export, and how.

use crate::model::compat::Compat;
use crate::model::time::Time;

/// The kind of files in an export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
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
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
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
