//! The last pipeline of a write: splices the files in which versions ended, and packs the small
//! leftovers of all ranges into files. A write that publishes also takes in whatever waits.

mod defer;
mod edits;
mod refresh;
mod rewrite;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::edits::{Edit, Edits, edited_file, edits_batch, edits_by_row, edits_schema};
pub(crate) use self::refresh::refreshes_batch;
pub(crate) use self::rewrite::rewrite;
use super::plan::{Call, Emit, Figure, Operator, Pipeline, Plan, Task};
use crate::error::Result;
use crate::exec::resources::Tuning;
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;
use crate::store::shuffle::Block;
use crate::store::sink::{Fragment, Sink, Written};
use crate::store::workspace::{Placement, Workspace};

/// So many files' waiting edits share a file of their own.
const FILES_DEFERRED_TOGETHER: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) enum FileTask {
    Rewrite(Box<FileEntry>, Vec<Block>),
    Defer(Vec<(FileEntry, Vec<Block>)>),
    Pack(Vec<Fragment>),
}

impl Task for FileTask {
    const STEP: &'static str = "writing";
    type Shared = ();
    type Report = Vec<FileEntry>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Splice {
    layout: Layout,
    placement: Placement,
    files_hit: usize,
}

/// Carries out what the plan `below` found, and brings `files` up to date.
pub(crate) fn run(
    workspace: &Workspace,
    layout: &Layout,
    files: &mut Vec<FileEntry>,
    edits: Vec<Edits>,
    written: Written,
    below: Option<Plan>,
) -> Result<Plan> {
    let placement = workspace.placement;
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for Edits { file, block } in edits {
        by_file.entry(file).or_default().push(block);
    }
    let with_edits = |file: &FileEntry| {
        let must_publish = placement == Placement::Published && file.has_waiting();
        let blocks = by_file.remove(&file.name).or(must_publish.then(Vec::new))?;
        Some((file.clone(), blocks))
    };
    let mut hit: Vec<_> = files.iter().filter_map(with_edits).collect();
    // Large copies go first, so that the disk syncs them while the small files are encoded.
    hit.sort_by_key(|(file, _)| std::cmp::Reverse(file.bytes));
    let replaced: HashSet<_> = hit.iter().map(|(file, _)| file.name.clone()).collect();

    let packs = packs(workspace.context.tuning, written.fragments);
    let tasks = match placement {
        Placement::Published => {
            let rewrite = |(file, blocks): (FileEntry, _)| FileTask::Rewrite(file.into(), blocks);
            hit.into_iter().map(rewrite).chain(packs).collect()
        }
        Placement::Deferred => {
            let groups = hit.chunks(FILES_DEFERRED_TOGETHER);
            packs
                .chain(groups.map(|group| FileTask::Defer(group.to_vec())))
                .collect()
        }
    };
    let splice = Splice {
        layout: layout.clone(),
        placement,
        files_hit: replaced.len(),
    };
    let (new, plan) = Pipeline::new(workspace, tasks)
        .node(splice, [])
        .after(below)
        .run()?;
    files.retain(|file| !replaced.contains(&file.name));
    files.extend(written.files.into_iter().chain(new.into_iter().flatten()));
    workspace.close_files();
    Ok(plan)
}

/// Groups fragments, which come in key order, into the rows of one file each.
fn packs(tuning: Tuning, mut fragments: Vec<Fragment>) -> impl Iterator<Item = FileTask> {
    fragments.sort_by_key(|fragment| fragment.lane);
    let mut packs = Vec::<Vec<Fragment>>::new();
    let (mut rows, mut bytes) = (0, 0);
    for fragment in fragments {
        rows += fragment.rows;
        bytes += fragment.bytes;
        let fits = rows <= tuning.file_rows && bytes <= tuning.task_bytes();
        match packs.last_mut() {
            Some(pack) if fits && pack[0].lane == fragment.lane => pack.push(fragment),
            _ => {
                (rows, bytes) = (fragment.rows, fragment.bytes);
                packs.push(vec![fragment]);
            }
        }
    }
    packs.into_iter().map(FileTask::Pack)
}

impl Operator for Splice {
    const NAME: &'static str = "Splice";
    type Task = FileTask;

    fn details(&self) -> String {
        let how = match self.placement {
            Placement::Published => "published",
            Placement::Deferred => "deferred",
        };
        match self.files_hit {
            0 => how.into(),
            files => format!("{how}, files_hit={files}"),
        }
    }

    fn run(&self, call: &Call<'_, FileTask>, _: Emit<'_>) -> Result<()> {
        let workspace = call.workspace;
        let storage = &workspace.storage;
        let files = match call.task {
            FileTask::Rewrite(entry, blocks) => {
                let file = workspace.open(entry)?;
                rewrite(
                    workspace,
                    &self.layout,
                    &file,
                    &edits::fetch(storage, blocks)?,
                )?
            }
            FileTask::Pack(fragments) => {
                let mut sink = Sink::new(workspace, &self.layout);
                for fragment in fragments {
                    for block in &fragment.blocks {
                        sink.push(fragment.lane, block.fetch(storage)?)?;
                    }
                }
                sink.finish()?
            }
            FileTask::Defer(files) => {
                let (entries, bytes) = defer::write(workspace, &self.layout, files)?;
                call.count(Figure::FilesWritten, 1);
                call.count(Figure::BytesWritten, bytes);
                *call.report() = entries;
                return Ok(());
            }
        };
        call.count(Figure::OutputRows, files.iter().map(|file| file.rows).sum());
        call.count_written(&files);
        *call.report() = files;
        Ok(())
    }
}
