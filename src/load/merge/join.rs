//! Joins facts with the live versions of their keys, by merging sorted keys.
//!
//! The files are sorted already, so nothing is hashed and nothing can outgrow a range's memory.

use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches::{self, Versions};
use super::task::RangeTask;
use crate::error::Result;
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields::{self, TICK};
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::Window;
use crate::model::layout::Layout;
use crate::model::log_order::LoggedTicks;

/// Its last input gives the versions, and all the others give facts. It gives one batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct ZipperJoin {
    pub(super) layout: Layout,
    pub(super) logged: Option<LoggedTicks>,
}

impl Operator for ZipperJoin {
    const NAME: &'static str = "ZipperJoin";
    type Task = RangeTask;

    fn details(&self) -> String {
        format!("type=Left, on=[{}]", self.layout.settings.key.join(", "))
    }

    fn schema(&self) -> SchemaRef {
        batches::joined_schema(&self.layout)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let layout = &self.layout;
        let scan = call.inputs() - 1;
        let mut parts = Vec::new();
        for input in 0..scan {
            parts.extend(call.collect(input)?);
        }
        let (facts, _) = batches::in_key_order(layout, batches::facts_schema(layout), &parts)?;
        drop(parts);
        let keys = layout.codec.keys(fields::keys(layout, &facts))?;
        let is_first = !&batches::repeats(&keys);
        call.shared().key_filter = Some(filter_record_batch(&facts, &is_first.into())?);

        let from = self.first_needed(fields::numbers::<Int64Type>(&facts, TICK)?);
        let mut matches = Vec::with_capacity(keys.len());
        call.for_each(scan, |batch| {
            let versions = Versions::of(batch.columns());
            let stored_keys = layout.codec.keys(fields::keys(layout, &batch))?;
            let mut fact = 0;
            for (row, key) in stored_keys.iter().enumerate() {
                fact = keys.seek(fact, key);
                let is_match = fact < keys.len() && keys.get(fact) == key;
                let end = versions.ends[row];
                if is_match && end >= from && !layout.clock().is_removed(end) {
                    matches.push((fact, versions.get(row)));
                }
            }
            Ok(())
        })?;
        emit(batches::joined(layout, &facts, matches)?)
    }
}

impl ZipperJoin {
    /// A fold of facts at these ticks needs no version that ended earlier, and a key may have millions.
    fn first_needed(&self, ticks: &[Tick]) -> Tick {
        let window = Window {
            from: ticks.iter().copied().fold(OPEN, Tick::min),
            until: OPEN,
        };
        let widened = |window: Window| window.widened(self.layout.clock(), self.logged);
        widened(widened(window)).from
    }
}
