//! The shortcut for a first snapshot that is already sorted by key, as most exports are: its rows go
//! straight into data files, and are neither held nor spilled.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, UInt64Type};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::load::merge::Merged;
use crate::model::clock::{OPEN, Tick};
use crate::model::hash;
use crate::model::keys::{KeyCodec, KeyText, Keys};
use crate::model::layout::Layout;
use crate::store::names::Area;
use crate::store::sink::Sink;
use crate::store::workspace::Workspace;

/// What came of one piece, or of several.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Opened {
    pub(crate) merged: Merged,
    /// The first and last key of each piece.
    bounds: Vec<[KeyText; 2]>,
    is_unsorted: bool,
}

impl Opened {
    pub(crate) fn join(mut self, next: Self) -> Self {
        self.bounds.extend(next.bounds);
        Self {
            merged: self.merged.join(next.merged),
            bounds: self.bounds,
            is_unsorted: self.is_unsorted || next.is_unsorted,
        }
    }

    /// Whether every key was greater than the one before, so that none came twice.
    pub(crate) fn is_sorted(&self, layout: &Layout) -> Result<bool> {
        if self.is_unsorted || self.bounds.len() < 2 {
            return Ok(!self.is_unsorted);
        }
        let keys = layout.codec.read(self.bounds.iter().flatten())?;
        Ok((1..self.bounds.len()).all(|piece| keys.get(2 * piece - 1) < keys.get(2 * piece)))
    }
}

pub(crate) struct Opener<'a> {
    layout: &'a Layout,
    start: Tick,
    /// `None` to check the order only.
    sink: Option<Sink<'a>>,
    previous: Option<Keys>,
    opened: Opened,
}

impl<'a> Opener<'a> {
    pub(crate) fn new(
        workspace: &'a Workspace,
        layout: &'a Layout,
        start: Tick,
        writes: bool,
    ) -> Self {
        Self {
            layout,
            start,
            sink: writes.then(|| Sink::new(workspace, layout)),
            previous: None,
            opened: Opened::default(),
        }
    }

    pub(crate) fn is_unsorted(&self) -> bool {
        self.opened.is_unsorted
    }

    /// Takes a staged batch that has rows.
    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let (layout, rows, key_arrays) =
            (self.layout, batch.num_rows(), self.layout.key_arrays(batch));
        let keys = layout.codec.keys(&key_arrays)?;
        let before = self
            .previous
            .iter()
            .map(|previous| previous.get(previous.len() - 1));
        if self.opened.is_unsorted || !before.chain(keys.iter()).is_sorted_by(|a, b| a < b) {
            (self.opened.is_unsorted, self.sink) = (true, None);
            return Ok(());
        }
        let first = self
            .opened
            .bounds
            .pop()
            .map_or_else(|| KeyCodec::spell(&key_arrays, 0), |[first, _]| Ok(first))?;
        self.opened
            .bounds
            .push([first, KeyCodec::spell(&key_arrays, rows - 1)?]);
        self.previous = Some(keys);

        let (hashes, merged) = (
            batch.column(layout.width()).as_primitive::<UInt64Type>(),
            &mut self.opened.merged,
        );
        let fingerprints = layout
            .key_hashes(&key_arrays, 0)?
            .into_iter()
            .zip(hashes.values())
            .map(|(key, row)| hash::pair(key, *row));
        merged.digest = fingerprints.fold(merged.digest, u64::wrapping_add);
        merged.counts.inserted += rows as u64;
        let own: [ArrayRef; 3] = [
            layout
                .clock()
                .column(Int64Array::from_value(self.start, rows)),
            layout.clock().end_column(&vec![OPEN; rows]),
            Arc::new(hashes.unary::<_, Int64Type>(|hash| hash as i64)),
        ];
        let batch = RecordBatch::try_new(
            layout.data_file.clone(),
            [&batch.columns()[..layout.width()], &own].concat(),
        )?;
        self.sink
            .as_mut()
            .map_or(Ok(()), |sink| sink.push((Area::Live, 0), batch))
    }

    pub(crate) fn finish(mut self) -> Result<Opened> {
        self.opened.merged.written = self
            .sink
            .map(Sink::finish_range)
            .transpose()?
            .unwrap_or_default();
        Ok(self.opened)
    }
}
