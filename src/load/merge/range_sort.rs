//! The upper half of the sort: reads the runs' rows of one range of keys, and merges them.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::execution_plan::EmissionType;
use serde::{Deserialize, Serialize};

use super::batches::{self, Unsorted};
use crate::error::Result;
use crate::exec::rows;
use crate::load::staged::{SortedRun, run_keys};
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::plan::{Batches, Emit, Keyed, Operator, Source, Task, later};
use crate::store::ranges::KeyRange;

/// Each batch is in key order.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunScan {
    pub layout: Layout,
    pub kind: Kind,
}

impl Source for RunScan {
    const NAME: &'static str = "sorted runs";
    /// The runs are in input order.
    type Share = (KeyRange, Vec<SortedRun>);

    fn schema(&self) -> SchemaRef {
        batches::rows_schema(&self.layout, self.kind)
    }

    fn keys(&self) -> Option<(&Layout, Keyed)> {
        Some((&self.layout, batches::keyed(&self.layout)))
    }

    fn range((range, _): &Self::Share) -> Option<&KeyRange> {
        Some(range)
    }

    fn read(&self, (range, runs): &Self::Share, task: &Task, emit: Emit<'_>) -> Result<()> {
        let layout = &self.layout;
        let (bounds, schema) = (range.bounds(layout)?, self.schema());
        for run in runs {
            let batch = run.block.fetch(&task.workspace()?.storage)?;
            let keys = layout.codec.keys(&run_keys(layout, &batch, run.is_slim))?;
            let within = bounds.rows_of(&keys);
            let batch = if within.len() * 2 < batch.num_rows() {
                // A slice would keep the whole run in memory.
                let rows = UInt32Array::from_iter_values(within.start as u32..within.end as u32);
                take_record_batch(&batch, &rows)?
            } else {
                batch.slice(within.start, within.len())
            };
            emit(batches::of_staged(
                layout,
                &schema,
                &batch,
                run.is_slim,
                run.input,
            )?)?;
        }
        Ok(())
    }
}

/// The rows of one key keep their order.
#[derive(Serialize, Deserialize)]
pub(crate) struct RangeSort {
    pub layout: Layout,
    pub kind: Kind,
    /// Whether it gives blocks of rows with their values in order, as suits a load that writes them
    /// all. Otherwise it gives one batch, and few of the values are ever looked at.
    pub in_blocks: bool,
}

impl Operator for RangeSort {
    const NAME: &'static str = "RangeSortExec";
    const EMITS: EmissionType = EmissionType::Final;

    fn details(&self) -> String {
        format!("by=[{}]", self.layout.settings.key.join(", "))
    }

    fn schema(&self) -> SchemaRef {
        batches::rows_schema(&self.layout, self.kind)
    }

    fn gives(&self) -> Keyed {
        batches::keyed(&self.layout).in_ranges().sorted()
    }

    fn needs(&self, _: usize) -> Keyed {
        batches::keyed(&self.layout).in_ranges()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        Ok(later(async move {
            let rows = Unsorted::new(&self.layout, self.schema(), task.collect(0).await?);
            let places = rows.order()?;
            let sorted: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> = if self.in_blocks {
                Box::new(rows::in_blocks(places, move |block| rows.block(block)))
            } else {
                task.memory.free();
                Box::new(std::iter::once(rows.whole(&places)))
            };
            Ok(sorted)
        }))
    }
}
