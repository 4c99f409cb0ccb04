//! The exchange below the splice: puts a range's edits aside by file.

use serde::{Deserialize, Serialize};

use super::task::RangeTask;
use crate::error::Result;
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::load::splice::Edits;

#[derive(Serialize, Deserialize)]
pub(crate) struct RepartitionEdits;

impl Operator for RepartitionEdits {
    const NAME: &'static str = "RepartitionEdits";
    type Task = RangeTask;

    fn details(&self) -> String {
        "by file".into()
    }

    fn run(&self, call: &Call<'_, RangeTask>, _: Emit<'_>) -> Result<()> {
        let mut shuffle = call.workspace.shuffle_writer();
        call.for_each(0, |batch| {
            call.count(Figure::OutputRows, batch.num_rows() as u64);
            let edits = Edits::put(&mut shuffle, &call.task.files, batch)?;
            call.report().edits.push(edits);
            Ok(())
        })?;
        call.count_spilled(shuffle.finish()?);
        Ok(())
    }
}
