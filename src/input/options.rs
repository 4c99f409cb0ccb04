//! What the caller says of an input's files.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refusal};
use crate::model::time::{self, Time};

/// How an input's bytes are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// PostgreSQL's `COPY` text: tabs, `\N`, backslash escapes, and a header or none.
    Postgres,
    /// PostgreSQL's `COPY ... CSV`: an unquoted empty field is NULL, and `""` is empty text.
    PostgresCsv,
    /// `mysql --batch`: a header, tabs, backslash escapes, and the word `NULL`.
    MysqlBatch,
    /// One JSON array of objects.
    Json,
    /// Arrow IPC, as a file or as a stream.
    Arrow,
    /// Avro's container files.
    Avro,
    /// An `.xlsx`, `.xls` or `.ods` file.
    Workbook,
}

impl InputFormat {
    pub(crate) const NAMES: [&str; 17] = [
        "parquet",
        "orc",
        "arrow",
        "avro",
        "workbook",
        "csv",
        "tsv",
        "json",
        "jsonl",
        "hive",
        "mysql",
        "mysql-batch",
        "postgres",
        "postgres-csv",
        "debezium",
        "canal",
        "maxwell",
    ];

    pub(crate) fn is_change_log(self) -> bool {
        matches!(self, Self::Debezium | Self::Canal | Self::Maxwell)
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_value(text.to_lowercase().into())
            .map_err(|_| refusal!("'{text}' is none of {}", Self::NAMES.join(", ")))
    }
}

/// How files are read. The defaults suit Parquet, ORC, JSON Lines and UTF-8 text with a header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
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
    /// The table or view to read from a database. In a change log of several tables, a glob for the one to read.
    /// With a dot, either names the schema or the database too.
    pub source_table: Option<String>,
    /// The SQL that gives a database's rows, in place of a table.
    pub query: Option<String>,
    /// Whether a MySQL dump has its fields `ENCLOSED BY '"'`; by default its first lines tell.
    pub enclosed: Option<bool>,
    /// The character before a quote inside a quoted field; by default the quote is doubled.
    pub escape: Option<char>,
    /// The sheet of a workbook; by default the only one that holds the key columns.
    pub sheet: Option<String>,
}

impl ReadOptions {
    pub(super) fn is_postgres(&self) -> bool {
        matches!(
            self.format,
            Some(InputFormat::Postgres | InputFormat::PostgresCsv)
        )
    }

    /// Whether an empty field is NULL, so that `""` says nothing of its column's type.
    pub(super) fn is_blank_null(&self) -> bool {
        matches!(
            self.format,
            None | Some(InputFormat::Csv | InputFormat::Tsv)
        ) && self.null.as_ref().is_none_or(String::is_empty)
    }

    pub(super) fn is_mysql(&self) -> bool {
        matches!(
            self.format,
            Some(InputFormat::Mysql | InputFormat::MysqlBatch)
        )
    }

    /// A time as these files spell it.
    #[inline]
    pub(super) fn time(&self, text: &str) -> Option<Time> {
        Time::read(text, self.date_format.as_deref())
            .or_else(|| Time::read(time::infinity(text).filter(|_| self.is_postgres())?, None))
    }
}
