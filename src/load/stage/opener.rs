//! The shortcut for a first snapshot that is already sorted by key, as most exports are: its rows go
//! straight into data files, and are neither held nor spilled.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use serde::{Deserialize, Serialize};

use super::fields::{self, HASH};
use super::task::{Opened, PieceTask};
use crate::error::Result;
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::model::clock::{OPEN, Tick};
use crate::model::hash;
use crate::model::keys::{KeyCodec, Keys};
use crate::model::layout::Layout;
use crate::store::names::Area;
use crate::store::sink::Sink;

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenSorted {
    pub(super) layout: Layout,
    pub(super) start: Tick,
    /// Without it, only the order is checked.
    pub(super) writes: bool,
    /// Whether every row that is read arrives here.
    pub(super) is_unfiltered: bool,
}

impl Operator for OpenSorted {
    const NAME: &'static str = "OpenSorted";
    type Task = PieceTask;

    fn details(&self) -> String {
        format!("start={}", self.layout.clock().show(self.start))
    }

    fn run(&self, call: &Call<'_, PieceTask>, _: Emit<'_>) -> Result<()> {
        let layout = &self.layout;
        let mut sink = Sink::new(call.workspace, layout);
        if self.is_unfiltered {
            sink.expect_rows(call.task.piece.known_rows);
        }
        let mut opened = Opened::default();
        let mut previous = None::<Keys>;
        call.for_each(0, |batch| {
            let key_columns = layout.key_arrays(&batch);
            let keys = layout.codec.keys(&key_columns)?;
            let before = previous.iter().map(|keys| keys.get(keys.len() - 1));
            if !before.chain(keys.iter()).is_sorted_by(|a, b| a < b) {
                opened.is_unsorted = true;
                call.shared().has_enough = true;
                return Ok(());
            }
            let first = match opened.bounds.pop() {
                Some([first, _]) => first,
                None => KeyCodec::spell(&key_columns, 0)?,
            };
            let last = KeyCodec::spell(&key_columns, keys.len() - 1)?;
            opened.bounds.push([first, last]);
            previous = Some(keys);

            let hashes = fields::contents(&batch)?;
            for (key, row) in layout.key_hashes(&key_columns, 0)?.into_iter().zip(&hashes) {
                opened.digest = opened.digest.wrapping_add(hash::pair(key, *row));
            }
            opened.rows += batch.num_rows() as u64;
            if self.writes {
                sink.push((Area::Live, 0), open_versions(layout, &batch, self.start)?)?;
            }
            Ok(())
        })?;
        if !opened.is_unsorted {
            opened.written = sink.finish_range()?;
        }
        call.count(Figure::OutputRows, opened.rows);
        call.count_written(&opened.written.files);
        call.report().opened = opened;
        Ok(())
    }
}

/// A snapshot's staged rows as versions that start at `start` and are open.
pub(crate) fn open_versions(
    layout: &Layout,
    staged: &RecordBatch,
    start: Tick,
) -> Result<RecordBatch> {
    let rows = staged.num_rows();
    let hashes = fields::column(staged, HASH)?.to_data().buffers()[0].clone();
    let mut columns = staged.columns()[..layout.width()].to_vec();
    columns.extend([
        layout.clock().column(Int64Array::from_value(start, rows)),
        layout.clock().end_column(&vec![OPEN; rows]),
        Arc::new(Int64Array::new(hashes.into(), None)),
    ]);
    Ok(RecordBatch::try_new(layout.data_file.clone(), columns)?)
}

impl Opened {
    /// Whether every key was greater than the one before, so that none came twice.
    pub(super) fn is_sorted(&self, layout: &Layout) -> Result<bool> {
        if self.is_unsorted || self.bounds.len() < 2 {
            return Ok(!self.is_unsorted);
        }
        let keys = layout.codec.read(self.bounds.iter().flatten())?;
        Ok((1..self.bounds.len()).all(|piece| keys.get(2 * piece - 1) < keys.get(2 * piece)))
    }
}
