//! What ended files and the journal know of the keys that must be folded one by one.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;

use super::batches::FIRST_FILE;
use crate::error::Result;
use crate::model::fact::{Fact, Row, Says};
use crate::model::fold::{Version, Window};
use crate::model::layout::Layout;
use crate::model::ledger::Visibility;
use crate::plan::Task;
use crate::store::file::data_file::{DataFile, Hit};
use crate::store::file::entry::FileEntry;
use crate::store::file::journal::{self, Lines};
use crate::store::names::Area;

/// Whether a file can hold anything within a window. For a load in time order only live files can.
/// Those count even if they start later, since they say whether a row is late.
pub(super) fn can_matter(file: &FileEntry, window: Window) -> bool {
    file.reach() >= window.from && (file.area == Area::Live || file.starts.0 <= window.until)
}

pub(super) struct Past<'a> {
    task: &'a Task,
    layout: &'a Layout,
    /// The ticks that matter for each key.
    windows: &'a [Window],
    /// By the key's place among those asked for.
    pub versions: Vec<(usize, Version)>,
    journal: Vec<(usize, Vec<Hit>, Lines)>,
}

impl<'a> Past<'a> {
    /// Reads the past of distinct sorted keys.
    pub(super) fn read(
        task: &'a Task,
        layout: &'a Layout,
        files: &[FileEntry],
        key_columns: &[ArrayRef],
        windows: &'a [Window],
    ) -> Result<Self> {
        let mut past = Self {
            task,
            layout,
            windows,
            versions: Vec::new(),
            journal: Vec::new(),
        };
        let keys = layout.codec.keys(key_columns)?;
        for (source, entry) in (FIRST_FILE..)
            .zip(files)
            .filter(|(_, file)| file.area != Area::Live)
        {
            let within = entry.rows_among(layout, &keys)?;
            let asked = within.filter(|key| can_matter(entry, windows[*key]));
            let asked = UInt32Array::from_iter_values(asked.map(|key| key as u32));
            if asked.is_empty() {
                continue;
            }
            let wanted = layout
                .codec
                .keys(&take_arrays(key_columns, &asked, None)?)?;
            let workspace = task.workspace()?;
            let file = workspace.open(entry)?;
            let mut hits = file.find(&workspace.storage, layout, &wanted)?;
            for hit in &mut hits {
                hit.key = asked.value(hit.key) as usize;
            }
            match entry.area {
                _ if hits.is_empty() => {}
                Area::Journal => past.read_lines(source, &file, hits)?,
                _ => past.read_versions(source, &file, &hits)?,
            }
        }
        past.versions.sort_by_key(|(key, _)| *key);
        Ok(past)
    }

    fn read_lines(&mut self, source: usize, file: &DataFile, hits: Vec<Hit>) -> Result<()> {
        let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
        let columns = journal::own_columns(self.layout);
        let lines = file.pick(&self.task.workspace()?.storage, &columns, &rows)?;
        self.journal
            .push((source, hits, Lines::new(self.layout, lines)));
        Ok(())
    }

    fn read_versions(&mut self, source: usize, file: &DataFile, hits: &[Hit]) -> Result<()> {
        let layout = self.layout;
        let storage = &self.task.workspace()?.storage;
        let rows: Vec<_> = hits.iter().map(|hit| hit.row).collect();
        let spans = file.pick(storage, &[layout.start(), layout.end()], &rows)?;
        let starts = layout.clock().ticks(spans.column(0));
        let ends = layout.clock().ends(spans.column(1));
        let mut unhashed = Vec::new();
        for ((hit, start), end) in hits.iter().zip(starts).zip(ends) {
            let window = self.windows[hit.key];
            if end < window.from || layout.clock().is_removed(end) {
                continue;
            }
            if start <= window.until {
                unhashed.push((self.versions.len(), hit.row));
            }
            let place = (source, hit.row);
            let row = Row { hash: 0, place };
            self.versions.push((hit.key, Version { start, end, row }));
        }
        if unhashed.is_empty() {
            return Ok(());
        }
        // Ended files keep no hashes.
        let (versions, rows): (Vec<_>, Vec<_>) = unhashed.into_iter().unzip();
        let values = file.pick(storage, &layout.source_columns(), &rows)?;
        for (version, hash) in versions.into_iter().zip(layout.row_hashes(&values)?) {
            self.versions[version].1.row.hash = hash;
        }
        Ok(())
    }

    /// The journal's facts that are kept and within their key's window, by key.
    pub(super) fn facts(&self, before: &Visibility, after: &Visibility) -> Vec<(usize, Fact<'_>)> {
        let mut facts = Vec::new();
        for (source, hits, lines) in &self.journal {
            for (line, hit) in hits.iter().enumerate() {
                let fact = lines.fact(line, (*source, hit.row));
                let window = self.windows[hit.key];
                let is_within = (window.from..=window.until).contains(&fact.tick);
                // Facts may lean on such a line of a load that is being erased.
                let loads = if matches!(fact.says, Says::Earlier { .. }) {
                    before
                } else {
                    after
                };
                if is_within && loads.keeps(fact.load, fact.tick) {
                    facts.push((hit.key, fact));
                }
            }
        }
        facts.sort_by_key(|(key, _)| *key);
        facts
    }
}

/// Takes one key's items off the front of a list that is sorted by key.
pub(super) fn take<'a, T: Copy>(
    items: &mut &'a [(usize, T)],
    key: usize,
) -> impl Iterator<Item = T> + use<'a, T> {
    let (own, rest) = items.split_at(items.iter().take_while(|item| item.0 == key).count());
    *items = rest;
    own.iter().map(|item| item.1)
}
