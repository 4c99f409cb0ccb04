//! What operators count, as DataFusion's metrics.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricValue, Time,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Figure {
    OutputRows,
    OutputBytes,
    Spills,
    SpilledBytes,
    FilesScanned,
    FilesWritten,
    FilesSpliced,
    BytesWritten,
    SievedRows,
    RowsInOrder,
    KeysFolded,
}

/// One operator's metrics. They exist before it runs, so that an executor's can be added to them.
#[derive(Clone)]
pub(super) struct Figures {
    pub set: ExecutionPlanMetricsSet,
    pub time: Time,
    counts: Arc<[(Figure, Count)]>,
}

impl Figures {
    pub(super) fn new(own: &[Figure]) -> Self {
        let (set, time) = (ExecutionPlanMetricsSet::new(), Time::new());
        MetricBuilder::new(&set).build(MetricValue::ElapsedCompute(time.clone()));
        let register = |figure: &Figure| {
            let metric = MetricBuilder::new(&set);
            let count = match figure {
                Figure::OutputRows => metric.output_rows(0),
                Figure::OutputBytes => metric.output_bytes(0),
                Figure::Spills => metric.spill_count(0),
                Figure::SpilledBytes => metric.spilled_bytes(0),
                Figure::FilesScanned => metric.global_counter("files_scanned"),
                Figure::FilesWritten => metric.global_counter("files_written"),
                Figure::FilesSpliced => metric.global_counter("files_spliced"),
                Figure::BytesWritten => metric.global_counter("bytes_written"),
                Figure::SievedRows => metric.global_counter("sieved_rows"),
                Figure::RowsInOrder => metric.global_counter("rows_in_order"),
                Figure::KeysFolded => metric.global_counter("keys_folded"),
            };
            (*figure, count)
        };
        let all = [Figure::OutputRows, Figure::OutputBytes].iter().chain(own);
        let counts = all.map(register).collect();
        Self { set, time, counts }
    }

    pub(super) fn add(&self, figure: Figure, amount: u64) {
        let counts = self.counts.iter().filter(|(own, _)| *own == figure);
        counts.for_each(|(_, count)| count.add(amount as usize));
    }
}

/// The metrics that [`Figures`] has, of every operator of a plan, in an order that copies share.
fn of_plan(plan: &dyn ExecutionPlan) -> Vec<MetricValue> {
    let metrics = plan.metrics().unwrap_or_default();
    let own = metrics.iter().map(|metric| metric.value().clone());
    // `DataSourceExec` adds this one whenever it runs.
    let own = own.filter(|value| value.name() != "batches_split");
    let below = plan.children().into_iter();
    own.chain(below.flat_map(|child| of_plan(child.as_ref())))
        .collect()
}

#[cfg(feature = "cluster")]
pub(super) fn read(plan: &dyn ExecutionPlan) -> Vec<usize> {
    of_plan(plan).iter().map(MetricValue::as_usize).collect()
}

/// Adds what was [`read`] from a copy of the plan.
pub(super) fn add(plan: &dyn ExecutionPlan, amounts: Vec<usize>) {
    for (value, amount) in of_plan(plan).into_iter().zip(amounts) {
        match value {
            MetricValue::ElapsedCompute(time) => {
                time.add_duration(Duration::from_nanos(amount as u64));
            }
            MetricValue::OutputRows(count)
            | MetricValue::OutputBytes(count)
            | MetricValue::SpillCount(count)
            | MetricValue::SpilledBytes(count)
            | MetricValue::Count { count, .. } => count.add(amount),
            _ => {}
        }
    }
}
