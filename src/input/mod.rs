//! Any input to Arrow batches, a file a format.
//!
//! Readers of text give columns of text. Turning those into the table's types is the job of
//! [`convert`] alone, so that every format is held to the same rules.

mod change_log;
mod columnar;
pub(crate) mod convert;
mod delimited;
pub(crate) mod files;
pub(crate) mod guess;
mod header;
mod hive;
mod json;
pub(crate) mod keys;
pub(crate) mod reader;
pub(crate) mod recipe;
mod records;
mod text;

use std::str::FromStr;

use arrow::array::RecordBatch;
use datafusion::dataframe::DataFrame;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use self::files::InputFile;
use crate::error::{Error, Result, refusal, refuse};
use crate::model::time::Time;
use crate::storage::location::Location;

/// The longest line or row of a text input.
const MAX_ROW_BYTES: usize = 64 << 20;

/// How an input's bytes are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InputFormat {
    /// Apache Parquet.
    Parquet,
    /// Delimited text; the header settles the delimiter.
    Csv,
    /// Delimited text with tabs.
    Tsv,
    /// One JSON object a line.
    Jsonl,
    /// Apache ORC.
    Orc,
    /// Hive text: byte 0x01 between fields, `\N` for NULL, no header, no quoting.
    Hive,
    /// `mysqldump --tab`: tabs, `\N`, backslash escapes, no header.
    Mysql,
    /// Debezium's JSON change events, one a line.
    Debezium,
    /// Canal's flat messages, one a line.
    Canal,
    /// Maxwell's events, one a line.
    Maxwell,
}

impl InputFormat {
    pub(crate) fn is_change_log(self) -> bool {
        matches!(self, Self::Debezium | Self::Canal | Self::Maxwell)
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_value(text.to_lowercase().into()).map_err(|_| {
            refusal!("'{text}' is none of parquet, csv, tsv, jsonl, orc, hive, mysql, debezium, canal and maxwell")
        })
    }
}

/// How files are read. The defaults suit Parquet, ORC, JSON Lines and UTF-8 text with a header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReadOptions {
    /// By default, told from the file's name and first bytes.
    pub format: Option<InputFormat>,
    /// The byte between fields.
    pub delimiter: Option<u8>,
    /// Whether the text has no header, and its fields come in the order of the table's columns.
    pub no_header: bool,
    /// The text that stands for NULL; by default an empty field.
    pub null: Option<String>,
    /// An encoding such as `gbk`; by default UTF-8, or what a byte-order mark says.
    pub encoding: Option<String>,
    /// A strftime pattern for dates that are not written year first.
    pub date_format: Option<String>,
    /// Whether numbers are written as `12,30`.
    pub decimal_comma: bool,
    /// The character that groups thousands in numbers.
    pub thousands: Option<char>,
    /// In a change log of several tables, a glob for the one to read; one with a dot may name the database too.
    pub source_table: Option<String>,
}

/// Rows to load: files, a `DataFrame` or record batches.
#[derive(Clone, Debug)]
pub struct Input {
    origin: Origin,
    options: ReadOptions,
}

#[derive(Clone, Debug)]
enum Origin {
    Paths(Vec<Location>),
    Files(Vec<InputFile>),
    Frame(Box<DataFrame>),
    Batches(Vec<RecordBatch>),
}

impl Input {
    /// Files, folders, globs, `s3://` URLs, or `-` for standard input.
    pub fn files(
        paths: impl IntoIterator<Item = impl Into<Location>>,
        options: ReadOptions,
    ) -> Self {
        Self {
            origin: Origin::Paths(paths.into_iter().map(Into::into).collect()),
            options,
        }
    }

    /// Splits files by the date in their paths, such as `2024-04-07.csv` or `dt=20240407/`, oldest first.
    pub async fn by_date(self) -> Result<Vec<(Time, Self)>> {
        let Origin::Paths(paths) = self.origin else {
            refuse!("only files have dates in their paths")
        };
        let runtime = Handle::current();
        let found =
            tokio::task::spawn_blocking(move || files::by_date(files::find(&paths, &runtime)?));
        let dated = found
            .await
            .map_err(|error| Error::failed("cannot list the inputs", error))??;
        Ok(dated
            .into_iter()
            .map(|(date, files)| {
                (
                    date,
                    Self {
                        origin: Origin::Files(files),
                        options: self.options.clone(),
                    },
                )
            })
            .collect())
    }

    pub(crate) fn options(&self) -> &ReadOptions {
        &self.options
    }
}

/// The frame may be run more than once, for instance to settle column types.
impl From<DataFrame> for Input {
    fn from(frame: DataFrame) -> Self {
        Self {
            origin: Origin::Frame(frame.into()),
            options: ReadOptions::default(),
        }
    }
}

impl From<Vec<RecordBatch>> for Input {
    fn from(batches: Vec<RecordBatch>) -> Self {
        Self {
            origin: Origin::Batches(batches),
            options: ReadOptions::default(),
        }
    }
}

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        vec![batch].into()
    }
}
