//! Reads the key, start, end and hash of the stored versions that a join can match.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, UInt64Array,
};
use arrow::compute::take_arrays;
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches::{self, FIRST_FILE};
use crate::error::Result;
use crate::load::fields::{DETAIL_HASH, IN_SCOPE};
use crate::model::clock::Tick;
use crate::model::extent::{Condition, Extent};
use crate::model::layout::Layout;
use crate::plan::{Emit, Figure, Keyed, Source, Task};
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;
use crate::store::ranges::KeyRange;

/// A range of keys and the files that overlap it, each with its place among the plan's.
pub(crate) type FilesInRange = (KeyRange, Vec<(usize, FileEntry)>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Wanted {
    /// Every version of the files that can have one valid at a snapshot's tick, with what that
    /// snapshot must know of it.
    ValidAt(Tick, Extent),
    /// The versions in live files. If a join has said which keys it wants, only the blocks that can
    /// hold one are read, and their other columns only if they do.
    Live,
}

/// Each batch is in key order.
#[derive(Serialize, Deserialize)]
pub(crate) struct VersionScan {
    pub layout: Layout,
    pub wanted: Wanted,
    /// How many of the table's files the planner ruled out.
    pub pruned: usize,
}

impl Source for VersionScan {
    const NAME: &'static str = "versions";
    const FIGURES: &'static [Figure] = &[Figure::FilesScanned];
    type Share = FilesInRange;

    fn details(&self) -> String {
        let which = match self.wanted {
            Wanted::ValidAt(tick, _) => format!("valid at {}", self.layout.clock().show(tick)),
            Wanted::Live => "in live files".into(),
        };
        format!(" {which}, files_pruned={}", self.pruned)
    }

    fn schema(&self) -> SchemaRef {
        let mut more = Vec::new();
        if let Wanted::ValidAt(_, extent) = &self.wanted {
            more.extend(extent.scope.as_ref().map(|_| IN_SCOPE));
            more.extend(self.layout.hashes_details().then_some(DETAIL_HASH));
        }
        batches::versions_schema(&self.layout, &more)
    }

    fn keys(&self) -> Option<(&Layout, Keyed)> {
        Some((&self.layout, batches::keyed(&self.layout)))
    }

    fn range((range, _): &Self::Share) -> Option<&KeyRange> {
        Some(range)
    }

    fn read(&self, (range, files): &Self::Share, task: &Task, emit: Emit<'_>) -> Result<()> {
        let files = files.iter().map(|(nth, file)| (FIRST_FILE + nth, file));
        let Wanted::ValidAt(tick, extent) = &self.wanted else {
            let mut live = files.filter(|(_, file)| file.area == Area::Live);
            return match &task.wanted_keys {
                Some(keys) => self.look_up(task, keys.columns(), live, emit),
                None => {
                    live.try_for_each(|file| self.scan_file(task, range, file, false, None, emit))
                }
            };
        };
        let scope = extent.scope.as_ref();
        let scope = scope
            .map(|scope| scope.condition(&self.layout))
            .transpose()?;
        let may_be_valid = |file: &FileEntry| (file.starts.0..file.reach()).contains(tick);
        let mut files = files.filter(|(_, file)| file.is_history() && may_be_valid(file));
        files.try_for_each(|file| {
            self.scan_file(task, range, file, extent.keys_only, scope.as_ref(), emit)
        })
    }
}

impl VersionScan {
    fn scan_file(
        &self,
        task: &Task,
        range: &KeyRange,
        (source, entry): (usize, &FileEntry),
        keys_only: bool,
        scope: Option<&Condition>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let workspace = task.workspace()?;
        let storage = &workspace.storage;
        let file = workspace.open(entry)?;
        task.count(Figure::FilesScanned, 1);
        // Ended files keep no hashes, so theirs are computed from the rows.
        let hashed = match entry.area {
            _ if keys_only => Vec::new(),
            Area::Live => vec![layout.hash()],
            _ => layout.compared_columns.clone(),
        };
        let has_details = layout.hashes_details() && matches!(self.wanted, Wanted::ValidAt(..));
        let details = if keys_only || !has_details {
            &[][..]
        } else {
            &layout.details.all
        };
        let mut columns = [
            &layout.key_columns,
            &hashed,
            details,
            &[layout.start(), layout.end()],
        ]
        .concat();
        columns.extend(scope.iter().flat_map(|scope| &scope.columns));
        columns.sort_unstable();
        columns.dedup();
        let rows = range.bounds(layout)?.rows_in(storage, layout, &file)?;
        let mut next_row = rows.start;
        for batch in file.scan(storage, &columns, [rows])? {
            let batch = batch?;
            let count = batch.num_rows();
            let first = batches::pack((source, next_row));
            let places = UInt64Array::from_iter_values(first..first + count as u64);
            next_row += count;

            let column =
                |place: &usize| batch.column(columns.partition_point(|other| other < place));
            let hash = |places| layout.hash_values(places, places.iter().map(column), count);
            let mut own: Vec<_> = layout.key_columns.iter().map(column).cloned().collect();
            if let Some(scope) = scope {
                let values = scope.columns.iter().map(column).cloned().collect();
                own.push(Arc::new(BooleanArray::from(scope.test(values, count)?)));
            }
            if has_details {
                own.push(Arc::new(UInt64Array::from(hash(details)?)));
            }
            let hashes = match hashed == [layout.hash()] {
                true => stored_hashes(column(&layout.hash())),
                false => hash(&hashed)?.into(),
            };
            let spans = [column(&layout.start()), column(&layout.end())];
            emit(self.versions(own, hashes, spans, places)?)?;
        }
        Ok(())
    }

    fn look_up<'a>(
        &self,
        task: &Task,
        key_columns: &[ArrayRef],
        files: impl Iterator<Item = (usize, &'a FileEntry)>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let workspace = task.workspace()?;
        let storage = &workspace.storage;
        let keys = layout.codec.keys(key_columns)?;
        for (source, entry) in files {
            if entry.rows_among(layout, &keys)?.is_empty() {
                continue;
            }
            let file = workspace.open(entry)?;
            task.count(Figure::FilesScanned, 1);
            let hits = file.find(storage, layout, &keys)?;
            if hits.is_empty() {
                continue;
            }
            let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
            let stored = file.pick(
                storage,
                &[layout.start(), layout.end(), layout.hash()],
                &rows,
            )?;
            let found = UInt32Array::from_iter_values(hits.iter().map(|hit| hit.key as u32));
            let places = rows.iter().map(|row| batches::pack((source, *row)));
            let keys = take_arrays(key_columns, &found, None)?;
            let spans = [stored.column(0), stored.column(1)];
            let hashes = stored_hashes(stored.column(2));
            emit(self.versions(keys, hashes, spans, UInt64Array::from_iter_values(places))?)?;
        }
        Ok(())
    }

    fn versions(
        &self,
        mut columns: Vec<ArrayRef>,
        hashes: UInt64Array,
        [starts, ends]: [&ArrayRef; 2],
        places: UInt64Array,
    ) -> Result<RecordBatch> {
        let clock = self.layout.clock();
        columns.push(Arc::new(hashes));
        columns.push(Arc::new(Int64Array::from(clock.ticks(starts))));
        columns.push(Arc::new(Int64Array::from(clock.ends(ends))));
        columns.push(Arc::new(places));
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

fn stored_hashes(column: &ArrayRef) -> UInt64Array {
    let bytes = column.as_primitive::<Int64Type>().values().inner();
    UInt64Array::new(bytes.clone().into(), None)
}
