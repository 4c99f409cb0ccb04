//! What an operator counts, in a form that can be sent back from an executor.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Figure {
    OutputRows,
    OutputBytes,
    Nanoseconds,
    Spills,
    SpilledBytes,
    FilesPruned,
    FilesScanned,
    FilesWritten,
    BytesWritten,
    SievedRows,
    RowsInOrder,
    KeysFolded,
}

#[derive(Debug, Default)]
pub(super) struct Figures(Mutex<BTreeMap<Figure, u64>>);

impl Figures {
    pub(super) fn add(&self, figure: Figure, amount: u64) {
        let mut sums = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *sums.entry(figure).or_default() += amount;
    }

    pub(super) fn all(&self) -> Vec<(Figure, u64)> {
        let sums = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sums.clone().into_iter().collect()
    }

    pub(super) fn metrics(&self) -> MetricsSet {
        let set = ExecutionPlanMetricsSet::new();
        for (figure, sum) in self.all() {
            let metric = MetricBuilder::new(&set);
            let count = match figure {
                Figure::Nanoseconds => {
                    let time = Duration::from_nanos(sum);
                    metric.elapsed_compute(0).add_duration(time);
                    continue;
                }
                Figure::OutputRows => metric.output_rows(0),
                Figure::OutputBytes => metric.output_bytes(0),
                Figure::Spills => metric.spill_count(0),
                Figure::SpilledBytes => metric.spilled_bytes(0),
                Figure::FilesPruned => metric.global_counter("files_pruned"),
                Figure::FilesScanned => metric.global_counter("files_scanned"),
                Figure::FilesWritten => metric.global_counter("files_written"),
                Figure::BytesWritten => metric.global_counter("bytes_written"),
                Figure::SievedRows => metric.global_counter("sieved_rows"),
                Figure::RowsInOrder => metric.global_counter("rows_in_order"),
                Figure::KeysFolded => metric.global_counter("keys_folded"),
            };
            count.add(sum as usize);
        }
        set.clone_inner()
    }
}
