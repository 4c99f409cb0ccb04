//! What a commit records of one file, so that most files need not be opened.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::clock::{OPEN, Tick};
use crate::model::keys::{KeyText, Keys, gallop};
use crate::model::layout::Layout;
use crate::store::names::{Area, SIDE_FOLDER};

/// What the name of a file of new versions starts with, until they are published.
pub(crate) const WAITING: &str = "waiting";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub name: String,
    pub area: Area,
    pub rows: u64,
    pub bytes: u64,
    /// The size of the rows in memory.
    pub arrow_bytes: u64,
    /// Where the page indexes and the footer begin, and their checksum.
    pub tail: (u64, u32),
    pub first_key: KeyText,
    pub last_key: KeyText,
    /// The least and greatest start; in the journal, tick.
    pub starts: (Tick, Tick),
    /// The least and greatest end of the versions that have ended.
    pub ends: Option<(Tick, Tick)>,
    pub open_rows: u64,
    /// In the journal, the least and greatest load number.
    pub loads: Option<(u64, u64)>,
    /// Edits that wait to be spliced in, oldest first. `ends` and `open_rows` take them in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<EditsEntry>,
    /// The rows that those edits remove. They still count among `rows`.
    #[serde(default)]
    pub removed_rows: u64,
}

/// Where one list of waiting edits is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EditsEntry {
    pub name: String,
    pub range: Range<u64>,
    pub checksum: u32,
}

impl FileEntry {
    /// The entry of a file that has no rows yet.
    pub(crate) fn empty(area: Area) -> Self {
        Self {
            name: String::new(),
            area,
            rows: 0,
            bytes: 0,
            arrow_bytes: 0,
            tail: (0, 0),
            first_key: KeyText::new(),
            last_key: KeyText::new(),
            starts: (Tick::MAX, Tick::MIN),
            ends: None,
            open_rows: 0,
            loads: None,
            edits: Vec::new(),
            removed_rows: 0,
        }
    }

    pub(crate) fn is_history(&self) -> bool {
        self.area != Area::Journal
    }

    /// Whether it holds new versions that outside readers do not see yet.
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_history() && self.name.starts_with(SIDE_FOLDER)
    }

    /// Whether the Delta log lists it.
    pub(crate) fn is_published(&self) -> bool {
        self.is_history() && !self.is_waiting()
    }

    /// Whether publishing would replace it.
    pub(crate) fn has_waiting(&self) -> bool {
        self.is_waiting() || !self.edits.is_empty()
    }

    /// Its own name, and those of the files that hold its edits.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(self.edits.iter().map(|list| &list.name))
    }

    /// Which of sorted keys lie between its first and its last.
    pub(crate) fn rows_among(&self, layout: &Layout, keys: &Keys) -> Result<Range<usize>> {
        let bounds = layout.codec.read([&self.first_key, &self.last_key])?;
        let first = keys.seek(0, bounds.get(0));
        Ok(first..gallop(first..keys.len(), |row| keys.get(row) <= bounds.get(1)))
    }

    /// The last tick that any row speaks of: an end, or in the journal a tick.
    pub(crate) fn reach(&self) -> Tick {
        if self.open_rows > 0 {
            OPEN
        } else {
            self.ends.map_or(self.starts.1, |ends| ends.1)
        }
    }

    pub(crate) fn versions(&self) -> u64 {
        self.rows - self.removed_rows
    }

    pub(crate) fn ended_rows(&self) -> u64 {
        self.rows - self.open_rows
    }
}
