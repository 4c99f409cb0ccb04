//! Reads back what the sinks of an earlier plan put aside.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::writes::{Target, Writes};
use crate::error::Result;
use crate::model::layout::Layout;
use crate::plan::{Emit, Source, Task};
use crate::store::shuffle::Block;

#[derive(Serialize, Deserialize)]
pub(crate) enum Leftover {
    Rows(Target, Block),
    /// The place of a file that is to be written again, even if it has no new edits.
    File(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LeftoverScan {
    pub layout: Layout,
}

impl Source for LeftoverScan {
    const NAME: &'static str = "writes";
    type Share = Vec<Leftover>;

    fn details(&self) -> String {
        " by file".into()
    }

    fn schema(&self) -> SchemaRef {
        Writes::new(&self.layout).schema
    }

    fn read(&self, leftovers: &Self::Share, task: &Task, emit: Emit<'_>) -> Result<()> {
        let (storage, writes) = (&task.workspace()?.storage, Writes::new(&self.layout));
        leftovers.iter().try_for_each(|leftover| match leftover {
            Leftover::Rows(target, block) => emit(writes.pack(*target, block.fetch(storage)?)?),
            Leftover::File(place) => emit(writes.rewrite(*place)?),
        })
    }
}
