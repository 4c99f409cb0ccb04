//! `sql`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::util::pretty::pretty_format_batches;
use clap::Args;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, ident};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use super::asked::AsLoadedFlag;
use super::console::Console;
use super::explain::ExplainFlag;
use super::host::{Event, Rows};
use crate::error::{refusal, refuse};
use crate::exec::explain::Explain;
use crate::model::is_among;
use crate::sql::{plain, session};
use crate::{AsLoaded, Error, Result, Table};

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
        let context = self.session(console).await?;
        let frame = match self.over_time {
            false => crate::sql(&context, &query).await?,
            true if console.is_table() => in_order(crate::sql_over_time(&context, &query).await?)?,
            true => crate::sql_over_time(&context, &query).await?,
        };
        let is_explain = matches!(
            frame.logical_plan(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        );
        match self.explain.wanted() {
            Some(_) if is_explain => refuse!("write EXPLAIN or pass --explain, but not both"),
            Some(explain) => {
                let plan = described(frame, explain, console).await?;
                console.text(&plan)
            }
            None if is_explain && console.is_table() => {
                let rows: Vec<_> = run(frame, console).await?.try_collect().await?;
                console.text(&format!("{}\n", pretty_format_batches(&rows)?))
            }
            None => {
                if let Some(host) = &console.host {
                    let rows = Rows::planned(frame, console.resources.remote.clone());
                    host.tell(Event::Rows(rows.with_effects_done().await?));
                    return Ok(());
                }
                let rows = run(console.limited(frame)?, console).await?;
                console.stream(rows).await
            }
        }
    }

    /// A session with the tables in it, in the zone of the first zipper table.
    async fn session(&self, console: &Console) -> Result<SessionContext> {
        let mut names = Vec::new();
        let mut tables = Vec::new();
        let mut plains = Vec::new();
        for (name, path) in self.tables.iter().map(|table| named(table)) {
            if is_among(&name, &names) {
                refuse!("two tables are named '{name}'; tell them apart with --table NAME=PATH");
            }
            names.push(name.clone());
            match Table::open_if_there(path.into()).await? {
                Some(table) => tables.push((name, table.with_resources(console.resources.clone()))),
                None => plains.push((name, path)),
            }
        }
        match (self.when.as_loaded, tables.len()) {
            (Some(_), 0) => refuse!("--as-loaded needs a zipper table"),
            (Some(AsLoaded::Load(_)), 2..) => {
                refuse!(
                    "each table numbers its own loads, so with several tables give --as-loaded a time"
                )
            }
            _ => {}
        }
        let layout = tables
            .first()
            .map(|(_, table)| table.layout())
            .transpose()?;
        let zone = layout
            .as_ref()
            .map_or("UTC", |layout| layout.clock().zone.name());
        let context = session::new(&console.resources, zone)?;
        for (name, table) in tables {
            let (table, notes) = self
                .when
                .apply(table)
                .await
                .map_err(|error| error.within(&name))?;
            console.notes(notes.iter().map(|note| format!("{name}: {note}")));
            table.register(&context, &name).await?;
        }
        for (name, path) in plains {
            session::register(&context, &name, plain::provider(&context, path).await?)?;
        }
        for (name, frame) in console.host.iter().flat_map(|host| &host.tables) {
            if is_among(name, &names) {
                refuse!("two tables are named '{name}', and SQL does not tell cases apart");
            }
            if console.resources.remote.is_some() {
                refuse!(
                    "a cluster reads only files that its executors can reach, not the frame '{name}'"
                );
            }
            names.push(name.clone());
            session::register(&context, name, frame.clone())?;
        }
        Ok(context)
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

async fn run(frame: DataFrame, console: &Console) -> Result<SendableRecordBatchStream> {
    match &console.resources.remote {
        Some(cluster) => cluster.query(frame).await,
        None => Ok(frame.execute_stream().await?),
    }
}

async fn described(frame: DataFrame, explain: Explain, console: &Console) -> Result<String> {
    if console.resources.remote.is_some() {
        // The scheduler makes the plan. Its last row has the stages.
        let frame = frame.explain(false, explain == Explain::Analyze)?;
        let rows: Vec<_> = run(frame, console).await?.try_collect().await?;
        let stages = rows.iter().rev().find_map(|rows| {
            let plans = rows.column_by_name("plan")?.as_string_opt::<i32>()?;
            plans.iter().next_back()?
        });
        let stages = stages.ok_or_else(|| Error::bug("the scheduler gave no plan"))?;
        return Ok(format!("{}\n", stages.trim_end()));
    }
    let context = Arc::new(frame.task_ctx());
    let plan = frame.create_physical_plan().await?;
    if explain == Explain::Analyze {
        let mut rows = execute_stream(plan.clone(), context)?;
        while rows.try_next().await?.is_some() {}
    }
    Ok(explain.describe(plan.as_ref()))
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
