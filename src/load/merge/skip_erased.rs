//! Drops the rows of keys that `erase` removed for good.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::batches;
use crate::error::Result;
use crate::load::fields;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::plan::{Batches, Finding, Keyed, Operator, Task};
use crate::store::commit::erased::Erased;

#[derive(Serialize, Deserialize)]
pub(crate) struct SkipErased {
    pub(super) layout: Layout,
    pub(super) kind: Kind,
    /// The file of erased keys, and its checksum.
    pub(super) file: (String, u32),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub rows: u64,
}

impl Finding for Skipped {
    fn add(&mut self, next: Self) {
        self.rows += next.rows;
    }
}

impl Operator for SkipErased {
    const NAME: &'static str = "SkipErasedExec";

    fn schema(&self) -> SchemaRef {
        batches::rows_schema(&self.layout, self.kind)
    }

    fn gives(&self) -> Keyed {
        batches::keyed(&self.layout).in_ranges().sorted()
    }

    fn needs(&self, _: usize) -> Keyed {
        batches::keyed(&self.layout).sorted()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        Ok(task.blocking(move |task, emit| {
            let erased = Erased::read(&task.workspace()?.storage, Some(&self.file))?;
            Task::wait_for(task.input(0)?).try_for_each(|batch| {
                let batch = batch?;
                let keys = fields::keys(&self.layout, &batch);
                let is_erased = BooleanArray::from(erased.holds(&self.layout, keys)?);
                let rows = is_erased.true_count() as u64;
                task.report(Skipped { rows });
                emit(filter_record_batch(&batch, &not(&is_erased)?)?)
            })
        }))
    }
}
