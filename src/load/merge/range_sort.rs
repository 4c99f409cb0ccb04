//! The upper half of the sort: merges the runs' rows of one key range.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::deduplicate::Deduplicate;
use super::task::RangeTask;
use super::{batches, skew, staged};
use crate::error::Result;
use crate::exec::rows;
use crate::load::plan::{Call, Emit, Operator};
use crate::model::layout::Layout;
use crate::model::ledger::Kind;

/// Gives one batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct RangeSort {
    pub layout: Layout,
    pub kind: Kind,
    pub ranges: usize,
    /// For changes, how to thin out a key that has too many of them.
    pub thinning: Option<Deduplicate>,
}

impl Operator for RangeSort {
    const NAME: &'static str = "RangeSort";
    type Task = RangeTask;

    fn details(&self) -> String {
        let key = self.layout.settings.key.join(", ");
        match self.ranges {
            0 => format!("by=[{key}]"),
            ranges => format!("by=[{key}], partitions={ranges}"),
        }
    }

    fn schema(&self) -> SchemaRef {
        batches::sorted_schema(&self.layout, self.kind)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let bounds = call.task.range.bounds(&self.layout)?;
        let runs = call.task.runs.iter();
        let fetched = runs.map(|run| staged::fetch(call.workspace, &self.layout, &bounds, run));
        let (rows, origins): (Vec<_>, Vec<_>) = match &self.thinning {
            Some(thinning) if call.task.may_be_skewed() => skew::earliest(call, thinning, fetched)?,
            _ => fetched.collect::<Result<_>>()?,
        };
        let bytes: u64 = rows.iter().map(rows::size).sum();
        call.memory.grow(bytes as usize);
        let sorted = staged::sorted(&self.layout, self.kind, &rows, &origins)?;
        call.shared().staged = rows;
        call.shared().origins = origins;
        emit(sorted)
    }
}
