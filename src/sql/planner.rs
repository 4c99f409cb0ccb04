//! Temporal SQL: `as_of`, `versions`, `changes`, `diff` and `FOR SYSTEM_TIME AS OF`.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Arc, Weak};

use datafusion::catalog::CatalogProviderList;
use datafusion::common::{DFSchema, SchemaError, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, TableVersion,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use futures::FutureExt;

use super::joins::SPANS;
use super::provider::History;
use super::{functions, joins};
use crate::error::{Result, refusal, refuse};
use crate::model::dialect::Temporal;
use crate::model::same_name;
use crate::model::sql_times::SqlTimes;
use crate::model::time::Time;

/// Teaches a session the temporal functions, unless it knows them.
pub(crate) fn install(context: &SessionContext) -> Result<()> {
    let state = context.state_ref();
    if !state
        .read()
        .scalar_functions()
        .contains_key(functions::TICK)
    {
        functions::all()
            .into_iter()
            .for_each(|function| context.register_udf(function));
        let catalogs = Arc::downgrade(state.read().catalog_list());
        context.register_relation_planner(Arc::new(Planner { catalogs }))?;
    }
    Ok(())
}

/// Runs DataFusion SQL in which `FOR SYSTEM_TIME AS OF` may follow any table that was registered with
/// [`Table::register`](crate::Table::register). Of several statements, the last one's rows are returned.
///
/// `SessionContext::sql` knows `as_of`, `versions`, `changes` and `diff` too, but its parser rejects that clause.
pub async fn sql(context: &SessionContext, query: &str) -> Result<DataFrame> {
    install(context)?;
    let tokens =
        Tokenizer::new(&Temporal, query.trim_start_matches('\u{FEFF}')).tokenize_with_location();
    let (tokens, mut last) = (tokens.map_err(|error| refusal!("{error}"))?, None);
    for statement in 0..parse(&tokens)?.len() {
        last = Some(
            context
                .execute_logical_plan(plan_in_any_case(context, &tokens, statement).await?)
                .await?,
        );
    }
    last.ok_or_else(|| refusal!("the query is empty"))
}

fn parse(tokens: &[TokenWithSpan]) -> PlanResult<VecDeque<Statement>> {
    DFParserBuilder::new(tokens.to_vec())
        .with_dialect(&Temporal)
        .build()?
        .parse_statements()
}

async fn plan(
    context: &SessionContext,
    tokens: &[TokenWithSpan],
    statement: usize,
) -> PlanResult<LogicalPlan> {
    let state = context.state();
    let mut statement = parse(tokens)?
        .remove(statement)
        .ok_or_else(|| crate::Error::bug("a statement is gone"))?;
    check_tables(context, &state, &statement)?;
    joins::rewrite(&mut statement, &|name| {
        find(state.catalog_list().as_ref(), state.config_options(), name)
    })?;
    state.statement_to_plan(statement).await
}

/// Of a table that is missing, DataFusion says only that it found no `datafusion.public.NAME`.
fn check_tables(
    context: &SessionContext,
    state: &SessionState,
    statement: &Statement,
) -> Result<()> {
    let Statement::Statement(query) = statement else {
        return Ok(());
    };
    // These leave out the names that WITH gives, but take in those of table functions.
    let references = state.resolve_table_references(statement)?;
    let options = state.config_options();
    let mut visitor = PlainTables(Vec::new());
    let _ = ast::Visit::visit(query, &mut visitor);
    for name in visitor.0 {
        let table =
            object_name_to_table_reference(name, options.sql_parser.enable_ident_normalization)?;
        if table.schema().is_some()
            || !references.contains(&table)
            || context.table_exist(table.clone())?
        {
            continue;
        }
        let mut known = state.schema_for_ref(table.clone())?.table_names();
        known.sort_by_key(|name| (name.to_lowercase(), name.clone()));
        known.dedup_by(|a, b| same_name(a, b));
        let others = if known.is_empty() {
            String::new()
        } else {
            format!(", only {}", known.join(", "))
        };
        refuse!("there is no table '{table}'{others}; add it with [`table`] {table}=PATH");
    }
    Ok(())
}

/// The names after FROM and JOIN that are not calls.
struct PlainTables(Vec<ObjectName>);

impl ast::Visitor for PlainTables {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table {
            name, args: None, ..
        } = relation
        {
            self.0.push(name.clone());
        }
        ControlFlow::Continue(())
    }
}

/// Plans a statement, with as few of its names respelled as will do.
async fn plan_in_any_case(
    context: &SessionContext,
    typed: &[TokenWithSpan],
    statement: usize,
) -> Result<LogicalPlan> {
    let mut tokens = typed.to_vec();
    let mut planned = loop {
        match plan(context, &tokens, statement).await {
            Err(error) if respell(&mut tokens, &error) => {}
            planned => break planned?,
        }
    };
    // The same name in a subquery may have meant a column there, and would now mean the outer one.
    for place in 0..tokens.len() {
        if tokens[place] != typed[place] {
            let respelled = std::mem::replace(&mut tokens[place], typed[place].clone());
            match plan(context, &tokens, statement).await {
                Ok(as_typed) => planned = as_typed,
                Err(_) => tokens[place] = respelled,
            }
        }
    }
    Ok(planned)
}

/// DataFusion lowers unquoted names, so `id` would miss a column spelled `Id`. Where that is the
/// error, this quotes the name as the column spells it, and says so.
fn respell(tokens: &mut [TokenWithSpan], error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(error, _) = error.find_root() else {
        return false;
    };
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = error.as_ref()
    else {
        return false;
    };
    let is_meant = |valid: &&datafusion::common::Column| {
        valid.name != field.name
            && same_name(&valid.name, &field.name)
            && (field.relation.is_none() || field.relation == valid.relation)
    };
    let Some(meant) = valid_fields.iter().find(is_meant) else {
        return false;
    };
    let places: Vec<_> = (0..tokens.len())
        .filter(|place| !matches!(tokens[*place].token, Token::Whitespace(_)))
        .collect();
    let mut has_changed = false;
    for (index, &place) in places.iter().enumerate() {
        let near = |offset: isize| {
            index
                .checked_add_signed(offset)
                .and_then(|index| places.get(index))
                .map(|place| &tokens[*place].token)
        };
        let is_name = |token: Option<&Token>, name: &str| matches!(token, Some(Token::Word(word)) if same_name(&word.value, name));
        let is_bare = matches!(near(0), Some(Token::Word(word)) if word.quote_style.is_none());
        // Not a function, a typed literal or a table.
        let is_column = !matches!(
            near(1),
            Some(Token::LParen | Token::SingleQuotedString(_) | Token::Period)
        ) && !is_name(near(-1), "from");
        let is_of_relation = match &field.relation {
            Some(relation) => {
                near(-1) == Some(&Token::Period) && is_name(near(-2), relation.table())
            }
            None => near(-1) != Some(&Token::Period),
        };
        if is_bare && is_name(near(0), &field.name) && is_column && is_of_relation {
            (tokens[place].token, has_changed) = (Token::make_word(&meant.name, Some('"')), true);
        }
    }
    has_changed
}

/// The zipper table of that name. Planning cannot wait, and tables that were registered need no waiting.
fn find(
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
struct Planner {
    /// The session owns the planner.
    catalogs: Weak<dyn CatalogProviderList>,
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
                let history = scanned(&relation, context)?;
                let tick = history
                    .layout
                    .clock()
                    .tick(self::time(&history, time, context)?);
                (name.clone(), history.as_of(tick)?)
            }
            (_, Some(version)) => Err(refusal!(
                "'{version}' is not supported on {name}; write TABLE FOR SYSTEM_TIME AS OF TIME"
            ))?,
            (Some(call), None)
                if ["as_of", "versions", "changes", "diff", SPANS].contains(&function.as_str()) =>
            {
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

/// The table that a name with a temporal clause stands for. A CTE of the same name hides it.
fn scanned(relation: &TableFactor, context: &mut dyn RelationPlannerContext) -> Result<History> {
    let mut plain = relation.clone();
    if let TableFactor::Table { version, alias, .. } = &mut plain {
        (*version, *alias) = (None, None);
    }
    let name = plain.to_string();
    let provider = if let LogicalPlan::TableScan(scan) = context.plan(plain)? {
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
    fn call(
        &self,
        function: &str,
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<(ObjectName, LogicalPlan)> {
        let usage = || {
            refusal!(
                "write {function}(TABLE, {})",
                if function == "as_of" {
                    "TIME"
                } else {
                    "FROM, TO"
                }
            )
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
        let catalogs = self
            .catalogs
            .upgrade()
            .ok_or_else(|| crate::Error::bug("the session is gone"))?;
        let history = find(
            catalogs.as_ref(),
            context.context_provider().options(),
            &name,
        )?;
        if let (SPANS, [_, ast::Expr::Identifier(start), ast::Expr::Identifier(end)]) =
            (function, &arguments[..])
        {
            if let Ok(LogicalPlan::SubqueryAlias(_)) = context.plan(joins::table(name.clone())) {
                refuse!("{name} is not a zipper table here, so FOR SYSTEM_TIME cannot follow it");
            }
            return Ok((name, history.spans(&start.value, &end.value)?));
        }
        let clock = history.layout.clock();
        let times = arguments[1..]
            .iter()
            .map(|argument| time(&history, argument, context))
            .collect::<Result<Vec<_>>>()?;
        let plan = match (function, &times[..]) {
            ("as_of", &[time]) => history.as_of(clock.tick(time)),
            ("versions", &[from, to]) => {
                history.versions(Some(clock.tick(from)), Some(clock.period_end(to)))
            }
            ("changes", &[from, to]) => history.changes(clock.tick(from), clock.period_end(to)),
            ("diff", &[from, to]) => history.diff(clock.tick(from), clock.tick(to)),
            _ => Err(usage()),
        };
        Ok((name, plan?))
    }
}

/// A constant time, such as `'2024-04-07'` or `current_date - 1`.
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
    if joins::reads_a_column(time) {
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
