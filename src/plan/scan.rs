//! A leaf as a `DataSource`.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, Partitioning, SplitPoint};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Plan;
use super::figures::{Figure, Figures};
use super::keyed::Keyed;
use super::task::{Emit, Task, WantedKeys};
use crate::error::{Error, Result};
use crate::model::layout::Layout;
use crate::store::ranges::KeyRange;

pub(crate) trait Source: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// What it counts, beside its rows, bytes and time.
    const FIGURES: &'static [Figure] = &[];
    /// What one partition reads.
    type Share: Serialize + DeserializeOwned + Send + Sync;

    /// What follows the name when the plan is shown.
    fn details(&self) -> String {
        String::new()
    }

    fn schema(&self) -> SchemaRef;

    /// The table's layout and where its rows have their keys, if its shares are ranges of those.
    fn keys(&self) -> Option<(&Layout, Keyed)> {
        None
    }

    fn range(_share: &Self::Share) -> Option<&KeyRange> {
        None
    }

    /// It runs on a thread that may block.
    fn read(&self, share: &Self::Share, task: &Task, emit: Emit<'_>) -> Result<()>;

    fn scan(self, shares: impl IntoIterator<Item = Self::Share>) -> Plan {
        Scan::plan(self, shares.into_iter().map(Some).collect())
    }
}

pub(crate) struct Scan<S: Source> {
    pub source: Arc<S>,
    /// `None` for a partition that is another executor's.
    pub shares: Arc<[Option<Arc<S::Share>>]>,
    partitioning: Partitioning,
    wanted_keys: Option<RecordBatch>,
    figures: Figures,
}

/// The partitions that one executor is to run.
struct OnlyPartitions(Vec<usize>);

/// A fresh copy of a plan whose leaves know only of these partitions. All keep their numbers.
#[cfg(feature = "cluster")]
pub(crate) fn only_partitions(plan: Plan, partitions: Vec<usize>) -> PlanResult<Plan> {
    use datafusion::common::tree_node::{Transformed, TreeNode};

    let only = Arc::new(OnlyPartitions(partitions));
    let trimmed = plan.transform_up(|node| {
        let trimmed = node.with_new_state(only.clone());
        Ok(trimmed.map_or_else(|| Transformed::no(node), Transformed::yes))
    });
    Ok(trimmed?.data)
}

impl<S: Source> Scan<S> {
    pub(crate) fn plan(source: S, shares: Vec<Option<S::Share>>) -> Plan {
        let shares = shares.into_iter().map(|share| share.map(Arc::new));
        DataSourceExec::from_data_source(Self::new(source.into(), shares.collect()))
    }

    fn new(source: Arc<S>, shares: Arc<[Option<Arc<S::Share>>]>) -> Self {
        let (cuts, keyed) = match source.keys() {
            Some((layout, keyed)) => (Self::cuts(layout, &shares), keyed.in_ranges()),
            None => (None, Keyed::default()),
        };
        Self {
            partitioning: keyed.partitioning(&source.schema(), shares.len(), cuts),
            source,
            shares,
            wanted_keys: None,
            figures: Figures::new(S::FIGURES),
        }
    }

    fn cuts(layout: &Layout, shares: &[Option<Arc<S::Share>>]) -> Option<Vec<SplitPoint>> {
        let later = shares.get(1..)?.iter();
        let firsts = later.map(|share| S::range(share.as_ref()?)?.from.as_ref());
        let firsts: Vec<_> = firsts.collect::<Option<_>>()?;
        let columns = layout.codec.arrays(firsts.iter().copied()).ok()?;
        let cut = |row| {
            let value = |column| ScalarValue::try_from_array(column, row).ok();
            let values = columns.iter().map(AsRef::as_ref).map(value);
            values.collect::<Option<_>>().map(SplitPoint::new)
        };
        (0..firsts.len()).map(cut).collect()
    }
}

impl<S: Source> fmt::Debug for Scan<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl<S: Source> DataSource for Scan<S> {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let share = self.shares.get(partition).cloned().flatten();
        let share = share.ok_or_else(|| Error::bug("a scan lacks a partition"))?;
        let mut task = Task::new(S::NAME, partition, context, &[], &self.figures);
        task.wanted_keys = self.wanted_keys.clone();
        let source = self.source.clone();
        let batches = task.blocking(move |task, emit| source.read(&share, task, emit));
        Ok(task.measured(self.source.schema(), batches))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (details, partitions) = (self.source.details(), self.shares.len());
        write!(f, "{}{details}, partitions={partitions}", S::NAME)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.partitioning.clone()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.source.schema())
    }

    fn partition_statistics(&self, _: Option<usize>) -> PlanResult<Arc<Statistics>> {
        Ok(Statistics::new_unknown(&self.source.schema()).into())
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.figures.set.clone()
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> PlanResult<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn DataSource>> {
        if let Some(WantedKeys(keys)) = state.downcast_ref() {
            return Some(Arc::new(Self {
                source: self.source.clone(),
                shares: self.shares.clone(),
                partitioning: self.partitioning.clone(),
                wanted_keys: Some(keys.clone()),
                figures: self.figures.clone(),
            }));
        }
        let OnlyPartitions(kept) = state.downcast_ref()?;
        let shares = self.shares.iter().enumerate();
        let shares = shares.map(|(nth, share)| share.clone().filter(|_| kept.contains(&nth)));
        Some(Arc::new(Self::new(self.source.clone(), shares.collect())))
    }
}
