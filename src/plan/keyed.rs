//! How rows are laid out by key, in DataFusion's terms.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::{Partitioning, RangePartitioning, SplitPoint};

/// What an operator gives, or needs of an input. The default says nothing.
#[derive(Clone, Default)]
pub(crate) struct Keyed {
    columns: Vec<usize>,
    is_in_ranges: bool,
    is_sorted: bool,
}

impl Keyed {
    pub(crate) fn by(columns: impl IntoIterator<Item = usize>) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Each partition is a range of keys.
    pub(crate) fn in_ranges(mut self) -> Self {
        self.is_in_ranges = true;
        self
    }

    pub(crate) fn sorted(mut self) -> Self {
        self.is_sorted = true;
        self
    }

    fn expressions(&self, schema: &Schema) -> Vec<Arc<dyn PhysicalExpr>> {
        let column =
            |place: &usize| Arc::new(Column::new(schema.field(*place).name(), *place)) as _;
        self.columns.iter().map(column).collect()
    }

    fn key_order(&self, schema: &Schema) -> Option<LexOrdering> {
        let columns = self.expressions(schema).into_iter();
        LexOrdering::new(columns.map(PhysicalSortExpr::new_default))
    }

    pub(super) fn ordering(&self, schema: &Schema) -> Option<LexOrdering> {
        self.key_order(schema).filter(|_| self.is_sorted)
    }

    pub(super) fn equivalences(&self, schema: SchemaRef) -> EquivalenceProperties {
        let ordering = self.ordering(&schema);
        EquivalenceProperties::new_with_orderings(schema, ordering)
    }

    pub(super) fn distribution(&self, schema: &Schema) -> Distribution {
        match self.is_in_ranges && !self.columns.is_empty() {
            true => Distribution::KeyPartitioned(self.expressions(schema)),
            false => Distribution::UnspecifiedDistribution,
        }
    }

    /// `cuts` are the keys between the partitions, if those are ranges.
    pub(super) fn partitioning(
        &self,
        schema: &Schema,
        count: usize,
        cuts: Option<Vec<SplitPoint>>,
    ) -> Partitioning {
        match self.key_order(schema).zip(cuts) {
            Some((order, cuts)) if self.is_in_ranges => {
                Partitioning::Range(RangePartitioning::new(order, cuts))
            }
            _ => Partitioning::UnknownPartitioning(count),
        }
    }
}
