//! A plan as text, with or without the figures of a run.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;

/// The figures that are shown, of the dozens that DataFusion's operators keep.
const FIGURES: [&str; 16] = [
    "output_rows",
    "elapsed_compute",
    "output_bytes",
    "spill_count",
    "spilled_bytes",
    "files_written",
    "files_spliced",
    "bytes_written",
    "sieved_rows",
    "rows_in_order",
    "keys_folded",
    "files_scanned",
    "files_pruned",
    "bytes_read",
    // A scan of plain Parquet files has its own names for the last two.
    "files_ranges_pruned_statistics",
    "bytes_scanned",
];

/// How much to say of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Explain {
    /// Describe the plan, and run nothing.
    Plan,
    /// Run the plan, then describe it with each operator's figures.
    Analyze,
}

impl Explain {
    /// A line for each operator. For [`Explain::Analyze`] the plan must have run.
    pub(crate) fn describe(self, plan: &dyn ExecutionPlan) -> String {
        let display = match self {
            Self::Plan => DisplayableExecutionPlan::new(plan),
            Self::Analyze => DisplayableExecutionPlan::with_metrics(plan)
                .set_metric_names(FIGURES.map(String::from).into()),
        };
        display.indent(false).to_string()
    }
}
