//! Collects what becomes of some keys, fetches the values that it needs, and gives it as writes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays};
use serde::{Deserialize, Serialize};

use super::batches::{FIRST_FILE, Facts};
use super::updates::{SAMPLED_IN_A_RANGE, UpdateSample};
use super::values::RangeValues;
use crate::error::Result;
use crate::exec::rows::BLOCK_ROWS;
use crate::load::splice::writes::{Target, Writes};
use crate::load::splice::{self, Edit};
use crate::model::clock::{OPEN, Tick};
use crate::model::fact::{BLANK, Fact, Row, Says, Values};
use crate::model::fold::{Counts, Difference, Version};
use crate::model::held::Held;
use crate::model::keys::Place;
use crate::model::layout::Layout;
use crate::plan::{Emit, Finding};
use crate::store::file::entry::FileEntry;
use crate::store::file::journal;
use crate::store::names::Area;

/// What the fold did.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Folded {
    pub counts: Counts,
    pub added: u64,
    pub removed: u64,
    /// The stored versions that have another end.
    pub changed: u64,
    pub updates: UpdateSample,
}

impl Folded {
    pub(crate) fn has_changed_versions(&self) -> bool {
        self.added + self.removed + self.changed > 0
    }
}

impl Finding for Folded {
    fn add(&mut self, next: Self) {
        self.counts += next.counts;
        self.added += next.added;
        self.removed += next.removed;
        self.changed += next.changed;
        self.updates.extend(next.updates);
    }
}

/// Gives each fact's row as a version that is open. Rows that are in order already are not copied.
pub(super) fn open_all(
    layout: &Layout,
    facts: &Facts<'_>,
    writes: &Writes,
    emit: Emit<'_>,
) -> Result<Folded> {
    let (rows, count) = (facts.rows, facts.ticks.len());
    let is_in_order = rows.keys().values().iter().copied().eq(0..count as u32);
    let values = match is_in_order {
        true => rows.values().slice(0, count),
        false => take(rows.values(), rows.keys(), None)?,
    };
    let hashes = Int64Array::from_iter_values(facts.hashes.iter().map(|hash| *hash as i64));
    let mut columns = values.as_struct().columns().to_vec();
    columns.push(layout.clock().column(facts.ticks.to_vec().into()));
    columns.push(layout.clock().end_column(&vec![OPEN; count]));
    columns.push(Arc::new(hashes));
    let versions = RecordBatch::try_new(layout.data_file.clone(), columns)?;
    for first in (0..count).step_by(BLOCK_ROWS) {
        let block = versions.slice(first, BLOCK_ROWS.min(count - first));
        emit(writes.pack(Target::Lane((Area::Live, 0)), block)?)?;
    }
    Ok(Folded {
        added: count as u64,
        ..Folded::default()
    })
}

/// Each item comes with the row of `keys` that has its key.
pub(super) struct Output<'a> {
    files: &'a [FileEntry],
    is_deferred: bool,
    layout: &'a Layout,
    keys: &'a [ArrayRef],
    pub values: RangeValues<'a>,
    versions: Vec<(usize, Version)>,
    lines: Vec<(usize, Fact<'a>)>,
    /// By file.
    edits: Vec<Vec<Edit>>,
    /// By file, rows and where their latest columns' new values are.
    refreshes: Vec<Vec<(usize, Place)>>,
    /// Some of the load's updates, if they are wanted.
    updates: Option<Vec<(usize, [Row; 2])>>,
    /// Without it, lines are dropped.
    pub journals: bool,
    pub folded: Folded,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        layout: &'a Layout,
        files: &'a [FileEntry],
        keys: &'a [ArrayRef],
        values: RangeValues<'a>,
        is_deferred: bool,
        samples_updates: bool,
    ) -> Self {
        Self {
            files,
            is_deferred,
            layout,
            keys,
            values,
            versions: Vec::new(),
            lines: Vec::new(),
            edits: vec![Vec::new(); files.len()],
            refreshes: vec![Vec::new(); files.len()],
            updates: samples_updates.then(Vec::new),
            journals: true,
            folded: Folded::default(),
        }
    }

    pub(super) fn add(&mut self, key: usize, version: Version) {
        self.folded.added += 1;
        self.versions.push((key, version));
    }

    pub(super) fn journal(&mut self, key: usize, fact: Fact<'a>) {
        if self.journals {
            self.lines.push((key, fact));
        }
    }

    pub(super) fn move_end(&mut self, key: usize, stored: Version, end: Tick) {
        self.folded.changed += 1;
        if self.must_move(stored, end) {
            self.versions.push((key, Version { end, ..stored }));
            self.edit(stored, None);
        } else {
            self.edit(stored, Some(end));
        }
    }

    /// Every open version is in a live file.
    fn must_move(&self, stored: Version, end: Tick) -> bool {
        let file = &self.files[stored.row.place.0 - FIRST_FILE];
        end == OPEN && file.area == Area::Ended
    }

    /// Gives a stored version an end, and the latest columns of `newest`.
    pub(super) fn refresh(&mut self, key: usize, stored: Version, end: Tick, newest: Row) {
        self.folded.changed += u64::from(end != stored.end);
        // Only ends can wait beside a file, so a deferred write puts another row in this one's place.
        if self.must_move(stored, end) || self.is_deferred {
            let row = self.values.overlaid(
                stored.row,
                newest.place,
                Held(&self.layout.details.latest_held),
            );
            self.versions.push((key, Version { end, row, ..stored }));
            return self.edit(stored, None);
        }
        if end != stored.end {
            self.edit(stored, Some(end));
        }
        let (source, row) = stored.row.place;
        self.refreshes[source - FIRST_FILE].push((row, newest.place));
    }

    pub(super) fn note_update(&mut self, key: usize, rows: [Row; 2]) {
        if let Some(sample) = self
            .updates
            .as_mut()
            .filter(|sample| sample.len() < SAMPLED_IN_A_RANGE)
        {
            sample.push((key, rows));
        }
    }

    fn edit(&mut self, stored: Version, end: Option<Tick>) {
        let (source, row) = stored.row.place;
        let was_open = stored.end == OPEN;
        self.edits[source - FIRST_FILE].push(Edit { row, end, was_open });
    }

    /// Records what a fold found for one key, whose `stored` versions are in order of start.
    pub(super) fn record(&mut self, key: usize, stored: &[Version], difference: &Difference<'a>) {
        for version in &difference.added {
            self.add(key, *version);
        }
        for version in &difference.removed {
            self.folded.removed += 1;
            self.edit(*version, None);
        }
        let was = |moved: &Version| {
            let later = &stored[stored.partition_point(|version| version.start < moved.start)..];
            let was = later
                .iter()
                .find(|version| version.row.place == moved.row.place);
            *was.unwrap_or(moved)
        };
        for moved in &difference.moved {
            self.move_end(key, was(moved), moved.end);
        }
        for (moved, newest) in &difference.refreshed {
            self.refresh(key, was(moved), moved.end, *newest);
        }
        for rows in &difference.updates {
            self.note_update(key, *rows);
        }
        for fact in &difference.journal {
            self.journal(key, *fact);
        }
    }

    /// Gives all that is to be written.
    pub(super) fn finish(mut self, writes: &Writes, emit: Emit<'_>) -> Result<Folded> {
        let layout = self.layout;
        if let Some(updates) = self.updates.take().filter(|updates| !updates.is_empty()) {
            self.folded.updates =
                UpdateSample::take(layout, &mut self.values, self.keys, &updates)?;
        }
        self.versions.sort_by_key(|(key, v)| (*key, v.start, v.end));
        self.lines.sort_by_key(|(key, _)| *key);
        let rows = self.versions.iter().map(|(_, version)| version.row.place);
        // The details on lines were fetched to be compared.
        let whole = self
            .lines
            .iter()
            .filter(|(_, fact)| !fact.says.is_of_details());
        let spelled = whole.filter_map(|(_, fact)| fact.says.place());
        let places: Vec<_> = rows.chain(spelled).collect();
        self.values.fetch(&places, &layout.source_columns())?;

        let mut write = |target, rows| emit(writes.pack(target, rows)?);
        for versions in self.versions.chunks(BLOCK_ROWS) {
            write(Target::Lane((Area::Live, 0)), self.data_rows(versions)?)?;
        }
        for lines in self.lines.chunks(BLOCK_ROWS) {
            write(Target::Lane((Area::Journal, 0)), self.journal_rows(lines)?)?;
        }
        for (file, (edits, refreshes)) in self.edits.iter().zip(&self.refreshes).enumerate() {
            if !edits.is_empty() {
                write(Target::Ends(file), splice::edits_batch(edits)?)?;
            }
            if !refreshes.is_empty() {
                let (rows, places): (Vec<_>, Vec<_>) = refreshes.iter().copied().unzip();
                self.values.fetch(&places, &layout.details.latest)?;
                let values = self.values.gather(&places, &layout.details.latest)?;
                let batch = splice::refreshes_batch(layout, rows.into_iter(), values)?;
                write(Target::Refreshes(file), batch)?;
            }
        }
        Ok(self.folded)
    }

    fn data_rows(&self, versions: &[(usize, Version)]) -> Result<RecordBatch> {
        let layout = self.layout;
        let all = || versions.iter().map(|(_, version)| version);
        let places: Vec<_> = all().map(|version| version.row.place).collect();
        let starts = Int64Array::from_iter_values(all().map(|version| version.start));
        let ends: Vec<_> = all().map(|version| version.end).collect();
        let hashes = Int64Array::from_iter_values(all().map(|version| version.row.hash as i64));
        let mut columns = self.values.gather(&places, &layout.source_columns())?;
        columns.push(layout.clock().column(starts));
        columns.push(layout.clock().end_column(&ends));
        columns.push(Arc::new(hashes));
        Ok(RecordBatch::try_new(layout.data_file.clone(), columns)?)
    }

    fn journal_rows(&self, lines: &[(usize, Fact<'_>)]) -> Result<RecordBatch> {
        let layout = self.layout;
        let (keys, facts): (Vec<_>, Vec<_>) =
            lines.iter().map(|(key, fact)| (*key as u32, *fact)).unzip();
        let places = |with_details: bool| -> Vec<_> {
            let place = |says: Says<'_>| {
                says.place()
                    .filter(|_| with_details || !says.is_of_details())
            };
            facts
                .iter()
                .map(|fact| place(fact.says).unwrap_or(BLANK))
                .collect()
        };
        let whole = places(false);
        let mut columns = match whole.iter().all(|place| *place == BLANK) {
            true => layout.blank(facts.len())?.into_parts().1,
            false => self.values.gather(&whole, &layout.source_columns())?,
        };
        if facts.iter().any(|fact| fact.says.is_of_details()) {
            let details = &layout.details.all;
            for (column, values) in details
                .iter()
                .zip(self.values.gather(&places(true), details)?)
            {
                columns[*column] = values;
            }
        }
        let keys = take_arrays(self.keys, &UInt32Array::from(keys), None)?;
        for (column, values) in layout.key_columns.iter().zip(keys) {
            columns[*column] = values;
        }
        journal::lines(layout, columns, &facts)
    }
}
