//! `sql`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use arrow::util::pretty::pretty_format_batches;
use clap::Args;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::{LogicalPlan, ident};
use futures::TryStreamExt;

use super::asked::AsLoadedFlag;
use super::console::Console;
use super::explain::ExplainFlag;
use crate::error::{refusal, refuse};
use crate::{Relation, Result, Session};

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
    /// Give the query's answer on every day, as a history; write the query for one day
    #[arg(long)]
    over_time: bool,
    #[command(flatten)]
    when: AsLoadedFlag,
    #[command(flatten)]
    explain: ExplainFlag,
}

impl Sql {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let query = self.query()?;
        let paths = self.tables.iter().map(|table| named(table));
        let paths = paths.map(|(name, path)| (name, Relation::Path(path.into())));
        let session =
            Session::open(paths.collect(), self.when.as_loaded, &console.resources).await?;
        console.notes(&session.notes);
        let context = session.context();
        let frame = match self.over_time {
            false => crate::sql(context, &query).await?,
            true if console.is_table() => in_order(crate::sql_over_time(context, &query).await?)?,
            true => crate::sql_over_time(context, &query).await?,
        };
        let is_explain = matches!(
            frame.logical_plan(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        );
        match self.explain.explain {
            Some(explain) => console.text(&session.explain(frame, explain).await?),
            None if is_explain && console.is_table() => {
                let rows: Vec<_> = session.stream(frame).await?.try_collect().await?;
                console.text(&format!("{}\n", pretty_format_batches(&rows)?))
            }
            None => {
                let rows = session.stream(console.limited(frame)?).await?;
                console.stream(rows).await
            }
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

/// A query over time has no ORDER BY, so for reading its rows are sorted by all that can be.
fn in_order(history: DataFrame) -> Result<DataFrame> {
    let fields = history.schema().fields().iter();
    let flat = fields.filter(|field| !field.data_type().is_nested());
    let order = flat.map(|field| ident(field.name())).collect();
    Ok(history.sort_by(order)?)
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
