//! Reads the key, start, end and hash of the stored versions that a join can match.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches;
use super::task::RangeTask;
use crate::error::{Error, Result};
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::load::stage::fields;
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Wanted {
    /// Every version of the files that can have one valid at this tick.
    ValidAt(Tick),
    /// The versions in live files that have one of the join's keys. Only the blocks that can hold
    /// such a key are read, and their other columns only if they do.
    OfJoinKeys,
}

/// Each batch is in key order.
#[derive(Serialize, Deserialize)]
pub(crate) struct VersionScan {
    pub(super) layout: Layout,
    pub(super) wanted: Wanted,
}

impl Operator for VersionScan {
    const NAME: &'static str = "VersionScan";
    type Task = RangeTask;

    fn details(&self) -> String {
        match self.wanted {
            Wanted::ValidAt(tick) => format!("valid_at={}", self.layout.clock().show(tick)),
            Wanted::OfJoinKeys => "live files, filtered by the join's keys".into(),
        }
    }

    fn schema(&self) -> SchemaRef {
        batches::versions_schema(&self.layout)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let first_source = call.shared().staged.len();
        let files = (first_source..).zip(&call.task.files);
        match self.wanted {
            Wanted::ValidAt(tick) => files
                .filter(|(_, file)| {
                    file.is_history() && file.starts.0 <= tick && tick < file.reach()
                })
                .try_for_each(|(source, file)| self.scan(call, source, file, emit)),
            Wanted::OfJoinKeys => {
                let live = files.filter(|(_, file)| file.area == Area::Live);
                self.look_up(call, live, emit)
            }
        }
    }
}

impl VersionScan {
    fn scan(
        &self,
        call: &Call<'_, RangeTask>,
        source: usize,
        entry: &FileEntry,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let storage = &call.workspace.storage;
        let file = call.workspace.open(entry)?;
        call.count(Figure::FilesScanned, 1);
        // Ended files keep no hashes, so theirs are computed from the rows.
        let has_hashes = entry.area == Area::Live;
        let mut columns = match has_hashes {
            true => layout.key_columns.clone(),
            false => layout.source_columns(),
        };
        columns.extend(self.own_columns());
        let rows = call
            .task
            .range
            .bounds(layout)?
            .rows_in(storage, layout, &file)?;
        let mut next_row = rows.start;
        for batch in file.scan(storage, &columns, [rows])? {
            let batch = batch?;
            let first = batches::pack((source, next_row));
            let places = UInt64Array::from_iter_values(first..first + batch.num_rows() as u64);
            next_row += batch.num_rows();
            let (keys, hashes) = match has_hashes {
                true => (fields::keys(layout, &batch).to_vec(), None),
                false => (layout.key_arrays(&batch), Some(layout.row_hashes(&batch)?)),
            };
            emit(self.versions(keys, &batch, hashes, places)?)?;
        }
        Ok(())
    }

    fn look_up<'a>(
        &self,
        call: &Call<'_, RangeTask>,
        files: impl Iterator<Item = (usize, &'a FileEntry)>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let storage = &call.workspace.storage;
        let filter = call.shared().key_filter.take();
        let filter = filter.ok_or_else(|| Error::bug("a join gave no keys"))?;
        let key_columns = fields::keys(layout, &filter);
        let keys = layout.codec.keys(key_columns)?;
        for (source, entry) in files {
            if entry.rows_among(layout, &keys)?.is_empty() {
                continue;
            }
            let file = call.workspace.open(entry)?;
            call.count(Figure::FilesScanned, 1);
            let hits = file.find(storage, layout, &keys)?;
            if hits.is_empty() {
                continue;
            }
            let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
            let stored = file.pick(storage, &self.own_columns(), &rows)?;
            let found = UInt32Array::from_iter_values(hits.iter().map(|hit| hit.key as u32));
            let places = rows.iter().map(|row| batches::pack((source, *row)));
            let keys = take_arrays(key_columns, &found, None)?;
            emit(self.versions(keys, &stored, None, UInt64Array::from_iter_values(places))?)?;
        }
        Ok(())
    }

    fn own_columns(&self) -> [usize; 3] {
        [self.layout.start(), self.layout.end(), self.layout.hash()]
    }

    /// `stored` ends with [`Self::own_columns`]. `hashes` take the place of its own.
    fn versions(
        &self,
        mut columns: Vec<ArrayRef>,
        stored: &RecordBatch,
        hashes: Option<Vec<u64>>,
        places: UInt64Array,
    ) -> Result<RecordBatch> {
        let [.., starts, ends, stored_hashes] = stored.columns() else {
            return Err(Error::bug("a scan lacks its own columns"));
        };
        let stored_hashes = stored_hashes.as_primitive::<Int64Type>().values().inner();
        let hashes = hashes.map_or_else(|| stored_hashes.clone().into(), Into::into);
        let clock = self.layout.clock();
        columns.push(Arc::new(UInt64Array::new(hashes, None)));
        columns.push(Arc::new(Int64Array::from(clock.ticks(starts))));
        columns.push(Arc::new(Int64Array::from(clock.ends(ends))));
        columns.push(Arc::new(places));
        Ok(RecordBatch::try_new(Operator::schema(self), columns)?)
    }
}
