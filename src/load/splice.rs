//! The last step of a write: splices the files whose rows were ended, rewrites those that lose
//! rows, and packs the small leftovers of all ranges into files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::store::commit::draft::Draft;
use crate::store::file::data_file::DataFile;
use crate::store::file::encode::{self, Role};
use crate::store::file::entry::FileEntry;
use crate::store::scratch::{Blob, ShuffleWriter};
use crate::store::sink::{self, Fragment, Sink, Written};
use crate::store::workspace::{Job, Workspace};

/// A row of a file and its new end; `None` removes it.
pub(crate) type Edit = (usize, Option<Tick>);

/// Edits to one file, put aside.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Edits {
    file: String,
    blob: Blob,
}

impl Edits {
    pub(crate) fn new(
        shuffle: &mut ShuffleWriter<'_>,
        file: &FileEntry,
        edits: &[Edit],
    ) -> Result<Self> {
        let rows: ArrayRef = Arc::new(Int64Array::from_iter_values(
            edits.iter().map(|edit| edit.0 as i64),
        ));
        let ends: ArrayRef = Arc::new(edits.iter().map(|edit| edit.1).collect::<Int64Array>());
        Ok(Self {
            file: file.name.clone(),
            blob: shuffle.put(RecordBatch::try_from_iter([("row", rows), ("end", ends)])?)?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rewrite {
    layout: Layout,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Edit(Box<FileEntry>, Vec<Blob>),
    Pack(Vec<Fragment>),
}

/// Carries out what the ranges found, and records the new files in the draft.
pub(crate) fn finish(draft: &mut Draft, edits: Vec<Edits>, written: Written) -> Result<()> {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    edits
        .into_iter()
        .for_each(|edits| by_file.entry(edits.file).or_default().push(edits.blob));
    let mut edited: Vec<_> = draft
        .state
        .files
        .iter()
        .filter(|file| by_file.contains_key(&file.name))
        .cloned()
        .collect();
    // Large copies go first, so that the disk syncs them while the small files are encoded.
    edited.sort_by_key(|file| std::cmp::Reverse(file.bytes));
    let edit = |file: &FileEntry| {
        Task::Edit(
            file.clone().into(),
            by_file.remove(&file.name).unwrap_or_default(),
        )
    };
    let tasks = edited
        .iter()
        .map(edit)
        .chain(packs(&draft.workspace, written.fragments))
        .collect();
    let rewritten = draft.workspace.run(
        &Rewrite {
            layout: draft.layout()?,
        },
        tasks,
    )?;
    draft.state.replace_files(
        &edited,
        written
            .files
            .into_iter()
            .chain(rewritten.into_iter().flatten()),
    );
    draft.workspace.close_files();
    Ok(())
}

/// Groups fragments, which come in key order, into the rows of one file each.
fn packs(workspace: &Workspace, mut fragments: Vec<Fragment>) -> impl Iterator<Item = Task> {
    fragments.sort_by_key(|fragment| fragment.lane);
    let (mut packs, mut rows, mut bytes) = (Vec::<Vec<Fragment>>::new(), 0, 0);
    for fragment in fragments {
        (rows, bytes) = (rows + fragment.rows, bytes + fragment.bytes);
        match packs.last_mut() {
            Some(pack)
                if pack[0].lane == fragment.lane
                    && rows <= workspace.context.tuning.file_rows
                    && bytes <= workspace.context.tuning.task_bytes() =>
            {
                pack.push(fragment)
            }
            _ => {
                (rows, bytes) = (fragment.rows, fragment.bytes);
                packs.push(vec![fragment]);
            }
        }
    }
    packs.into_iter().map(Task::Pack)
}

impl Job for Rewrite {
    const NAME: &'static str = "writing";
    type Task = Task;
    type Output = Vec<FileEntry>;

    fn run(&self, workspace: &Workspace, task: Task) -> Result<Vec<FileEntry>> {
        match task {
            Task::Pack(fragments) => {
                let mut sink = Sink::new(workspace, &self.layout);
                for fragment in fragments {
                    fragment
                        .blobs
                        .iter()
                        .try_for_each(|blob| sink.push(fragment.lane, blob.fetch(workspace)?))?;
                }
                sink.finish()
            }
            Task::Edit(entry, blobs) => {
                let mut edits = Vec::new();
                for blob in blobs {
                    let batch = blob.fetch(workspace)?;
                    let [rows, ends] =
                        [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>());
                    edits.extend(rows.values().iter().map(|row| *row as usize).zip(ends));
                }
                edit(workspace, &self.layout, &*workspace.open(&entry)?, edits)
            }
        }
    }
}

/// The files that take the place of `file` once it is edited.
pub(crate) fn edit(
    workspace: &Workspace,
    layout: &Layout,
    file: &DataFile,
    mut edits: Vec<Edit>,
) -> Result<Vec<FileEntry>> {
    edits.sort_unstable();
    match edits.iter().filter(|edit| edit.1.is_none()).count() {
        0 => Ok(vec![splice(workspace, layout, file, &edits)?]),
        all if all == file.rows() => Ok(Vec::new()),
        _ => copy_without_removed(workspace, layout, file, &edits),
    }
}

/// Walks a file's batches with the edits that fall into each, renumbered from the batch's start.
fn in_step(mut edits: &[Edit]) -> impl FnMut(usize) -> Vec<Edit> {
    let mut passed = 0;
    move |rows| {
        let (these, rest) = edits.split_at(edits.partition_point(|edit| edit.0 < passed + rows));
        let these = these
            .iter()
            .map(|(row, end)| (row - passed, *end))
            .collect();
        (edits, passed) = (rest, passed + rows);
        these
    }
}

fn edited_ends(layout: &Layout, column: &ArrayRef, edits: &[Edit]) -> Vec<Tick> {
    let mut ends = layout.clock().ends(column);
    edits
        .iter()
        .for_each(|&(row, end)| ends[row] = end.unwrap_or(ends[row]));
    ends
}

fn splice(
    workspace: &Workspace,
    layout: &Layout,
    file: &DataFile,
    edits: &[Edit],
) -> Result<FileEntry> {
    let mut entry = FileEntry {
        ends: None,
        open_rows: 0,
        ..file.entry.clone()
    };
    let (mut edits_of, mut ends) = (in_step(edits), Vec::new());
    for batch in file.scan(&workspace.storage, &[layout.end()], Some(0..file.rows()))? {
        let column = batch?.column(0).clone();
        let edited = edited_ends(layout, &column, &edits_of(column.len()));
        sink::note_ends(&mut entry, &edited);
        ends.push(layout.clock().end_column(&edited));
    }
    let mut chunks = Vec::new();
    for (column, field) in layout.data_file.fields().iter().enumerate() {
        chunks.extend(if column == layout.end() {
            encode::column(field, Role::Tick, &ends)?
        } else {
            file.chunks(column)?
        });
    }
    sink::put(workspace, layout, entry, chunks, &file.fences)
}

fn copy_without_removed(
    workspace: &Workspace,
    layout: &Layout,
    file: &DataFile,
    edits: &[Edit],
) -> Result<Vec<FileEntry>> {
    let (mut edits_of, mut sink, area) = (
        in_step(edits),
        Sink::new(workspace, layout),
        file.entry.area,
    );
    let schema = sink::schema(layout, area);
    for batch in file.scan(
        &workspace.storage,
        &(0..schema.fields().len()).collect::<Vec<_>>(),
        Some(0..file.rows()),
    )? {
        let (_, mut columns, rows) = batch?.into_parts();
        let (edits, mut stays) = (edits_of(rows), vec![true; rows]);
        // A journal file has no end column.
        if edits.iter().any(|edit| edit.1.is_some()) {
            columns[layout.end()] =
                layout
                    .clock()
                    .end_column(&edited_ends(layout, &columns[layout.end()], &edits));
        }
        edits
            .iter()
            .for_each(|&(row, end)| stays[row] = end.is_some());
        sink.push(
            (area, 0),
            filter_record_batch(
                &RecordBatch::try_new(schema.clone(), columns)?,
                &BooleanArray::from(stays),
            )?,
        )?;
    }
    sink.finish()
}
