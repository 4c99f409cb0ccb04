//! A table at one commit: its settings, loads and files. One small JSON file holds all of it, so
//! opening a table replays no log.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::ledger::Ledger;
use crate::model::settings::Settings;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;

/// The version of the format that this library writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub format: u32,
    /// The Delta table's id.
    pub id: String,
    /// Differs between two writers of one version, whatever they write.
    pub attempt: u32,
    pub settings: Settings,
    pub ledger: Ledger,
    pub files: Vec<FileEntry>,
    /// Replaced files that `--retain` keeps, and until when.
    pub retained: Vec<(String, DateTime<Utc>)>,
    /// The file of erased keys' digests, and its checksum.
    pub erased: Option<(String, u32)>,
    /// Log files before this version may hold erased or expired keys, and must go.
    pub log_starts_at: u64,
    /// Whether `compact` has nothing to do.
    pub is_compact: bool,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Self {
        let random = format!("{:032x}", rand::random::<u128>());
        let id = format!(
            "{}-{}-4{}-8{}-{}",
            &random[..8],
            &random[8..12],
            &random[13..16],
            &random[17..20],
            &random[20..]
        );
        Self {
            format: FORMAT,
            id,
            attempt: 0,
            settings,
            ledger: Ledger::default(),
            files: Vec::new(),
            retained: Vec::new(),
            erased: None,
            log_starts_at: 0,
            is_compact: true,
        }
    }

    pub(crate) fn history_files(&self) -> impl Iterator<Item = &FileEntry> + Clone {
        self.files.iter().filter(|file| file.is_history())
    }

    pub(crate) fn files_in(&self, area: Area) -> impl Iterator<Item = &FileEntry> + Clone {
        self.files.iter().filter(move |file| file.area == area)
    }

    pub(crate) fn replace_files<'a>(
        &mut self,
        old: impl IntoIterator<Item = &'a FileEntry>,
        new: impl IntoIterator<Item = FileEntry>,
    ) {
        let old: std::collections::HashSet<_> = old.into_iter().map(|file| &file.name).collect();
        self.files.retain(|file| !old.contains(&file.name));
        self.files.extend(new);
    }
}
