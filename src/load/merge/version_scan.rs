//! Reads the key, start, end and hash of the stored versions that a join can match.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, UInt64Array,
};
use arrow::compute::take_arrays;
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches;
use super::task::RangeTask;
use crate::error::{Error, Result};
use crate::load::plan::{Call, Emit, Figure, Operator};
use crate::load::stage::fields::{self, IN_SCOPE, LATEST_HASH};
use crate::model::clock::Tick;
use crate::model::extent::{Condition, Extent};
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Wanted {
    /// Every version of the files that can have one valid at a snapshot's tick, with what that
    /// snapshot must know of it.
    ValidAt(Tick, Extent),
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
            Wanted::ValidAt(tick, _) => format!("valid_at={}", self.layout.clock().show(tick)),
            Wanted::OfJoinKeys => "live files, filtered by the join's keys".into(),
        }
    }

    fn schema(&self) -> SchemaRef {
        let mut more = Vec::new();
        if let Wanted::ValidAt(_, extent) = &self.wanted {
            more.extend(extent.scope.as_ref().map(|_| IN_SCOPE));
            more.extend(self.layout.has_latest().then_some(LATEST_HASH));
        }
        batches::versions_schema(&self.layout, &more)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let first_source = call.shared().staged.len();
        let files = (first_source..).zip(&call.task.files);
        match &self.wanted {
            Wanted::ValidAt(tick, extent) => {
                let scope = extent
                    .scope
                    .as_ref()
                    .map(|scope| scope.condition(&self.layout));
                let scope = scope.transpose()?;
                let may_be_valid = |file: &FileEntry| (file.starts.0..file.reach()).contains(tick);
                files
                    .filter(|(_, file)| file.is_history() && may_be_valid(file))
                    .try_for_each(|file| {
                        self.scan(call, file, extent.keys_only, scope.as_ref(), emit)
                    })
            }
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
        (source, entry): (usize, &FileEntry),
        keys_only: bool,
        scope: Option<&Condition>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let storage = &call.workspace.storage;
        let file = call.workspace.open(entry)?;
        call.count(Figure::FilesScanned, 1);
        // Ended files keep no hashes, so theirs are computed from the rows.
        let hashed = match entry.area {
            _ if keys_only => Vec::new(),
            Area::Live => vec![layout.hash()],
            _ => layout.compared_columns.clone(),
        };
        let latest = if keys_only {
            &[][..]
        } else {
            &layout.latest_columns
        };
        let mut columns = [
            &layout.key_columns,
            &hashed,
            latest,
            &[layout.start(), layout.end()],
        ]
        .concat();
        columns.extend(scope.iter().flat_map(|scope| &scope.columns));
        columns.sort_unstable();
        columns.dedup();
        let rows = call
            .task
            .range
            .bounds(layout)?
            .rows_in(storage, layout, &file)?;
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
            if layout.has_latest() {
                own.push(Arc::new(UInt64Array::from(hash(latest)?)));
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
        Ok(RecordBatch::try_new(Operator::schema(self), columns)?)
    }
}

fn stored_hashes(column: &ArrayRef) -> UInt64Array {
    let bytes = column.as_primitive::<Int64Type>().values().inner();
    UInt64Array::new(bytes.clone().into(), None)
}
