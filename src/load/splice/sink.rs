//! The operator that writes: new files, the journal, and the files in which versions ended.
//!
//! A range of keys seldom fills a file, and a file seldom lies within one range. What a partition
//! cannot finish by itself it puts aside, for a [last plan](super::finish) with another sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_plan::execution_plan::EmissionType;
use serde::{Deserialize, Serialize};

use super::edits::FileEdits;
use super::writes::{Target, Writes};
use super::{defer, rewrite};
use crate::error::Result;
use crate::model::layout::Layout;
use crate::plan::{Batches, Figure, Finding, Operator, Task};
use crate::store::file::entry::FileEntry;
use crate::store::shuffle::Block;
use crate::store::sink::{Sink, Written};
use crate::store::workspace::Placement;

/// It gives no rows. It finds what is [`Sunk`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ZipperSink {
    pub layout: Layout,
    /// The files that edits may name, and for each whether one partition gets all of its edits.
    pub files: Vec<(FileEntry, bool)>,
    /// Whether even a few rows become a file.
    pub is_last: bool,
    /// By partition, the new versions that it will get, if that is known.
    pub expected_rows: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sunk {
    pub written: Written,
    /// The names of the files whose place the written ones take.
    pub(super) replaced: Vec<String>,
    /// The edits that were put aside, with the name of their file.
    pub(super) edits: Vec<(String, Target, Block)>,
}

impl Finding for Sunk {
    fn add(&mut self, next: Self) {
        self.written.extend(next.written);
        self.replaced.extend(next.replaced);
        self.edits.extend(next.edits);
    }
}

impl Operator for ZipperSink {
    const NAME: &'static str = "ZipperSinkExec";
    const FIGURES: &'static [Figure] = &[
        Figure::FilesWritten,
        Figure::FilesSpliced,
        Figure::BytesWritten,
    ];
    const EMITS: EmissionType = EmissionType::Final;

    fn schema(&self) -> SchemaRef {
        Schema::empty().into()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        Ok(task.blocking(move |task, _| self.write(task)))
    }
}

impl ZipperSink {
    /// A sink for new rows alone.
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            files: Vec::new(),
            is_last: false,
            expected_rows: Vec::new(),
        }
    }

    fn write(&self, task: &Task) -> Result<()> {
        let workspace = task.workspace()?;
        let mut sink = Sink::new(workspace, &self.layout);
        sink.expect_rows(
            self.expected_rows
                .get(task.partition)
                .map_or(0, |rows| *rows),
        );
        let mut shuffle = workspace.shuffle_writer();
        let mut own = BTreeMap::<usize, Vec<(Target, RecordBatch)>>::new();
        let mut sunk = Sunk::default();
        for batch in Task::wait_for(task.input(0)?) {
            for (target, rows) in Writes::unpack(&batch?) {
                let place = match target {
                    Target::Lane(lane) => {
                        sink.push(lane, rows)?;
                        continue;
                    }
                    Target::Ends(file) | Target::Refreshes(file) | Target::Rewrite(file) => file,
                };
                let (file, is_own) = &self.files[place];
                if *is_own {
                    task.hold(&rows)?;
                    own.entry(place).or_default().push((target, rows));
                } else {
                    let name = file.name.clone();
                    sunk.edits.push((name, target, shuffle.put(rows)?));
                }
            }
        }
        shuffle.finish()?;
        match self.is_last {
            true => sunk.written.files = sink.finish()?,
            false => sunk.written = sink.finish_range()?,
        }
        task.count_written(&sunk.written.files);

        let edited =
            |(place, edits): (usize, _)| Ok((&self.files[place].0, FileEdits::new(edits)?));
        let edited: Vec<_> = own.into_iter().map(edited).collect::<Result<_>>()?;
        let names = edited.iter().map(|(file, _)| file.name.clone());
        sunk.replaced.extend(names);
        sunk.written.files.extend(self.edit(task, &edited)?);
        task.report(sunk);
        Ok(())
    }

    /// The entries that take the place of files with edits.
    fn edit(&self, task: &Task, files: &[(&FileEntry, FileEdits)]) -> Result<Vec<FileEntry>> {
        let workspace = task.workspace()?;
        if workspace.placement == Placement::Deferred && !files.is_empty() {
            let (entries, bytes) = defer::write(workspace, &self.layout, files)?;
            task.count(Figure::FilesWritten, 1);
            task.count(Figure::BytesWritten, bytes);
            return Ok(entries);
        }
        let mut entries = Vec::new();
        for (file, edits) in files {
            let file = workspace.open(file)?;
            entries.extend(rewrite::rewrite(workspace, &self.layout, &file, edits)?);
        }
        task.count(Figure::FilesSpliced, files.len() as u64);
        task.count_written(&entries);
        Ok(entries)
    }
}
