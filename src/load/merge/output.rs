//! Collects what becomes of one key range, fetches the values that it needs, and writes it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;

use super::task::RangeTask;
use super::updates::{SAMPLED_IN_A_RANGE, UpdateSample};
use super::values::RangeValues;
use crate::error::Result;
use crate::exec::rows::BLOCK_ROWS;
use crate::load::plan::{Call, Emit};
use crate::load::splice::{self, Edit};
use crate::model::clock::{OPEN, Tick};
use crate::model::extent::Scope;
use crate::model::fact::{BLANK, Fact, Row, Values};
use crate::model::fold::{Difference, Version};
use crate::model::keys::Place;
use crate::model::layout::Layout;
use crate::store::file::journal;
use crate::store::names::Area;
use crate::store::sink::Sink;
use crate::store::workspace::Placement;

/// Each item comes with the row of `keys` that has its key.
pub(crate) struct Output<'a> {
    call: &'a Call<'a, RangeTask>,
    layout: &'a Layout,
    keys: &'a [ArrayRef],
    pub(super) values: RangeValues<'a>,
    versions: Vec<(usize, Version)>,
    lines: Vec<(usize, Fact<'a>)>,
    /// By file.
    edits: Vec<Vec<Edit>>,
    /// By file, rows and where their latest columns' new values are.
    refreshes: Vec<Vec<(usize, Place)>>,
    /// Some of the load's updates, if they are wanted.
    pub(super) updates: Option<Vec<(usize, [Row; 2])>>,
    added: u64,
    removed: u64,
    changed: u64,
}

impl<'a> Output<'a> {
    pub(crate) fn new(
        call: &'a Call<'a, RangeTask>,
        layout: &'a Layout,
        keys: &'a [ArrayRef],
        scopes: &'a [Scope],
    ) -> Result<Self> {
        Ok(Self {
            call,
            layout,
            keys,
            values: RangeValues::new(call, layout, scopes)?,
            versions: Vec::new(),
            lines: Vec::new(),
            edits: vec![Vec::new(); call.task.files.len()],
            refreshes: vec![Vec::new(); call.task.files.len()],
            updates: None,
            added: 0,
            removed: 0,
            changed: 0,
        })
    }

    pub(super) fn add(&mut self, key: usize, version: Version) {
        self.added += 1;
        self.versions.push((key, version));
    }

    pub(super) fn journal(&mut self, key: usize, fact: Fact<'a>) {
        self.lines.push((key, fact));
    }

    pub(super) fn move_end(&mut self, key: usize, stored: Version, end: Tick) {
        self.changed += 1;
        if self.must_move(stored, end) {
            self.versions.push((key, Version { end, ..stored }));
            self.edit(stored, None);
        } else {
            self.edit(stored, Some(end));
        }
    }

    /// Every open version is in a live file.
    fn must_move(&self, stored: Version, end: Tick) -> bool {
        let file = &self.call.task.files[stored.row.place.0 - self.values.first_file];
        end == OPEN && file.area == Area::Ended
    }

    /// Gives a stored version an end, and the latest columns of `newest`.
    pub(super) fn refresh(&mut self, key: usize, stored: Version, end: Tick, newest: Row) {
        self.changed += u64::from(end != stored.end);
        // Only ends can wait beside a file, so a deferred write puts another row in this one's place.
        if self.must_move(stored, end) || self.call.workspace.placement == Placement::Deferred {
            let row = self.values.refreshed(stored.row, newest);
            self.versions.push((key, Version { end, row, ..stored }));
            return self.edit(stored, None);
        }
        if end != stored.end {
            self.edit(stored, Some(end));
        }
        let (source, row) = stored.row.place;
        self.refreshes[source - self.values.first_file].push((row, newest.place));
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
        self.edits[source - self.values.first_file].push(Edit { row, end, was_open });
    }

    /// Records what a fold found for one key, whose `stored` versions are in order of start.
    pub(crate) fn record(&mut self, key: usize, stored: &[Version], difference: &Difference<'a>) {
        for version in &difference.added {
            self.add(key, *version);
        }
        for version in &difference.removed {
            self.removed += 1;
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

    /// Counts it all. If it `writes`, it also writes versions and lines, and gives the edits.
    pub(crate) fn finish(mut self, writes: bool, emit: Emit<'_>) -> Result<()> {
        let call = self.call;
        call.report().added += self.added;
        call.report().removed += self.removed;
        call.report().changed += self.changed;
        if let Some(updates) = self.updates.take().filter(|updates| !updates.is_empty()) {
            let sample = UpdateSample::take(self.layout, &mut self.values, self.keys, &updates)?;
            call.report().updates.extend(sample);
        }
        if !writes {
            return Ok(());
        }
        self.versions.sort_by_key(|(key, _)| *key);
        self.lines.sort_by_key(|(key, _)| *key);
        let rows = self.versions.iter().map(|(_, version)| version.row.place);
        let spelled = self.lines.iter().filter_map(|(_, fact)| fact.says.place());
        let places: Vec<_> = rows.chain(spelled).collect();
        self.values.fetch(&places, &self.layout.source_columns())?;
        let mut sink = Sink::new(call.workspace, self.layout);
        for versions in self.versions.chunks(BLOCK_ROWS) {
            sink.push((Area::Live, 0), self.data_rows(versions)?)?;
        }
        for lines in self.lines.chunks(BLOCK_ROWS) {
            sink.push((Area::Journal, 0), self.journal_rows(lines)?)?;
        }
        let written = sink.finish_range()?;
        call.count_written(&written.files);
        call.report().written.extend(written);
        for (file, edits) in self.edits.iter().enumerate() {
            if !edits.is_empty() {
                emit(splice::edits_batch(file, edits)?)?;
            }
        }
        self.emit_refreshes(emit)
    }

    fn emit_refreshes(&mut self, emit: Emit<'_>) -> Result<()> {
        let latest = &self.layout.latest_columns;
        for (file, refreshes) in self.refreshes.iter().enumerate() {
            if refreshes.is_empty() {
                continue;
            }
            let places: Vec<_> = refreshes.iter().map(|(_, place)| *place).collect();
            self.values.fetch(&places, latest)?;
            let values = self.values.gather(&places, latest)?;
            let rows = refreshes.iter().map(|(row, _)| *row);
            emit(splice::refreshes_batch(self.layout, file, rows, values)?)?;
        }
        Ok(())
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
        let places: Vec<_> = facts
            .iter()
            .map(|fact| fact.says.place().unwrap_or(BLANK))
            .collect();
        let mut columns = match places.iter().all(|place| *place == BLANK) {
            true => layout.blank(facts.len())?.into_parts().1,
            false => self.values.gather(&places, &layout.source_columns())?,
        };
        let keys = take_arrays(self.keys, &UInt32Array::from(keys), None)?;
        for (column, values) in layout.key_columns.iter().zip(keys) {
            columns[*column] = values;
        }
        journal::lines(layout, columns, &facts)
    }
}
