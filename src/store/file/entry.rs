//! What a commit records of one file, so that most files need not be opened.

use serde::{Deserialize, Serialize};

use crate::model::clock::{OPEN, Tick};
use crate::model::keys::KeyText;
use crate::store::names::Area;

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
}

impl FileEntry {
    pub(crate) fn is_history(&self) -> bool {
        self.area != Area::Journal
    }

    /// The last tick that any row speaks of: an end, or in the journal a tick.
    pub(crate) fn reach(&self) -> Tick {
        if self.open_rows > 0 {
            OPEN
        } else {
            self.ends.map_or(self.starts.1, |ends| ends.1)
        }
    }

    pub(crate) fn ended_rows(&self) -> u64 {
        self.rows - self.open_rows
    }
}
