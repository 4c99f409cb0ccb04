//! `--explain`, for every command that is a plan.

use clap::{Args, ValueEnum};

use crate::exec::explain::Explain;

#[derive(Clone, Copy, ValueEnum)]
enum Detail {
    Plan,
    Analyze,
}

#[derive(Args, Clone, Copy)]
pub(super) struct ExplainFlag {
    /// Print the plan without running it; --explain=analyze runs it, and prints each operator's rows, time, bytes, spills and files pruned
    #[arg(
        long,
        value_name = "plan|analyze",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "plan",
        ignore_case = true,
        hide_possible_values = true
    )]
    explain: Option<Detail>,
}

impl ExplainFlag {
    pub(super) fn wanted(self) -> Option<Explain> {
        self.explain.map(|detail| match detail {
            Detail::Plan => Explain::Plan,
            Detail::Analyze => Explain::Analyze,
        })
    }
}
