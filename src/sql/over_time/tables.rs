//! In a query over time, a zipper table's name stands for its rows on each day.

use datafusion::common::TableReference;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::sql::sqlparser::ast::{Ident, TableAlias, TableFactor};

use crate::sql::provider::History;

/// The alias under which this planner asks what a name means, and to which it does not answer.
const PROBE: &str = "zipper_probe";

/// Plans a zipper table as a scan of the source's columns alone, as `as_of` would show it.
#[derive(Debug)]
pub(crate) struct EachDay;

/// The zipper table that a scan reads.
pub(crate) fn history(scan: &TableScan) -> Option<History> {
    source_as_provider(&scan.source)
        .ok()?
        .downcast_ref()
        .cloned()
}

/// The table, if this node is one that [`EachDay`] planned. Until a plan is optimized, no other
/// scan has a projection.
pub(super) fn on_each_day(node: &LogicalPlan) -> Option<(&TableReference, History)> {
    match node {
        LogicalPlan::TableScan(scan) if scan.projection.is_some() => {
            Some((&scan.table_name, history(scan)?))
        }
        _ => None,
    }
}

impl RelationPlanner for EachDay {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> PlanResult<RelationPlanning> {
        let mut probe = relation.clone();
        let TableFactor::Table {
            alias,
            args: None,
            version: None,
            ..
        } = &mut probe
        else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let given = alias.replace(TableAlias {
            explicit: true,
            name: Ident::new(PROBE),
            columns: Vec::new(),
            at: None,
        });
        if given.as_ref().is_none_or(|alias| alias.name.value != PROBE)
            && let LogicalPlan::SubqueryAlias(meant) = context.plan(probe)?
            && let LogicalPlan::TableScan(scan) = meant.input.as_ref()
            && let Some(history) = history(scan)
        {
            let columns = Some(history.layout.source_columns());
            let rows =
                LogicalPlanBuilder::scan(scan.table_name.clone(), scan.source.clone(), columns)?;
            return Ok(RelationPlanning::Planned(
                PlannedRelation::new(rows.build()?, given).into(),
            ));
        }
        Ok(RelationPlanning::Original(relation.into()))
    }
}
