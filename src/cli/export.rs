//! `export`.

use std::path::PathBuf;

use clap::Args;

use super::asked::Asked;
use super::console::Console;
use super::everywhere::Format;
use crate::error::refuse;
use crate::{Compat, ExportFormat, ExportOptions, Result, Time};

#[derive(Args)]
pub(super) struct ExportFlags {
    #[command(flatten)]
    table: Asked,
    /// The folder to create, or an s3:// or hdfs:// URL
    dest: PathBuf,
    /// Only the rows valid at this time, with the source's columns [default: the whole history]
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
    /// With --at, add each row's start and end
    #[arg(long)]
    versions: bool,
    /// Add each version's surrogate key, number and current flag, as dimension() does in SQL
    #[arg(long)]
    dimension: bool,
    /// Write the start and end as text in this strftime pattern, such as %Y-%m-%d or %Y%m%d
    #[arg(long, value_name = "PATTERN")]
    span_format: Option<String>,
    /// In CSV, the text for NULL [default: an empty field]
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// hive writes Parquet that Hive 2.3, Impala and Spark 2.4 read [default: as the table has it]
    #[arg(long, value_name = "hive|none")]
    compat: Option<Compat>,
    /// Replace an earlier export
    #[arg(long)]
    overwrite: bool,
}

impl ExportFlags {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let format = match console.format {
            None | Some(Format::Parquet) => ExportFormat::Parquet,
            Some(Format::Csv) => ExportFormat::Csv,
            Some(Format::Jsonl) => ExportFormat::Jsonl,
            Some(Format::Hive) => ExportFormat::Hive,
            Some(Format::Table | Format::Json) => {
                refuse!("an export's --format is parquet, csv, jsonl or hive")
            }
        };
        let Self {
            table,
            dest,
            at,
            versions,
            dimension,
            span_format,
            null,
            compat,
            overwrite,
        } = self;
        let options = ExportOptions {
            format,
            at,
            versions,
            dimension,
            span_format,
            null,
            for_spreadsheet: console.for_spreadsheet,
            overwrite,
            compat,
        };
        let report = table.open(console).await?.export(&dest, &options).await?;
        console.notes(report.notes);
        Ok(())
    }
}
