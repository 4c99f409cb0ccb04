//! `--explain`, for every command that is a plan.

use clap::Args;

use crate::Explain;

#[derive(Args, Clone, Copy)]
pub(super) struct ExplainFlag {
    /// Print the plan without running it; --explain=analyze runs it, and prints each operator's rows, time, bytes, spills and files pruned
    #[arg(long, value_name = "plan|analyze", num_args = 0..=1, require_equals = true, default_missing_value = "plan")]
    pub explain: Option<Explain>,
}
