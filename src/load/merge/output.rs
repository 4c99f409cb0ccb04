//! Collects what becomes of one key range, fetches the values that it needs, and writes it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_arrays;

use super::task::RangeTask;
use crate::error::Result;
use crate::exec::rows::{self, BLOCK_ROWS};
use crate::load::plan::{Call, Emit};
use crate::load::splice::{self, Edit};
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::{Difference, Fact, Says, Version};
use crate::model::keys::Place;
use crate::model::layout::Layout;
use crate::store::file::journal;
use crate::store::names::Area;
use crate::store::sink::Sink;

/// Each item comes with the row of `keys` that has its key.
pub(crate) struct Output<'a> {
    call: &'a Call<'a, RangeTask>,
    layout: &'a Layout,
    keys: &'a [ArrayRef],
    /// Places from this one on are in the task's files.
    first_file: usize,
    versions: Vec<(usize, Version)>,
    lines: Vec<(usize, Fact<'a>)>,
    /// By file.
    edits: Vec<Vec<Edit>>,
    added: u64,
    removed: u64,
    changed: u64,
}

impl<'a> Output<'a> {
    pub(crate) fn new(
        call: &'a Call<'a, RangeTask>,
        layout: &'a Layout,
        keys: &'a [ArrayRef],
    ) -> Self {
        Self {
            call,
            layout,
            keys,
            first_file: call.shared().staged.len(),
            versions: Vec::new(),
            lines: Vec::new(),
            edits: vec![Vec::new(); call.task.files.len()],
            added: 0,
            removed: 0,
            changed: 0,
        }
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
        let file = &self.call.task.files[stored.row.place.0 - self.first_file];
        if end == OPEN && file.area == Area::Ended {
            // Every open version is in a live file.
            self.versions.push((key, Version { end, ..stored }));
            self.edit(stored, None);
        } else {
            self.edit(stored, Some(end));
        }
    }

    fn edit(&mut self, stored: Version, end: Option<Tick>) {
        let (source, row) = stored.row.place;
        let was_open = stored.end == OPEN;
        self.edits[source - self.first_file].push(Edit { row, end, was_open });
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
        for moved in &difference.moved {
            let later = &stored[stored.partition_point(|version| version.start < moved.start)..];
            let was = later
                .iter()
                .find(|version| version.row.place == moved.row.place);
            self.move_end(key, *was.unwrap_or(moved), moved.end);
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
        if !writes {
            return Ok(());
        }
        self.versions.sort_by_key(|(key, _)| *key);
        self.lines.sort_by_key(|(key, _)| *key);
        let sources = self.fetch_stored_rows()?;
        let mut sink = Sink::new(call.workspace, self.layout);
        for versions in self.versions.chunks(BLOCK_ROWS) {
            sink.push((Area::Live, 0), self.data_rows(&sources, versions)?)?;
        }
        for lines in self.lines.chunks(BLOCK_ROWS) {
            sink.push((Area::Journal, 0), self.journal_rows(&sources, lines)?)?;
        }
        let written = sink.finish_range()?;
        call.count_written(&written.files);
        call.report().written.extend(written);
        for (file, edits) in self.edits.iter().enumerate() {
            if !edits.is_empty() {
                emit(splice::edits_batch(file, edits)?)?;
            }
        }
        Ok(())
    }

    /// Reads the rows that are wanted from files, and points their places at what was read.
    /// Returns the staged batches, a batch for each file, and a row of NULLs.
    fn fetch_stored_rows(&mut self) -> Result<Vec<RecordBatch>> {
        let workspace = self.call.workspace;
        let files = &self.call.task.files;
        let first_file = self.first_file;
        let spelled = self
            .lines
            .iter_mut()
            .filter_map(|(_, fact)| match &mut fact.says {
                Says::Row(row) => Some(row),
                _ => None,
            });
        let rows = self
            .versions
            .iter_mut()
            .map(|(_, version)| &mut version.row);
        let places: Vec<&mut Place> = rows
            .chain(spelled)
            .map(|row| &mut row.place)
            .filter(|place| place.0 >= first_file)
            .collect();
        let mut wanted = vec![Vec::new(); files.len()];
        for place in &places {
            wanted[place.0 - first_file].push(place.1);
        }

        let nulls = RecordBatch::try_new(self.layout.source.clone(), null_columns(self.layout, 1))?;
        let columns = self.layout.source_columns();
        let mut sources = self.call.shared().staged.clone();
        for (file, rows) in files.iter().zip(&mut wanted) {
            rows.sort_unstable();
            rows.dedup();
            sources.push(match rows.is_empty() {
                true => nulls.clone(),
                false => workspace
                    .open(file)?
                    .pick(&workspace.storage, &columns, rows)?,
            });
        }
        for (source, row) in places {
            *row = wanted[*source - first_file].partition_point(|other| other < row);
        }
        sources.push(nulls);
        Ok(sources)
    }

    fn data_rows(
        &self,
        sources: &[RecordBatch],
        versions: &[(usize, Version)],
    ) -> Result<RecordBatch> {
        let layout = self.layout;
        let all = || versions.iter().map(|(_, version)| version);
        let places: Vec<_> = all().map(|version| version.row.place).collect();
        let starts = Int64Array::from_iter_values(all().map(|version| version.start));
        let ends: Vec<_> = all().map(|version| version.end).collect();
        let hashes = Int64Array::from_iter_values(all().map(|version| version.row.hash as i64));
        let mut columns = rows::gather(sources, 0..layout.width(), &places)?;
        columns.push(layout.clock().column(starts));
        columns.push(layout.clock().end_column(&ends));
        columns.push(Arc::new(hashes));
        Ok(RecordBatch::try_new(layout.data_file.clone(), columns)?)
    }

    fn journal_rows(
        &self,
        sources: &[RecordBatch],
        lines: &[(usize, Fact<'_>)],
    ) -> Result<RecordBatch> {
        let layout = self.layout;
        let (keys, facts): (Vec<_>, Vec<_>) =
            lines.iter().map(|(key, fact)| (*key as u32, *fact)).unzip();
        let nulls = (sources.len() - 1, 0);
        let place = |fact: &Fact<'_>| match fact.says {
            Says::Row(row) => row.place,
            _ => nulls,
        };
        let places: Vec<_> = facts.iter().map(place).collect();
        let mut columns = match places.iter().all(|place| *place == nulls) {
            true => null_columns(layout, facts.len()),
            false => rows::gather(sources, 0..layout.width(), &places)?,
        };
        let keys = take_arrays(self.keys, &UInt32Array::from(keys), None)?;
        for (column, values) in layout.key_columns.iter().zip(keys) {
            columns[*column] = values;
        }
        journal::lines(layout, columns, &facts)
    }
}

fn null_columns(layout: &Layout, rows: usize) -> Vec<ArrayRef> {
    let fields = layout.source.fields().iter();
    fields
        .map(|field| new_null_array(field.data_type(), rows))
        .collect()
}
