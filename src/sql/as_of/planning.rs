//! Puts the operator in the place of each join that it can do.
//!
//! This happens once a plan is optimized, so the optimizer sees only ordinary joins, and moves
//! filters and projections through them as it always does.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, NullEquality};
use datafusion::error::Result as PlanResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, Join, LogicalPlan, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use super::condition::{AsOfCondition, ColumnsRead, JoinKind, OVERLAPS, Side};
use super::exec::AsOfJoinExec;

/// The same session, able to run the operator.
pub(crate) fn with_operator(state: SessionState) -> SessionState {
    let usual = state.query_planner().clone();
    let id = state.session_id().to_owned();
    SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_query_planner(Arc::new(AsOfPlanner { usual }))
        .build()
}

/// Whether a plan has a join that the operator may take over.
pub(crate) fn is_wanted(plan: &LogicalPlan) -> PlanResult<bool> {
    has(plan, |node| {
        let LogicalPlan::Join(Join {
            filter: Some(filter),
            ..
        }) = node
        else {
            return false;
        };
        split_conjunction(filter)
            .into_iter()
            .any(|part| overlap_arguments(part).is_some())
    })
}

fn has(plan: &LogicalPlan, is_it: impl Fn(&LogicalPlan) -> bool) -> PlanResult<bool> {
    let stop = |node: &LogicalPlan| {
        Ok(if is_it(node) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    Ok(plan.apply_with_subqueries(stop)? == TreeNodeRecursion::Stop)
}

fn overlap_arguments(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == OVERLAPS => Some(&call.args),
        _ => None,
    }
}

#[derive(Debug)]
struct AsOfPlanner {
    usual: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for AsOfPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        // Only the caller's planner knows the caller's own nodes.
        if !is_wanted(plan)? || has(plan, |node| matches!(node, LogicalPlan::Extension(_)))? {
            return self.usual.create_physical_plan(plan, session).await;
        }
        let plan = plan
            .clone()
            .transform_down_with_subqueries(replace_join)?
            .data;
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(JoinPlanner)])
            .create_physical_plan(&plan, session)
            .await
    }
}

fn replace_join(plan: LogicalPlan) -> PlanResult<Transformed<LogicalPlan>> {
    match plan {
        // The join need not gather the columns that a projection would drop.
        LogicalPlan::Projection(mut projection) => {
            if let LogicalPlan::Join(join) = projection.input.as_ref() {
                let used: HashSet<_> = projection.expr.iter().flat_map(Expr::column_refs).collect();
                if let Some(node) = AsOfJoin::plan(join, places(&join.schema, used)?)? {
                    projection.input = node.into();
                }
            }
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        }
        LogicalPlan::Join(join) => {
            let node = AsOfJoin::plan(&join, (0..join.schema.fields().len()).collect())?;
            Ok(Transformed::yes(node.unwrap_or(LogicalPlan::Join(join))))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn places(schema: &DFSchema, columns: HashSet<&Column>) -> PlanResult<Vec<usize>> {
    let places = columns
        .into_iter()
        .map(|column| schema.index_of_column(column));
    let mut places = places.collect::<PlanResult<Vec<_>>>()?;
    places.sort_unstable();
    places.dedup();
    Ok(places)
}

fn project(schema: &DFSchema, places: &[usize]) -> PlanResult<DFSchemaRef> {
    let fields = places.iter().map(|place| {
        let (table, field) = schema.qualified_field(*place);
        (table.cloned(), field.clone())
    });
    Ok(DFSchema::new_with_metadata(fields.collect(), Default::default())?.into())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct AsOfJoin {
    facts: Arc<LogicalPlan>,
    versions: Arc<LogicalPlan>,
    condition: AsOfCondition<Expr>,
    filter_schema: DFSchemaRef,
    schema: DFSchemaRef,
}

impl AsOfJoin {
    /// `None` if the operator cannot do this join.
    fn plan(join: &Join, output_columns: Vec<usize>) -> PlanResult<Option<LogicalPlan>> {
        let Some((kind, filter)) = JoinKind::of(join.join_type).zip(join.filter.as_ref()) else {
            return Ok(None);
        };
        let (left, right) = (join.left.schema(), join.right.schema());
        let reads_only = |side: &DFSchema, exprs: &[Expr]| {
            exprs
                .iter()
                .flat_map(Expr::column_refs)
                .all(|column| side.has_column(column))
        };
        let mut parts = split_conjunction(filter);
        let search = parts.iter().enumerate().find_map(|(place, part)| {
            let (span, time) = overlap_arguments(part)?.split_first_chunk::<2>()?;
            let fits = reads_only(right, span) && reads_only(left, time) && !time.is_empty();
            fits.then_some((place, span, time))
        });
        let Some((place, [start, until], time)) = search else {
            return Ok(None);
        };
        parts.remove(place);
        for (fact, version) in &join.on {
            let kind = fact.get_type(left)?;
            if kind.is_nested() || kind.is_floating() || kind != version.get_type(right)? {
                return Ok(None);
            }
        }
        // A scalar subquery is planned from the expressions that a node offers, and this one offers none.
        let mut has_subquery = false;
        LogicalPlan::Join(join.clone()).apply_subqueries(|_| {
            has_subquery = true;
            Ok(TreeNodeRecursion::Stop)
        })?;
        if has_subquery || join.null_equality == NullEquality::NullEqualsNull {
            return Ok(None);
        }

        let equalities = join
            .on
            .iter()
            .map(|(fact, version)| fact.clone().eq(version.clone()));
        let filter = conjunction(equalities.chain(parts.into_iter().cloned()));
        let both = left.join(right)?;
        let filter_columns = places(&both, filter.iter().flat_map(Expr::column_refs).collect())?;
        let (fact_keys, version_keys) = join.on.iter().cloned().unzip();
        let node = Self {
            facts: join.left.clone(),
            versions: join.right.clone(),
            filter_schema: project(&both, &filter_columns)?,
            schema: project(&join.schema, &output_columns)?,
            condition: AsOfCondition {
                kind,
                facts: Side {
                    keys: fact_keys,
                    from: time[0].clone(),
                    until: time.get(1).cloned(),
                },
                versions: Side {
                    keys: version_keys,
                    from: start.clone(),
                    until: Some(until.clone()),
                },
                filter,
                filter_columns,
                output_columns,
            },
        };
        Ok(Some(LogicalPlan::Extension(Extension {
            node: Arc::new(node),
        })))
    }
}

/// DataFusion asks for an order of nodes, though schemas have none.
impl PartialOrd for AsOfJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for AsOfJoin {
    fn name(&self) -> &str {
        "AsOfJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.facts, &self.versions]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// None is offered, because nothing is rewritten any more.
    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} AsOfJoin", self.condition.kind)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> PlanResult<Self> {
        Ok(Self {
            facts: inputs[0].clone().into(),
            versions: inputs[1].clone().into(),
            ..self.clone()
        })
    }
}

struct JoinPlanner;

#[async_trait]
impl ExtensionPlanner for JoinPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        planning: &PhysicalPlanningContext,
    ) -> PlanResult<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(join), [facts, versions]) = (node.as_any().downcast_ref::<AsOfJoin>(), inputs)
        else {
            return Ok(None);
        };
        let condition = join.condition.convert(|expr, scope| {
            let schema = match scope {
                ColumnsRead::Facts => join.facts.schema(),
                ColumnsRead::Versions => join.versions.schema(),
                ColumnsRead::Filter => &join.filter_schema,
            };
            datafusion::physical_expr::create_physical_expr(
                expr,
                schema,
                session.execution_props(),
                planning,
            )
        })?;
        Ok(Some(Arc::new(AsOfJoinExec::new(
            condition.into(),
            facts.clone(),
            versions.clone(),
        )?)))
    }
}
