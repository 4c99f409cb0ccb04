//! `sql`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::logical_expr::LogicalPlan;

use super::console::Console;
use crate::error::{refusal, refuse};
use crate::model::same_name;
use crate::sql::plain;
use crate::{Error, Result, Table};

#[derive(Args)]
pub(super) struct Sql {
    /// A zipper table, or plain Parquet, CSV or JSON Lines; NAME defaults to the path's stem. May be repeated
    #[arg(long = "table", short, value_name = "[NAME=]PATH")]
    tables: Vec<String>,
    /// The query, or - for standard input [default: standard input]
    #[arg(conflicts_with = "file")]
    query: Option<String>,
    /// Read the query from a file
    #[arg(long, short)]
    file: Option<PathBuf>,
}

impl Sql {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let query = self.query()?;
        let (mut tables, mut plains, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (name, path) in self.tables.iter().map(|table| named(table)) {
            if names.iter().any(|other: &String| same_name(other, &name)) {
                refuse!("two tables are named '{name}'; tell them apart with --table NAME=PATH");
            }
            names.push(name.clone());
            match Table::open_if_there(path.into()).await? {
                Some(table) => tables.push((name, table)),
                None => plains.push((name, path)),
            }
        }
        let zone = tables
            .first()
            .map(|(_, table)| table.layout())
            .transpose()?
            .map_or("UTC".into(), |layout| layout.clock().zone.name().to_owned());
        let context = crate::sql::session(&console.resources, &zone)?;
        for (name, table) in tables {
            table.register(&context, &name).await?;
        }
        for (name, path) in plains {
            crate::sql::register(&context, &name, plain::provider(&context, path).await?)?;
        }
        let frame = crate::sql(&context, &query)
            .await
            .map_err(|error| name_missing_table(error, &names))?;
        let is_explain = matches!(
            frame.logical_plan(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        );
        match console.resources.remote.clone() {
            _ if is_explain && console.is_table() => console.text(&format!(
                "{}\n",
                arrow::util::pretty::pretty_format_batches(&frame.collect().await?)?
            )),
            Some(cluster) if !is_explain => {
                console
                    .stream(cluster.query(console.limited(frame)?).await?)
                    .await
            }
            _ => console.frame(frame).await,
        }
    }

    fn query(&self) -> Result<String> {
        let is_file = |query: &&str| query.ends_with(".sql") && Path::new(query).is_file();
        match (
            self.file
                .as_deref()
                .or(self.query.as_deref().filter(is_file).map(Path::new)),
            self.query.as_deref(),
        ) {
            (Some(file), _) => std::fs::read_to_string(file)
                .map_err(|error| refusal!("cannot read {}: {error}", file.display())),
            (None, None) if std::io::stdin().is_terminal() => {
                refuse!(
                    "give a query, as in: zipper sql --table members 'SELECT count(*) FROM members'"
                )
            }
            (None, None | Some("-")) => std::io::read_to_string(std::io::stdin())
                .map_err(|error| refusal!("cannot read the query: {error}")),
            (None, Some(query)) => Ok(query.into()),
        }
    }
}

/// DataFusion says only that it found no `datafusion.public.NAME`.
fn name_missing_table(error: Error, given: &[String]) -> Error {
    let message = error.to_string();
    let missing = message
        .split_once("table 'datafusion.public.")
        .and_then(|(_, rest)| rest.strip_suffix("' not found"));
    let Some(name) = missing else { return error };
    let others = if given.is_empty() {
        String::new()
    } else {
        format!(", only {}", given.join(", "))
    };
    refusal!("there is no table '{name}'{others}; add it with --table {name}=PATH")
}

/// Splits `NAME=PATH`. A path may hold `=` too, as `dt=20240407` does.
fn named(table: &str) -> (String, &str) {
    match table.split_once('=') {
        Some((name, path)) if !name.contains('/') && !Path::new(table).exists() => {
            (name.into(), path)
        }
        _ => {
            let file = std::path::absolute(table)
                .ok()
                .and_then(|path| Some(path.file_name()?.to_str()?.to_owned()))
                .unwrap_or_default();
            (file.split('.').next().unwrap_or_default().into(), table)
        }
    }
}
