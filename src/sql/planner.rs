//! Plans what may follow FROM: `as_of`, `versions`, `changes`, `diff`, `dimension` and `FOR SYSTEM_TIME`.

use std::sync::Weak;

use datafusion::catalog::CatalogProviderList;
use datafusion::common::{DFSchema, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, TableVersion,
};
use futures::FutureExt;

use super::as_of::syntax::{self, DIMENSION_SPANS, SPANS};
use super::functions;
use super::periods::{self, SystemTime};
use super::provider::History;
use crate::error::{Result, refusal, refuse};
use crate::model::sql_times::SqlTimes;
use crate::model::time::Time;

/// A server's other name for `now`, which stands for a parameter while a query is only described.
pub(crate) const ANY_TIME: &str = "zipper_any_time";
const FUNCTIONS: [&str; 7] = [
    "as_of",
    "versions",
    "changes",
    "diff",
    "dimension",
    SPANS,
    DIMENSION_SPANS,
];

/// The zipper table of that name. Planning cannot wait, and tables that were registered need no waiting.
pub(super) fn find(
    catalogs: &dyn CatalogProviderList,
    options: &ConfigOptions,
    name: &ObjectName,
) -> Result<History> {
    let reference = object_name_to_table_reference(
        name.clone(),
        options.sql_parser.enable_ident_normalization,
    )?;
    let resolved = reference.resolve(
        &options.catalog.default_catalog,
        &options.catalog.default_schema,
    );
    let schema = catalogs
        .catalog(&resolved.catalog)
        .and_then(|catalog| catalog.schema(&resolved.schema));
    let table = schema.and_then(|schema| schema.table(&resolved.table).now_or_never()?.ok()?);
    let history = table.and_then(|table| table.downcast_ref::<History>().cloned());
    history.ok_or_else(|| {
        refusal!("{name} is not a zipper table of this query, so it has no past to ask about; name one with [`table`]")
    })
}

#[derive(Debug)]
pub(super) struct Planner {
    /// The session owns the planner.
    pub catalogs: Weak<dyn CatalogProviderList>,
}

impl RelationPlanner for Planner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> PlanResult<RelationPlanning> {
        let TableFactor::Table {
            name,
            alias,
            args,
            version,
            ..
        } = &relation
        else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let function = name.to_string().to_lowercase();
        let (table, plan) = match (args, version) {
            (None, Some(TableVersion::ForSystemTimeAsOf(time))) => {
                match periods::dimension_of(name) {
                    Some(table) => {
                        let history = self.find(&table, context)?;
                        (table, dimension_at(&history, time, context)?)
                    }
                    None => {
                        let history = scanned(name.clone(), context)?;
                        (name.clone(), at_system_time(&history, time, context)?)
                    }
                }
            }
            (_, Some(version)) => Err(refusal!(
                "'{version}' is not supported on {name}; write TABLE FOR SYSTEM_TIME AS OF TIME"
            ))?,
            (Some(call), None) if FUNCTIONS.contains(&function.as_str()) => {
                self.call(&function, &call.args, context)?
            }
            _ => return Ok(RelationPlanning::Original(relation.into())),
        };
        let table = TableReference::bare(context.object_name_to_table_reference(table)?.table());
        let plan = LogicalPlanBuilder::from(plan).alias(table)?.build()?;
        Ok(RelationPlanning::Planned(
            PlannedRelation::new(plan, alias.clone()).into(),
        ))
    }
}

fn at_system_time(
    history: &History,
    clause: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let clock = history.layout.clock();
    match SystemTime::of(clause) {
        SystemTime::AsOf(at) => history.as_of(clock.tick(time(history, at, context)?)),
        SystemTime::All => history.all(),
        SystemTime::Between(from, to) => {
            let period = times(history, &[from, to], context)?;
            history.versions(
                Some(clock.tick(period[0])),
                Some(clock.period_end(period[1])),
            )
        }
        SystemTime::FromTo(from, to) => {
            let period = times(history, &[from, to], context)?;
            history.until(clock.tick(period[0]), clock.tick(period[1]))
        }
    }
}

fn dimension_at(
    history: &History,
    clause: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    match SystemTime::of(clause) {
        SystemTime::AsOf(at) => history.dimension(Some(
            history.layout.clock().tick(time(history, at, context)?),
        )),
        SystemTime::All => history.dimension(None),
        SystemTime::Between(..) | SystemTime::FromTo(..) => {
            refuse!("after dimension(TABLE) FOR SYSTEM_TIME write AS OF TIME, or ALL")
        }
    }
}

/// The table that a name with a temporal clause stands for. A CTE of the same name hides it.
fn scanned(name: ObjectName, context: &mut dyn RelationPlannerContext) -> Result<History> {
    let provider =
        if let LogicalPlan::TableScan(scan) = context.plan(syntax::table(name.clone()))? {
            source_as_provider(&scan.source).ok()
        } else {
            None
        };
    let history = provider.and_then(|provider| provider.downcast_ref::<History>().cloned());
    history.ok_or_else(|| {
        refusal!("{name} is not a zipper table, so FOR SYSTEM_TIME cannot follow it")
    })
}

impl Planner {
    fn find(&self, name: &ObjectName, context: &dyn RelationPlannerContext) -> Result<History> {
        let catalogs = self
            .catalogs
            .upgrade()
            .ok_or_else(|| crate::Error::bug("the session is gone"))?;
        find(
            catalogs.as_ref(),
            context.context_provider().options(),
            name,
        )
    }

    fn call(
        &self,
        function: &str,
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<(ObjectName, LogicalPlan)> {
        let usage = || match function {
            "as_of" => refusal!("write as_of(TABLE, TIME)"),
            "dimension" => refusal!("write dimension(TABLE)"),
            _ => refusal!("write {function}(TABLE, FROM, TO)"),
        };
        let plain = |argument| {
            if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expression)) = argument {
                Ok(expression)
            } else {
                Err(usage())
            }
        };
        let arguments = arguments.iter().map(plain).collect::<Result<Vec<_>>>()?;
        let name = match arguments.first() {
            Some(ast::Expr::Identifier(name)) => ObjectName::from(vec![name.clone()]),
            Some(ast::Expr::CompoundIdentifier(path)) => ObjectName::from(path.clone()),
            Some(ast::Expr::Value(text)) => ObjectName::from(vec![ast::Ident::new(
                text.clone().into_string().ok_or_else(usage)?,
            )]),
            _ => return Err(usage()),
        };
        let history = self.find(&name, context)?;
        if let (
            SPANS | DIMENSION_SPANS,
            [_, ast::Expr::Identifier(start), ast::Expr::Identifier(end)],
        ) = (function, &arguments[..])
        {
            if let Ok(LogicalPlan::SubqueryAlias(_)) = context.plan(syntax::table(name.clone())) {
                refuse!("{name} is not a zipper table here, so FOR SYSTEM_TIME cannot follow it");
            }
            let spans = match function {
                SPANS => history.spans(&start.value, &end.value),
                _ => history.dimension_spans(&start.value, &end.value),
            };
            return Ok((name, spans?));
        }
        let clock = history.layout.clock();
        let times = times(&history, &arguments[1..], context)?;
        let plan = match (function, &times[..]) {
            ("as_of", &[time]) => history.as_of(clock.tick(time)),
            ("versions", &[from, to]) => {
                history.versions(Some(clock.tick(from)), Some(clock.period_end(to)))
            }
            ("changes", &[from, to]) => history.changes(clock.tick(from), clock.period_end(to)),
            ("diff", &[from, to]) => history.diff(clock.tick(from), clock.tick(to)),
            ("dimension", []) => history.dimension(None),
            _ => Err(usage()),
        };
        Ok((name, plan?))
    }
}

/// A function's times, which are all the same if one is not known yet.
fn times(
    history: &History,
    times: &[&ast::Expr],
    context: &mut dyn RelationPlannerContext,
) -> Result<Vec<Time>> {
    let unknown = times
        .iter()
        .copied()
        .find(|time| time.to_string().contains(ANY_TIME));
    times
        .iter()
        .map(|own| time(history, unknown.unwrap_or(own), context))
        .collect()
}

/// A constant time, such as `'2024-04-07'`, `'yesterday'` or `current_date - 1`.
fn time(
    history: &History,
    time: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<Time> {
    let not_constant = || {
        refusal!(
            "the time {time} is not a constant; a column may follow FOR SYSTEM_TIME AS OF only on the right of an inner or left JOIN ... ON"
        )
    };
    let word = match time {
        ast::Expr::Identifier(word) => Some(word.value.clone()),
        ast::Expr::Value(text) => text.clone().into_string(),
        _ => None,
    };
    if let Some(day) = word.as_deref().and_then(Time::named_day) {
        return Ok(day);
    }
    if syntax::reads_a_column(time) {
        return Err(not_constant());
    }
    let (schema, clock, mut options) = (
        DFSchema::empty(),
        history.layout.clock(),
        context.context_provider().options().clone(),
    );
    options.execution.time_zone = Some(clock.zone.name().into());
    let planned = SqlTimes::apply(
        context.sql_to_expr(time.clone(), &schema)?,
        &schema,
        &options,
    )?;
    let simplifier = ExprSimplifier::new(
        SimplifyContext::builder()
            .with_config_options(options.into())
            .with_current_time()
            .build(),
    );
    let Expr::Literal(value, _) = simplifier.simplify(simplifier.coerce(planned, &schema)?)? else {
        return Err(not_constant());
    };
    functions::times(clock, &value.to_array()?)?
        .into_iter()
        .next()
        .flatten()
        .ok_or_else(|| refusal!("{time} gives no time; write one such as '2024-04-07'"))
}
