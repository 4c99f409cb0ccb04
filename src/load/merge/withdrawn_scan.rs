//! Finds the keys and ticks at which withdrawing loads can change anything: a withdrawn line of the
//! journal, and whatever starts, ends or was overridden at a withdrawn snapshot.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches::{self, BareFacts};
use super::version_scan::FilesInRange;
use crate::error::{Error, Result};
use crate::load::fields;
use crate::model::clock::{OPEN, Tick};
use crate::model::layout::Layout;
use crate::model::ledger::Visibility;
use crate::plan::{Emit, Figure, Keyed, Source, Task};
use crate::store::file::entry::FileEntry;
use crate::store::file::journal;
use crate::store::ranges::KeyRange;

#[derive(Serialize, Deserialize)]
pub(crate) struct WithdrawnScan {
    layout: Layout,
    before: Visibility,
    after: Visibility,
    /// The ticks of the withdrawn snapshots, in order.
    snapshots: Vec<Tick>,
}

impl Source for WithdrawnScan {
    const NAME: &'static str = "withdrawn facts";
    const FIGURES: &'static [Figure] = &[Figure::FilesScanned];
    type Share = FilesInRange;

    fn schema(&self) -> SchemaRef {
        batches::facts_schema(&self.layout)
    }

    fn keys(&self) -> Option<(&Layout, Keyed)> {
        Some((&self.layout, batches::keyed(&self.layout)))
    }

    fn range((range, _): &Self::Share) -> Option<&KeyRange> {
        Some(range)
    }

    fn read(&self, (range, files): &Self::Share, task: &Task, emit: Emit<'_>) -> Result<()> {
        let (layout, workspace) = (&self.layout, task.workspace()?);
        let bounds = range.bounds(layout)?;
        for (_, entry) in files.iter().filter(|(_, file)| self.is_touched(file)) {
            let file = workspace.open(entry)?;
            task.count(Figure::FilesScanned, 1);
            let mut columns = layout.key_columns.clone();
            columns.extend(match entry.is_history() {
                true => [layout.start(), layout.end()],
                false => [journal::TICK, journal::LOAD].map(|own| layout.width() + own),
            });
            for batch in bounds.scan(workspace, layout, &file, &columns)? {
                self.touch(entry, &batch?, emit)?;
            }
        }
        Ok(())
    }
}

impl WithdrawnScan {
    pub(super) fn new(layout: Layout, before: Visibility, after: Visibility) -> Self {
        let snapshots = before.snapshots(Tick::MIN, OPEN).iter();
        let gone = snapshots.filter(|(tick, load)| !after.holds(*load, *tick));
        Self {
            snapshots: gone.map(|(tick, _)| *tick).collect(),
            layout,
            before,
            after,
        }
    }

    fn has_snapshot_within(&self, (first, last): (Tick, Tick)) -> bool {
        let next = self.snapshots.partition_point(|tick| *tick < first);
        self.snapshots.get(next).is_some_and(|tick| *tick <= last)
    }

    fn is_touched(&self, file: &FileEntry) -> bool {
        let loses_lines = |(first, last): (u64, u64)| {
            (first..=last).any(|load| self.after.lost(&self.before, load, file.starts.1))
        };
        self.has_snapshot_within(file.starts)
            || file.ends.is_some_and(|ends| self.has_snapshot_within(ends))
            || file.loads.is_some_and(loses_lines)
    }

    fn touch(&self, file: &FileEntry, batch: &RecordBatch, emit: Emit<'_>) -> Result<()> {
        let [.., first, second] = batch.columns() else {
            return Err(Error::bug("a scan lacks its own columns"));
        };
        let clock = self.layout.clock();
        let is_gone = |tick| self.has_snapshot_within((tick, tick));
        if file.is_history() {
            for ticks in [clock.ticks(first), clock.ends(second)] {
                self.emit_where(batch, &ticks, |row| is_gone(ticks[row]), emit)?;
            }
            return Ok(());
        }
        let ticks = clock.ticks(first);
        let loads = second.as_primitive::<Int64Type>().values();
        let is_touched = |row: usize| {
            let (load, tick) = (loads[row] as u64, ticks[row]);
            self.before.holds(load, tick) && (!self.after.holds(load, tick) || is_gone(tick))
        };
        self.emit_where(batch, &ticks, is_touched, emit)
    }

    fn emit_where(
        &self,
        batch: &RecordBatch,
        ticks: &[Tick],
        is_touched: impl Fn(usize) -> bool,
        emit: Emit<'_>,
    ) -> Result<()> {
        let mask = BooleanBuffer::collect_bool(ticks.len(), is_touched);
        let count = mask.count_set_bits();
        if count == 0 {
            return Ok(());
        }
        let ticks: Vec<_> = mask.set_indices().map(|row| ticks[row]).collect();
        let touched = filter_record_batch(batch, &mask.into())?;
        let facts = BareFacts {
            keys: fields::keys(&self.layout, &touched),
            ticks: ticks.into(),
            times: None,
            deleted: BooleanArray::new_null(count),
            rows: None,
        };
        emit(facts.into_batch(&self.layout)?)
    }
}
