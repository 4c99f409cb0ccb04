//! The statement that puts another engine on a table's files.

use std::str::FromStr;

use crate::error::{Error, Result, refuse};
use crate::model::compat::Compat;
use crate::model::settings::Settings;
use crate::model::types::{Column, Type};
use crate::store::names::PARTITION_COLUMN;

/// An engine that reads a table as plain Parquet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Apache Hive.
    Hive,
    /// Apache Spark.
    Spark,
    /// DuckDB.
    DuckDb,
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "hive" => Ok(Self::Hive),
            "spark" => Ok(Self::Spark),
            "duckdb" => Ok(Self::DuckDb),
            _ => refuse!("the engine is hive, spark or duckdb, not '{text}'"),
        }
    }
}

impl Engine {
    fn name(self, name: &str) -> String {
        if self == Self::DuckDb {
            format!("\"{}\"", name.replace('"', "\"\""))
        } else {
            format!("`{}`", name.replace('`', "``"))
        }
    }

    fn text(self, text: &str) -> String {
        let escaped = if self == Self::DuckDb {
            text.replace('\'', "''")
        } else {
            text.replace('\\', "\\\\")
                .replace('\'', "\\'")
                .replace('\n', "\\n")
        };
        format!("'{escaped}'")
    }

    fn kind(self, kind: &Type, compat: Compat) -> String {
        match kind {
            // Spark before 3.4 lacks this type, and before 4.0 does not read INT96 as one.
            Type::Timestamp if self == Self::Spark && compat.is_none() => "timestamp_ntz".into(),
            Type::TimestampTz => "timestamp".into(),
            Type::List(item) => format!("array<{}>", self.kind(item, compat)),
            Type::Map(key, value) => format!(
                "map<{},{}>",
                self.kind(key, compat),
                self.kind(value, compat)
            ),
            Type::Struct(fields) => {
                format!(
                    "struct<{}>",
                    fields
                        .iter()
                        .map(|(name, kind)| format!(
                            "{}:{}",
                            self.name(name),
                            self.kind(kind, compat)
                        ))
                        .collect::<Vec<_>>()
                        .join(",")
                )
            }
            scalar => scalar.to_string(),
        }
    }
}

/// What keeps the engine from reading the table's files, if anything does, and the cure.
pub(crate) fn obstacle(engine: Engine, settings: &Settings) -> Option<String> {
    (engine == Engine::Hive && settings.compat != Compat::Hive).then(|| {
        "Hive 2.3 and Impala cannot read this table's files, because of their compression, encodings, \
         decimals and timestamps; write them anew with `zipper alter TABLE --compat hive`, or make a copy \
         with `zipper export TABLE FOLDER --compat hive`"
            .into()
    })
}

/// `address` is the table's absolute path or URL.
pub(crate) fn statement(engine: Engine, settings: &Settings, address: &str) -> String {
    let address = address.trim_end_matches('/');
    let bare: String = address
        .rsplit('/')
        .next()
        .unwrap_or(address)
        .chars()
        .map(|c| if c.is_alphanumeric() { c } else { '_' })
        .collect();
    let span = [&settings.start_column, &settings.end_column]
        .map(|name| Column::new(name, settings.clock.kind()));
    let list = |line: &dyn Fn(&Column) -> String| {
        settings
            .columns
            .iter()
            .chain(&span)
            .map(line)
            .collect::<Vec<_>>()
            .join(",\n  ")
    };
    let typed = list(&|column| {
        let comment = column.comment.as_ref().map_or(String::new(), |comment| {
            format!(" COMMENT {}", engine.text(comment))
        });
        format!(
            "{} {}{comment}",
            engine.name(&column.name),
            engine.kind(&column.kind, settings.compat)
        )
    });
    let hadoop = address.strip_prefix("s3://").map_or_else(
        || {
            if address.starts_with('/') {
                format!("file://{address}")
            } else {
                address.into()
            }
        },
        |rest| format!("s3a://{rest}"),
    );
    let (table, location) = (engine.name(&bare), engine.text(&hadoop));
    match engine {
        Engine::Hive => format!(
            "CREATE EXTERNAL TABLE {table} (\n  {typed}\n)\nPARTITIONED BY ({PARTITION_COLUMN} string)\nSTORED AS PARQUET\nLOCATION {location};\n\
             ALTER TABLE {table} ADD PARTITION ({PARTITION_COLUMN} = 'live') PARTITION ({PARTITION_COLUMN} = 'ended');"
        ),
        // Spark skips the folders that start with an underscore.
        Engine::Spark => format!(
            "CREATE TABLE {table} (\n  {typed}\n)\nUSING parquet\nOPTIONS (recursiveFileLookup 'true')\nLOCATION {location};"
        ),
        Engine::DuckDb => format!(
            "CREATE VIEW {table} AS SELECT\n  {}\nFROM read_parquet({}, hive_partitioning = false);",
            list(&|column| engine.name(&column.name)),
            engine.text(&format!(
                "{}/{PARTITION_COLUMN}=*/*.parquet",
                glob::Pattern::escape(address)
            ))
        ),
    }
}
