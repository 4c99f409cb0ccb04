//! The shortcut for a snapshot whose keys have no past: each row opens a version.

use arrow::datatypes::UInt64Type;
use serde::{Deserialize, Serialize};

use super::batches;
use super::task::RangeTask;
use crate::error::Result;
use crate::exec::rows;
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::load::stage::fields::{self, PLACE};
use crate::load::stage::opener::open_versions;
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::store::names::Area;
use crate::store::sink::Sink;

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenVersions {
    pub(super) layout: Layout,
    pub(super) start: Tick,
    /// Without it, the rows are only counted.
    pub(super) writes: bool,
}

impl Operator for OpenVersions {
    const NAME: &'static str = "OpenVersions";
    type Task = RangeTask;

    fn details(&self) -> String {
        format!("start={}", self.layout.clock().show(self.start))
    }

    fn run(&self, call: &Call<'_, RangeTask>, _: Emit<'_>) -> Result<()> {
        let mut places = Vec::new();
        call.for_each(0, |batch| {
            let packed = fields::numbers::<UInt64Type>(&batch, PLACE)?;
            places.extend(packed.iter().copied().map(batches::unpack));
            Ok(())
        })?;
        let staged = std::mem::take(&mut call.shared().staged);
        let mut sink = Sink::new(call.workspace, &self.layout);
        for block in rows::blocks(&places).filter(|_| self.writes) {
            let rows = rows::gather_rows(&staged, block)?;
            sink.push(
                (Area::Live, 0),
                open_versions(&self.layout, &rows, self.start)?,
            )?;
        }
        let written = sink.finish_range()?;
        call.count(Figure::OutputRows, places.len() as u64);
        call.count_written(&written.files);
        let mut report = call.report();
        report.counts.inserted += places.len() as u64;
        report.added += places.len() as u64;
        report.written.extend(written);
        Ok(())
    }
}
