//! The exchange below the splice: puts a range's edits aside by file.
//!
//! A file that lies within one range needs no exchange, because no other range can edit it. It is
//! spliced at once, so that the disk writes it while later ranges are still being merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::task::RangeTask;
use crate::error::Result;
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::load::splice::{self, Edits};
use crate::model::layout::Layout;

#[derive(Serialize, Deserialize)]
pub(crate) struct RepartitionEdits {
    pub(super) layout: Layout,
    pub(super) splices_own_files: bool,
}

impl Operator for RepartitionEdits {
    const NAME: &'static str = "RepartitionEdits";
    type Task = RangeTask;

    fn details(&self) -> String {
        "by file".into()
    }

    fn run(&self, call: &Call<'_, RangeTask>, _: Emit<'_>) -> Result<()> {
        let workspace = call.workspace;
        let files = &call.task.files;
        let bounds = call.task.range.bounds(&self.layout)?;
        let mut shuffle = workspace.shuffle_writer();
        let mut own = BTreeMap::<_, Vec<_>>::new();
        call.for_each(0, |batch| {
            call.count(Figure::OutputRows, batch.num_rows() as u64);
            let place = splice::edited_file(&batch)?;
            let file = &files[place];
            let span = self.layout.codec.read([&file.first_key, &file.last_key])?;
            if self.splices_own_files && bounds.rows_of(&span) == (0..2) {
                own.entry(place).or_default().push(batch);
            } else {
                let edits = Edits::put(&mut shuffle, file, batch)?;
                call.report().edits.push(edits);
            }
            Ok(())
        })?;
        call.count_spilled(shuffle.finish()?);

        for (place, batches) in own {
            let old = workspace.open(&files[place])?;
            let edits = splice::edits_by_row(batches)?;
            let new = splice::rewrite(workspace, &self.layout, &old, &edits)?;
            call.count_written(&new);
            call.report().spliced.push((old.entry.name.clone(), new));
        }
        Ok(())
    }
}
