//! Joins facts with the live versions of their keys, by merging sorted keys.
//!
//! The files are sorted already, so nothing is hashed and nothing can outgrow a range's memory.

use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::batches::{self, Versions};
use super::task::RangeTask;
use crate::error::Result;
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields;
use crate::model::layout::Layout;

/// Its last input gives the versions, and all the others give facts. It gives one batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct ZipperJoin {
    pub(super) layout: Layout,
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

        let mut matches = Vec::with_capacity(keys.len());
        call.for_each(scan, |batch| {
            let versions = Versions::of(batch.columns());
            let stored_keys = layout.codec.keys(fields::keys(layout, &batch))?;
            let mut fact = 0;
            for (row, key) in stored_keys.iter().enumerate() {
                fact = keys.seek(fact, key);
                let is_match = fact < keys.len() && keys.get(fact) == key;
                if is_match && !layout.clock().is_removed(versions.ends[row]) {
                    matches.push((fact, versions.get(row)));
                }
            }
            Ok(())
        })?;
        emit(batches::joined(layout, &facts, matches)?)
    }
}
