//! What the table already knows of the keys that a load touches: their versions and journal lines.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;

use crate::error::Result;
use crate::load::stage::chunks::SortedRun;
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::{Fact, Row, Version, Window};
use crate::model::keys::Key;
use crate::model::layout::Layout;
use crate::model::ledger::Visibility;
use crate::store::file::data_file::Hit;
use crate::store::file::entry::FileEntry;
use crate::store::file::journal::{self, Lines};
use crate::store::names::Area;
use crate::store::ranges::Bounds;
use crate::store::workspace::Workspace;

/// Whether a file can hold anything within a window. For a load in time order only live files can.
/// Those count even if they start later, since they say whether a row is late.
pub(crate) fn can_matter(file: &FileEntry, window: Window) -> bool {
    file.reach() >= window.from && (file.area == Area::Live || file.starts.0 <= window.until)
}

/// The files whose keys overlap those of some chunk.
pub(crate) fn overlapping(
    layout: &Layout,
    mut files: Vec<FileEntry>,
    chunks: &[SortedRun],
) -> Result<Vec<FileEntry>> {
    if files.is_empty() {
        return Ok(files);
    }
    let codec = &layout.codec;
    let (firsts, lasts) = (
        codec.read(chunks.iter().map(|chunk| &chunk.first_key))?,
        codec.read(chunks.iter().map(|chunk| &chunk.last_key))?,
    );
    let (from, to) = (
        codec.read(files.iter().map(|file| &file.first_key))?,
        codec.read(files.iter().map(|file| &file.last_key))?,
    );
    let mut overlaps = from.iter().zip(to.iter()).map(|(from, to)| {
        firsts
            .iter()
            .zip(lasts.iter())
            .any(|(first, last)| first <= to && from <= last)
    });
    files.retain(|_| overlaps.next() == Some(true));
    Ok(files)
}

pub(crate) struct Past {
    /// By the place of the key among those wanted.
    pub versions: Vec<(usize, Version)>,
    /// The keys of which the load only restates a live version. The rest of their past is not read.
    pub is_restated: Vec<bool>,
    journal: Vec<(usize, Vec<Hit>, Lines)>,
}

impl Past {
    /// Reads the past of sorted keys, each within its window. Rows are placed by file, from `first_place` on.
    pub(crate) fn read(
        workspace: &Workspace,
        layout: &Layout,
        files: &[FileEntry],
        first_place: usize,
        keys: &[Key<'_>],
        windows: &[Window],
        restates: impl Fn(usize, &Version) -> bool,
    ) -> Result<Self> {
        let (versions, is_restated) = (Vec::with_capacity(keys.len()), vec![false; keys.len()]);
        let (mut past, storage, clock) = (
            Self {
                versions,
                is_restated,
                journal: vec![],
            },
            &workspace.storage,
            layout.clock(),
        );
        let bounds = layout.codec.read(
            &files
                .iter()
                .flat_map(|file| [file.first_key.clone(), file.last_key.clone()])
                .collect::<Vec<_>>(),
        )?;
        let mut live_first: Vec<_> = files.iter().enumerate().collect();
        live_first.sort_by_key(|(_, entry)| entry.area != Area::Live);
        for (index, entry) in live_first {
            let within = keys.partition_point(|key| *key < bounds.get(2 * index))
                ..keys.partition_point(|key| *key <= bounds.get(2 * index + 1));
            let is_asked =
                |key: &usize| !past.is_restated[*key] && can_matter(entry, windows[*key]);
            let (asked, wanted): (Vec<_>, Vec<_>) =
                within.filter(is_asked).map(|key| (key, keys[key])).unzip();
            if wanted.is_empty() {
                continue;
            }
            let (file, place) = (workspace.open(entry)?, first_place + index);
            let mut hits = file.find(storage, layout, &wanted)?;
            hits.iter_mut().for_each(|hit| hit.key = asked[hit.key]);
            let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
            if rows.is_empty() {
                continue;
            }
            if entry.area == Area::Journal {
                past.journal.push((
                    place,
                    hits,
                    Lines::new(
                        layout,
                        file.pick(storage, &journal::own_columns(layout), &rows)?,
                    ),
                ));
                continue;
            }
            let batch = file.pick(
                storage,
                &[layout.start(), layout.end(), layout.hash()],
                &rows,
            )?;
            let (starts, ends, hashes) = (
                clock.ticks(batch.column(0)),
                clock.ends(batch.column(1)),
                batch.column(2).as_primitive::<Int64Type>(),
            );
            let mut unhashed = Vec::new();
            for (found, hit) in hits
                .iter()
                .enumerate()
                .filter(|(found, hit)| ends[*found] >= windows[hit.key].from)
            {
                if hashes.is_null(found) && starts[found] <= windows[hit.key].until {
                    unhashed.push(past.versions.len());
                }
                let row = Row {
                    hash: hashes.value(found) as u64,
                    place: (place, hit.row),
                };
                let version = Version {
                    start: starts[found],
                    end: ends[found],
                    row,
                };
                past.is_restated[hit.key] |= hashes.is_valid(found) && restates(hit.key, &version);
                past.versions.push((hit.key, version));
            }
            if !unhashed.is_empty() {
                let rows: Vec<_> = unhashed
                    .iter()
                    .map(|version| past.versions[*version].1.row.place.1)
                    .collect();
                let hashes =
                    layout.row_hashes(&file.pick(storage, &layout.source_columns(), &rows)?)?;
                unhashed
                    .into_iter()
                    .zip(hashes)
                    .for_each(|(version, hash)| past.versions[version].1.row.hash = hash);
            }
        }
        past.versions.sort_by_key(|(key, _)| *key);
        Ok(past)
    }

    /// The journal's facts that are in force and within their key's window, by key.
    pub(crate) fn facts(
        &self,
        visibility: &Visibility,
        windows: &[Window],
    ) -> Vec<(usize, Fact<'_>)> {
        let mut facts = Vec::new();
        for (place, hits, lines) in &self.journal {
            facts.extend(
                hits.iter()
                    .enumerate()
                    .map(|(line, hit)| (hit.key, lines.fact(line, (*place, hit.row)))),
            );
        }
        facts.retain(|(key, fact)| {
            visibility.holds(fact.load, fact.tick)
                && (windows[*key].from..=windows[*key].until).contains(&fact.tick)
        });
        facts.sort_by_key(|(key, _)| *key);
        facts
    }
}

/// Takes one key's items off the front of a list that is sorted by key.
pub(crate) fn take<'a, T: Copy>(
    items: &mut &'a [(usize, T)],
    key: usize,
) -> impl Iterator<Item = T> + use<'a, T> {
    let (own, rest) = items.split_at(items.iter().take_while(|item| item.0 == key).count());
    *items = rest;
    own.iter().map(|item| item.1)
}

/// The ticks and keys at which withdrawing facts can change anything: a withdrawn line of the
/// journal, and whatever starts, ends or was overridden at a withdrawn snapshot.
pub(crate) fn withdrawn<'a>(
    workspace: &Workspace,
    layout: &Layout,
    bounds: &Bounds,
    files: impl Iterator<Item = &'a FileEntry>,
    before: &Visibility,
    after: &Visibility,
) -> Result<Vec<(Vec<Tick>, RecordBatch)>> {
    let gone: Vec<_> = before
        .snapshots(Tick::MIN, OPEN)
        .iter()
        .filter(|(tick, load)| !after.holds(*load, *tick))
        .map(|(tick, _)| *tick)
        .collect();
    let is_gone = |tick: Tick| gone.binary_search(&tick).is_ok();
    let spans_gone = |(first, last): (Tick, Tick)| {
        gone.get(gone.partition_point(|tick| *tick < first))
            .is_some_and(|tick| *tick <= last)
    };
    let loses_lines = |file: &FileEntry| {
        file.loads.is_some_and(|(first, last)| {
            (first..=last).any(|load| after.lost(before, load, file.starts.1))
        })
    };
    let (keys, clock, mut touched) = (layout.key_columns.len(), layout.clock(), Vec::new());
    for entry in files.filter(|file| {
        spans_gone(file.starts) || file.ends.is_some_and(spans_gone) || loses_lines(file)
    }) {
        // The start and the end, or in the journal the tick and the load.
        let (file, columns) = (
            workspace.open(entry)?,
            [&layout.key_columns[..], &[layout.start(), layout.end()]].concat(),
        );
        for batch in bounds.scan(workspace, layout, &file, &columns)? {
            let (batch, mut keep) = (batch?, Vec::new());
            let starts = clock.ticks(batch.column(keys));
            if entry.area == Area::Journal {
                let loads = batch.column(keys + 1).as_primitive::<Int64Type>().values();
                let is_touched = |tick: Tick, load: u64| {
                    before.holds(load, tick) && (!after.holds(load, tick) || is_gone(tick))
                };
                keep.push(
                    starts
                        .into_iter()
                        .zip(loads)
                        .map(|(tick, load)| is_touched(tick, *load as u64).then_some(tick))
                        .collect(),
                );
            } else {
                keep.extend([starts, clock.ends(batch.column(keys + 1))].map(|ticks| {
                    ticks
                        .into_iter()
                        .map(|tick| is_gone(tick).then_some(tick))
                        .collect::<Vec<_>>()
                }));
            }
            let key_batch = batch.project(&(0..keys).collect::<Vec<_>>())?;
            for ticks in keep
                .into_iter()
                .filter(|ticks| ticks.iter().any(Option::is_some))
            {
                let mask: BooleanArray = ticks.iter().map(|tick| Some(tick.is_some())).collect();
                touched.push((
                    ticks.into_iter().flatten().collect(),
                    filter_record_batch(&key_batch, &mask)?,
                ));
            }
        }
    }
    Ok(touched)
}
