//! Joins facts with the live versions of their keys, by merging sorted keys.
//!
//! The files are sorted already, so nothing is hashed and nothing can outgrow a range's memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::physical_plan::execution_plan::EmissionType;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::batches::{self, Unsorted, Versions};
use crate::error::Result;
use crate::load::fields::{self, TICK};
use crate::model::clock::{OPEN, Tick};
use crate::model::depth::Depth;
use crate::model::fold::Window;
use crate::model::layout::Layout;
use crate::model::log_order::reach::LoggedTicks;
use crate::plan::{Batches, Keyed, Operator, Task, later};

/// Its last input gives the versions, and all the others give facts. It gives one batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct ZipperJoin {
    pub(super) layout: Layout,
    pub(super) logged: Option<LoggedTicks>,
    pub(super) depth: Depth,
}

impl Operator for ZipperJoin {
    const NAME: &'static str = "ZipperJoinExec";
    const EMITS: EmissionType = EmissionType::Final;

    fn details(&self) -> String {
        format!("type=Left, on=[{}]", self.layout.settings.key.join(", "))
    }

    fn schema(&self) -> SchemaRef {
        batches::joined_schema(&self.layout)
    }

    fn gives(&self) -> Keyed {
        batches::keyed(&self.layout).in_ranges().sorted()
    }

    fn needs(&self, _: usize) -> Keyed {
        batches::keyed(&self.layout).in_ranges()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        Ok(later(async move { Ok([self.join(&task).await]) }))
    }
}

impl ZipperJoin {
    async fn join(&self, task: &Task) -> Result<RecordBatch> {
        let layout = &self.layout;
        let scan = task.inputs() - 1;
        let mut parts = Vec::new();
        for input in 0..scan {
            parts.extend(task.collect(input).await?);
        }
        let facts = Unsorted::new(layout, batches::facts_schema(layout), parts).into_sorted()?;
        let keys = layout.codec.keys(fields::keys(layout, &facts))?;
        let is_first = !&batches::repeats(&keys);
        let wanted = facts.project(&Vec::from_iter(0..layout.key_columns.len()))?;
        let mut stored = task.input_for(scan, filter_record_batch(&wanted, &is_first.into())?)?;

        let from = self.first_needed(fields::numbers::<Int64Type>(&facts, TICK)?);
        let mut matches = Vec::with_capacity(keys.len());
        while let Some(batch) = stored.try_next().await? {
            let versions = Versions::of(batch.columns());
            let stored_keys = layout.codec.keys(fields::keys(layout, &batch))?;
            let mut fact = 0;
            for (row, key) in stored_keys.iter().enumerate() {
                fact = keys.seek_again(fact, key);
                let is_match = fact < keys.len() && keys.get(fact) == key;
                let end = versions.ends[row];
                if is_match && end >= from && !layout.clock().is_removed(end) {
                    matches.push((fact, versions.get(row)));
                }
            }
        }
        task.memory.free();
        batches::joined(layout, &facts, matches)
    }

    /// A fold of facts at these ticks needs no version that ended earlier, and a key may have millions.
    fn first_needed(&self, ticks: &[Tick]) -> Tick {
        let window = Window {
            from: ticks.iter().copied().fold(OPEN, Tick::min),
            until: OPEN,
        };
        let widened = |window: Window| window.widened(self.layout.clock(), self.logged);
        widened(self.depth.deepened(widened(window))).from
    }
}
