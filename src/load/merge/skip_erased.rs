//! Drops the rows of keys that `erase` removed for good.

use arrow::array::BooleanArray;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::batches;
use super::task::RangeTask;
use crate::error::Result;
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::store::commit::erased::Erased;

#[derive(Serialize, Deserialize)]
pub(crate) struct SkipErased {
    pub(super) layout: Layout,
    pub(super) kind: Kind,
    /// The file of erased keys, and its checksum.
    pub(super) file: (String, u32),
}

impl Operator for SkipErased {
    const NAME: &'static str = "SkipErased";
    type Task = RangeTask;

    fn schema(&self) -> SchemaRef {
        batches::sorted_schema(&self.layout, self.kind)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let erased = Erased::read(&call.workspace.storage, Some(&self.file))?;
        call.for_each(0, |batch| {
            let keys = fields::keys(&self.layout, &batch);
            let is_erased = BooleanArray::from(erased.holds(&self.layout, keys)?);
            call.report().erased += is_erased.true_count() as u64;
            emit(filter_record_batch(&batch, &not(&is_erased)?)?)
        })
    }
}
