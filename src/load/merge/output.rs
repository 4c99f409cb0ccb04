//! Collects what the folds of one key range found, and turns it into rows, journal lines and edits.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_null_array};

use super::{Goal, Merged};
use crate::error::Result;
use crate::exec::rows::{self, BLOCK_ROWS};
use crate::load::splice::{Edit, Edits};
use crate::load::stage::chunks::StagedRange;
use crate::model::clock::{OPEN, Tick};
use crate::model::fold::{Difference, Fact, Says, Version};
use crate::model::keys::Place;
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;
use crate::store::file::journal;
use crate::store::names::Area;
use crate::store::scratch::ShuffleWriter;
use crate::store::sink::Sink;
use crate::store::workspace::Workspace;

/// A [`Place`] here is a row of a staged batch or, counting on, of a file.
pub(crate) struct Output<'a> {
    workspace: &'a Workspace,
    layout: &'a Layout,
    staged: &'a [RecordBatch],
    key_batches: &'a [RecordBatch],
    files: &'a [FileEntry],
    versions: Vec<Version>,
    lines: Vec<Fact<'a>>,
    /// The place of each line's key.
    line_keys: Vec<Place>,
    edits: Vec<Vec<Edit>>,
    merged: Merged,
}

impl<'a> Output<'a> {
    pub(crate) fn new(
        workspace: &'a Workspace,
        layout: &'a Layout,
        staged: &'a [RecordBatch],
        key_batches: &'a [RecordBatch],
        files: &'a [FileEntry],
    ) -> Self {
        let (edits, merged) = (vec![Vec::new(); files.len()], Merged::default());
        Self {
            workspace,
            layout,
            staged,
            key_batches,
            files,
            versions: vec![],
            lines: vec![],
            line_keys: vec![],
            edits,
            merged,
        }
    }

    /// Records one key's difference. Keys must come in order.
    pub(crate) fn record(&mut self, key: Place, difference: &Difference<'a>) {
        let Difference {
            added,
            removed,
            moved,
            journal,
            ..
        } = difference;
        self.merged.added += added.len() as u64;
        self.merged.removed += removed.len() as u64;
        self.merged.changed += moved.len() as u64;
        self.versions.extend(added);
        for (version, end) in removed
            .iter()
            .map(|version| (version, None))
            .chain(moved.iter().map(|version| (version, Some(version.end))))
        {
            let (file, row) = (version.row.place.0 - self.staged.len(), version.row.place.1);
            // Every open version is in a live file.
            let must_move = end == Some(OPEN) && self.files[file].area == Area::Ended;
            self.versions.extend(must_move.then_some(version));
            self.edits[file].push((row, end.filter(|_| !must_move)));
        }
        self.lines.extend(journal);
        self.line_keys.resize(self.lines.len(), key);
    }

    pub(crate) fn finish(mut self, goal: Goal) -> Result<Merged> {
        if goal != Goal::Write {
            return Ok(self.merged);
        }
        let (sources, mut sink) = (
            self.fetch_stored_rows()?,
            Sink::new(self.workspace, self.layout),
        );
        for versions in self.versions.chunks(BLOCK_ROWS) {
            sink.push((Area::Live, 0), data_rows(self.layout, &sources, versions)?)?;
        }
        for (facts, keys) in self
            .lines
            .chunks(BLOCK_ROWS)
            .zip(self.line_keys.chunks(BLOCK_ROWS))
        {
            sink.push(
                (Area::Journal, 0),
                self.journal_rows(&sources, facts, keys)?,
            )?;
        }
        let mut shuffle = ShuffleWriter::new(self.workspace);
        for (file, edits) in self
            .files
            .iter()
            .zip(&self.edits)
            .filter(|(_, edits)| !edits.is_empty())
        {
            self.merged
                .edits
                .push(Edits::new(&mut shuffle, file, edits)?);
        }
        shuffle.finish()?;
        Ok(Merged {
            written: sink.finish_range()?,
            ..self.merged
        })
    }

    /// Reads the rows that are wanted from files, and points their places at what was read.
    /// Returns the staged batches, a batch for each file, and a row of NULLs.
    fn fetch_stored_rows(&mut self) -> Result<Vec<RecordBatch>> {
        let spelled = self.lines.iter_mut().filter_map(|fact| {
            if let Says::Row(row) = &mut fact.says {
                Some(row)
            } else {
                None
            }
        });
        let rows = self
            .versions
            .iter_mut()
            .map(|version| &mut version.row)
            .chain(spelled);
        let places: Vec<_> = rows
            .map(|row| &mut row.place)
            .filter(|place| place.0 >= self.staged.len())
            .collect();
        let mut wanted = vec![Vec::new(); self.files.len()];
        places
            .iter()
            .for_each(|(source, row)| wanted[source - self.staged.len()].push(*row));
        let nulls = self
            .layout
            .source
            .fields()
            .iter()
            .map(|field| new_null_array(field.data_type(), 1));
        let nulls = RecordBatch::try_new(self.layout.source.clone(), nulls.collect())?;
        let mut sources = self.staged.to_vec();
        for (file, rows) in self.files.iter().zip(&mut wanted) {
            rows.sort_unstable();
            rows.dedup();
            sources.push(if rows.is_empty() {
                nulls.clone()
            } else {
                self.workspace.open(file)?.pick(
                    &self.workspace.storage,
                    &self.layout.source_columns(),
                    rows,
                )?
            });
        }
        places.into_iter().for_each(|(source, row)| {
            *row = wanted[*source - self.staged.len()].partition_point(|other| other < row)
        });
        sources.push(nulls);
        Ok(sources)
    }

    fn journal_rows(
        &self,
        sources: &[RecordBatch],
        facts: &[Fact<'_>],
        keys: &[Place],
    ) -> Result<RecordBatch> {
        let (layout, nulls) = (self.layout, (sources.len() - 1, 0));
        let places: Vec<_> = facts
            .iter()
            .map(|fact| {
                if let Says::Row(row) = fact.says {
                    row.place
                } else {
                    nulls
                }
            })
            .collect();
        let mut columns = if places.iter().all(|place| *place == nulls) {
            layout
                .source
                .fields()
                .iter()
                .map(|field| new_null_array(field.data_type(), facts.len()))
                .collect()
        } else {
            rows::gather(sources, 0..layout.width(), &places)?
        };
        for (column, values) in layout.key_columns.iter().zip(rows::gather(
            self.key_batches,
            0..layout.key_columns.len(),
            keys,
        )?) {
            columns[*column] = values;
        }
        journal::lines(layout, columns, facts)
    }

    /// The shortcut for keys that have no past: each row opens a version at `start`.
    pub(crate) fn open_all(
        workspace: &Workspace,
        layout: &Layout,
        staged: &StagedRange,
        places: &[Place],
        start: Tick,
        goal: Goal,
    ) -> Result<Merged> {
        let mut sink = Sink::new(workspace, layout);
        for block in rows::blocks(places).filter(|_| goal == Goal::Write) {
            let versions: Vec<_> = block
                .iter()
                .map(|place| Version {
                    start,
                    end: OPEN,
                    row: staged.row(*place),
                })
                .collect();
            sink.push(
                (Area::Live, 0),
                data_rows(layout, &staged.batches, &versions)?,
            )?;
        }
        Ok(Merged {
            added: places.len() as u64,
            written: sink.finish_range()?,
            ..Merged::default()
        })
    }
}

fn data_rows(
    layout: &Layout,
    sources: &[RecordBatch],
    versions: &[Version],
) -> Result<RecordBatch> {
    let places: Vec<_> = versions.iter().map(|version| version.row.place).collect();
    let ends: Vec<_> = versions.iter().map(|version| version.end).collect();
    let mut columns = rows::gather(sources, 0..layout.width(), &places)?;
    columns.extend([
        layout.clock().column(Int64Array::from_iter_values(
            versions.iter().map(|version| version.start),
        )),
        layout.clock().end_column(&ends),
        Arc::new(Int64Array::from_iter_values(
            versions.iter().map(|version| version.row.hash as i64),
        )) as ArrayRef,
    ]);
    Ok(RecordBatch::try_new(layout.data_file.clone(), columns)?)
}
