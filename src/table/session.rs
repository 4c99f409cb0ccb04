//! SQL over several tables and plain files, here or on a cluster.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::catalog::TableProvider;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use super::{Lake, Table};
use crate::error::{Error, Result, refuse};
use crate::exec::explain::Explain;
use crate::exec::resources::Resources;
use crate::model::as_loaded::AsLoaded;
use crate::model::is_among;
use crate::sql::{plain, session};

/// What a name in a query stands for.
#[derive(Clone, Debug)]
pub enum Relation {
    /// A zipper table, or plain Parquet, CSV or JSON Lines, at a path or a URL. A lake stands for each of its
    /// tables, under their own names.
    Path(String),
    /// Any table of DataFusion's. A cluster cannot read it.
    Provider(Arc<dyn TableProvider>),
}

/// A DataFusion context that has tables in it, and the place where its queries run.
///
/// Plan a query in [`Session::context`] with [`sql`](crate::sql) or
/// [`sql_over_time`](crate::sql_over_time), and run it with [`Session::stream`].
#[derive(Clone)]
pub struct Session {
    context: SessionContext,
    resources: Resources,
    /// Things worth knowing about the tables.
    pub notes: Vec<String>,
}

impl Session {
    /// Opens each relation under its name, and the zipper tables `as_loaded`. Times without an offset
    /// are in the zone of the first zipper table.
    pub async fn open(
        relations: Vec<(String, Relation)>,
        as_loaded: Option<AsLoaded>,
        resources: &Resources,
    ) -> Result<Self> {
        let (mut tables, mut others) = (Vec::new(), Vec::new());
        for (name, relation) in with_lakes_opened(relations).await? {
            let table = match &relation {
                Relation::Path(path) => Table::open_if_there(path.as_str()).await?,
                Relation::Provider(_) if resources.remote.is_some() => refuse!(
                    "a cluster reads only files that its executors can reach, not the frame '{name}'"
                ),
                Relation::Provider(_) => None,
            };
            match table {
                Some(table) => tables.push((name, table.with_resources(resources.clone()))),
                None => others.push((name, relation)),
            }
        }
        match (as_loaded, tables.len()) {
            (Some(_), 0) => refuse!("[`as_loaded`] needs a zipper table"),
            (Some(AsLoaded::Load(_)), 2..) => refuse!(
                "each table numbers its own loads, so with several tables give [`as_loaded`] a time"
            ),
            _ => {}
        }
        let context = match tables.first() {
            Some((_, table)) => table.context()?,
            None => session::new(resources, "UTC")?,
        };
        let mut notes = Vec::new();
        for (name, mut table) in tables {
            if let Some(when) = as_loaded {
                let own;
                (table, own) = table
                    .as_loaded(when)
                    .await
                    .map_err(|error| error.within(&name))?;
                notes.extend(own.iter().map(|note| format!("{name}: {note}")));
            }
            table.register(&context, &name).await?;
        }
        for (name, relation) in others {
            let provider = match relation {
                Relation::Path(path) => plain::provider(&context, &path).await?,
                Relation::Provider(provider) => provider,
            };
            session::register(&context, &name, provider)?;
        }
        let resources = resources.clone();
        Ok(Self {
            context,
            resources,
            notes,
        })
    }

    /// The context in which to plan queries.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs a query, on the cluster if the resources name one.
    pub async fn stream(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        match &self.resources.remote {
            Some(cluster) => cluster.query(frame).await,
            None => Ok(frame.execute_stream().await?),
        }
    }

    /// A query's plan, a line for each operator.
    pub async fn explain(&self, frame: DataFrame, explain: Explain) -> Result<String> {
        if matches!(
            frame.logical_plan(),
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        ) {
            refuse!("write EXPLAIN or pass [`explain`], but not both");
        }
        if self.resources.remote.is_some() {
            // The scheduler makes the plan. Its last row has the stages.
            let frame = frame.explain(false, explain == Explain::Analyze)?;
            let rows: Vec<_> = self.stream(frame).await?.try_collect().await?;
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
}

async fn with_lakes_opened(relations: Vec<(String, Relation)>) -> Result<Vec<(String, Relation)>> {
    let mut all: Vec<(String, Relation)> = Vec::new();
    for (name, relation) in relations {
        let lake = match &relation {
            Relation::Path(path) => Lake::open_if_there(path.as_str()).await?,
            Relation::Provider(_) => None,
        };
        let mut own = vec![(name, relation)];
        if let Some(lake) = lake {
            let tables = lake.tables().await?.into_iter();
            own = (tables.map(|(name, place)| (name, Relation::Path(place.to_string())))).collect();
        }
        // The tables of one lake may differ in case alone, and are then told apart by quotes.
        let known = all.iter().map(|(name, _)| name);
        if let Some((name, _)) = own.iter().find(|(name, _)| is_among(name, known.clone())) {
            refuse!("two tables are named '{name}'; give one of them another name");
        }
        all.extend(own);
    }
    Ok(all)
}
