//! Merges files by key, and moves ended versions out of the live ones. It changes no answer.

use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exec::rows;
use crate::load::splice;
use crate::model::clock::{OPEN, Tick};
use crate::model::keys::{Place, sorted_places};
use crate::model::layout::Layout;
use crate::model::ledger::{Standing, Visibility};
use crate::store::commit::draft::Draft;
use crate::store::file::entry::FileEntry;
use crate::store::file::journal;
use crate::store::names::Area;
use crate::store::ranges::{Cutter, KeyRange};
use crate::store::sink::{self, Lane, Sink, Written};
use crate::store::workspace::{Job, Workspace};

/// Each load copies the ended rows in live files; a merge costs about ten loads. At 1% of rows
/// changed a day, the sum of the two is least near this share, and flat around it.
const ENDED_SHARE: f64 = 0.3;
/// A file with fewer ended rows than this is left out of a merge, as when only recent keys change.
const FILE_ENDED_SHARE: f64 = 0.05;
const MOST_SMALL_LIVE_FILES: usize = 16;
const MOST_SMALL_OTHER_FILES: usize = 48;
const MOST_TIME_SLICES: u64 = 64;
const SAMPLED_FILES: usize = 8;

/// Does the merging that pays after a load.
pub(crate) fn when_it_pays(draft: &mut Draft) -> Result<()> {
    let (state, file_rows) = (
        &draft.state,
        draft.workspace.context.tuning.file_rows as u64,
    );
    // A load of the same day may yet reopen what ended on it, and should not need an ended file for that.
    let cutoff = state.ledger.horizon().map_or(Tick::MIN, |horizon| {
        horizon.min(state.settings.clock.now()) - 1
    });
    let movable = |file: &FileEntry| {
        if file.ends.is_some_and(|ends| ends.0 <= cutoff) {
            file.ended_rows()
        } else {
            0
        }
    };
    let is_worth_a_file =
        |files: &[FileEntry]| files.iter().map(movable).sum::<u64>() >= (file_rows / 16).max(1);

    let live: Vec<_> = state.files_in(Area::Live).cloned().collect();
    let (rows, ended) = (
        live.iter().map(|file| file.rows).sum::<u64>(),
        live.iter().map(movable).sum::<u64>(),
    );
    let is_stale = ended as f64 >= rows as f64 * ENDED_SHARE && is_worth_a_file(&live);
    let is_chosen = |file: &FileEntry| {
        is_small(&draft.workspace, file)
            || (is_stale && movable(file) as f64 >= file.rows as f64 * FILE_ENDED_SHARE)
    };
    let chosen: Vec<_> = live.into_iter().filter(is_chosen).collect();
    if is_stale || chosen.len() >= MOST_SMALL_LIVE_FILES {
        let cutoff = if is_worth_a_file(&chosen) {
            cutoff
        } else {
            Tick::MIN
        };
        merge(draft, chosen, cutoff)?;
    }
    for area in [Area::Ended, Area::Journal] {
        let small = small_files(draft, area);
        if small.len() >= MOST_SMALL_OTHER_FILES {
            merge(draft, small, OPEN - 1)?;
        }
    }
    Ok(())
}

/// Merges everything that could be tidier. Returns whether there was any.
pub(crate) fn fully(draft: &mut Draft) -> Result<bool> {
    if draft.state.is_compact {
        return Ok(false);
    }
    let before = draft.state.files.clone();
    let live: Vec<_> = draft.state.files_in(Area::Live).cloned().collect();
    if live.len() > 1 || live.iter().any(|file| file.ended_rows() > 0) {
        merge(draft, live, OPEN - 1)?;
    }
    let small = small_files(draft, Area::Ended);
    if small.len() > 1 {
        merge(draft, small, OPEN - 1)?;
    }
    let loads =
        |(first, last): (u64, u64)| &draft.state.ledger.loads[first as usize - 1..last as usize];
    let has_dead_lines = |file: &FileEntry| {
        file.loads
            .into_iter()
            .flat_map(loads)
            .any(|load| load.standing != Standing::InForce)
    };
    let pieces: Vec<_> = draft
        .state
        .files_in(Area::Journal)
        .filter(|file| is_small(&draft.workspace, file) || has_dead_lines(file))
        .cloned()
        .collect();
    if pieces.len() > 1 || pieces.iter().any(has_dead_lines) {
        merge(draft, pieces, OPEN - 1)?;
    }
    Ok(draft.state.files != before)
}

fn is_small(workspace: &Workspace, file: &FileEntry) -> bool {
    workspace
        .context
        .tuning
        .is_small(file.rows as usize, file.arrow_bytes)
}

fn small_files(draft: &Draft, area: Area) -> Vec<FileEntry> {
    draft
        .state
        .files_in(area)
        .filter(|file| is_small(&draft.workspace, file))
        .cloned()
        .collect()
}

/// Merges files of one area. Versions that ended by `cutoff` go to the ended area, and whatever is
/// withdrawn or expired goes for good. Returns how many rows that was.
pub(super) fn merge(draft: &mut Draft, files: Vec<FileEntry>, cutoff: Tick) -> Result<u64> {
    let Some(area) = files.first().map(|file| file.area) else {
        return Ok(0);
    };
    let (layout, ledger) = (draft.layout()?, &draft.state.ledger);
    let slices = if area == Area::Journal {
        vec![]
    } else {
        time_slices(&draft.workspace, &layout, &files, cutoff)?
    };
    let mut cutter = Cutter::new(&draft.workspace, &layout);
    cutter.add_files(&files, 1.0)?;
    let tasks = cutter.cut()?.with_files(&files)?;
    let job = Compact {
        layout,
        area,
        cutoff,
        slices,
        visibility: ledger.visibility(),
        earliest: ledger.earliest.unwrap_or(Tick::MIN),
    };
    let (mut written, mut dropped) = (Written::default(), 0);
    for (range_written, range_dropped) in draft.workspace.run(&job, tasks)? {
        written.extend(range_written);
        dropped += range_dropped;
    }
    draft.state.replace_files(&files, []);
    splice::finish(draft, Vec::new(), written)?;
    Ok(dropped)
}

/// The ticks that cut ended versions into about a file's worth each, going by a sample of files.
fn time_slices(
    workspace: &Workspace,
    layout: &Layout,
    files: &[FileEntry],
    cutoff: Tick,
) -> Result<Vec<Tick>> {
    let count = (files.iter().map(FileEntry::ended_rows).sum::<u64>()
        / workspace.context.tuning.file_rows as u64)
        .min(MOST_TIME_SLICES) as usize;
    let mut ends = Vec::new();
    for entry in files
        .iter()
        .step_by(files.len().div_ceil(SAMPLED_FILES))
        .filter(|_| count > 1)
    {
        let file = workspace.open(entry)?;
        for batch in file.scan(&workspace.storage, &[layout.end()], Some(0..file.rows()))? {
            ends.extend(
                layout
                    .clock()
                    .ends(batch?.column(0))
                    .into_iter()
                    .filter(|end| *end <= cutoff)
                    .step_by(16),
            );
        }
    }
    ends.sort_unstable();
    let mut slices: Vec<_> = (1..count)
        .filter_map(|slice| ends.get(slice * ends.len() / count).copied())
        .collect();
    slices.dedup();
    Ok(slices)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Compact {
    layout: Layout,
    area: Area,
    cutoff: Tick,
    slices: Vec<Tick>,
    visibility: Visibility,
    earliest: Tick,
}

impl Job for Compact {
    const NAME: &'static str = "compacting";
    type Task = (KeyRange, Vec<FileEntry>);
    type Output = (Written, u64);

    fn run(&self, workspace: &Workspace, (range, files): Self::Task) -> Result<(Written, u64)> {
        let (layout, bounds) = (&self.layout, range.bounds(&self.layout)?);
        let columns: Vec<_> = (0..sink::schema(layout, self.area).fields().len()).collect();
        let mut batches = Vec::new();
        for entry in &files {
            let file = workspace.open(entry)?;
            for batch in bounds.scan(workspace, layout, &file, &columns)? {
                batches.push(batch?);
            }
        }
        let keys = batches
            .iter()
            .map(|batch| layout.keys(batch))
            .collect::<Result<Vec<_>>>()?;
        let starts: Vec<_> = batches
            .iter()
            .map(|batch| layout.clock().ticks(batch.column(layout.start())))
            .collect();
        let lanes: Vec<_> = batches
            .iter()
            .zip(&starts)
            .map(|(batch, starts)| self.lanes(batch, starts))
            .collect();
        let mut places = sorted_places(&keys);
        for of_key in places.chunk_by_mut(|a, b| keys[a.0].get(a.1) == keys[b.0].get(b.1)) {
            of_key.sort_by_key(|(batch, row)| starts[*batch][*row]);
        }
        let mut by_lane = vec![Vec::<Place>::new(); self.slices.len() + 2];
        places.iter().for_each(|&(batch, row)| {
            lanes[batch][row]
                .into_iter()
                .for_each(|lane| by_lane[usize::from(lane)].push((batch, row)))
        });

        let mut sink = Sink::new(workspace, layout);
        for (index, places) in by_lane.iter().enumerate() {
            let lane: Lane = index
                .checked_sub(1)
                .map_or((self.area, 0), |slice| (Area::Ended, slice));
            for block in places.chunks(rows::BLOCK_ROWS) {
                let (schema, mut columns, rows) = rows::gather_rows(&batches, block)?.into_parts();
                if lane.0 == Area::Ended {
                    columns[layout.hash()] = new_null_array(&DataType::Int64, rows);
                }
                sink.push(lane, RecordBatch::try_new(schema, columns)?)?;
            }
        }
        let dropped = places.len() - by_lane.iter().map(Vec::len).sum::<usize>();
        drop(batches);
        Ok((sink.finish_range()?, dropped as u64))
    }
}

impl Compact {
    /// Where each row goes: 0 to stay in its area, from 1 on a slice of the ended area, `None` to go.
    fn lanes(&self, batch: &RecordBatch, starts: &[Tick]) -> Vec<Option<u8>> {
        if self.area == Area::Journal {
            let loads = batch
                .column(self.layout.width() + journal::LOAD)
                .as_primitive::<Int64Type>()
                .values();
            return starts
                .iter()
                .zip(loads)
                .map(|(tick, load)| {
                    (*tick >= self.earliest && self.visibility.holds(*load as u64, *tick))
                        .then_some(0)
                })
                .collect();
        }
        let slice = |end: Tick| {
            if end > self.cutoff {
                0
            } else {
                1 + self.slices.partition_point(|cut| *cut <= end) as u8
            }
        };
        self.layout
            .clock()
            .ends(batch.column(self.layout.end()))
            .into_iter()
            .map(|end| (end > self.earliest).then(|| slice(end)))
            .collect()
    }
}
