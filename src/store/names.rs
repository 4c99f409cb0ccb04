//! The names of a table's files. Each says which commit it was written for, so that leftovers can
//! be told from work in progress without a clock or a lock.

use serde::{Deserialize, Serialize};

pub(crate) const LOG_FOLDER: &str = "_delta_log";
pub(crate) const SIDE_FOLDER: &str = "_zipper";
pub(crate) const PARTITION_COLUMN: &str = "zipper_segment";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Area {
    Live,
    Ended,
    Journal,
}

impl Area {
    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Live => "zipper_segment=live",
            Self::Ended => "zipper_segment=ended",
            Self::Journal => "_zipper/journal",
        }
    }
}

/// One attempt at one commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub version: u64,
    pub attempt: u32,
}

impl Stamp {
    fn fresh(self, kind: &str, extension: &str) -> String {
        format!(
            "{kind}-{:08}-{:08x}-{:016x}.{extension}",
            self.version,
            self.attempt,
            rand::random::<u64>()
        )
    }

    pub(crate) fn data_file(self, area: Area) -> String {
        format!("{}/{}", area.folder(), self.fresh("part", "parquet"))
    }

    pub(crate) fn side_file(self, kind: &str, extension: &str) -> String {
        format!("{SIDE_FOLDER}/{}", self.fresh(kind, extension))
    }

    /// The stamp in one of our names; a state file has its checksum in place of the attempt.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let (folder, file) = name.rsplit_once('/')?;
        let is_ours = [
            SIDE_FOLDER,
            Area::Live.folder(),
            Area::Ended.folder(),
            Area::Journal.folder(),
        ]
        .contains(&folder);
        let (version, attempt) = match file.split_once('.')?.0.split('-').collect::<Vec<_>>()[..] {
            ["state", version, checksum] => (version, checksum),
            [_, version, attempt, random] if random.len() == 16 => (version, attempt),
            _ => return None,
        };
        is_ours.then_some(Self {
            version: version.parse().ok()?,
            attempt: u32::from_str_radix(attempt, 16).ok()?,
        })
    }
}

pub(crate) fn state_file(version: u64, checksum: u32) -> String {
    format!("{SIDE_FOLDER}/state-{version:08}-{checksum:08x}.json")
}

pub(crate) fn log_entry(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

/// The version in a log file's name, and what follows it.
pub(crate) fn log_version(name: &str) -> Option<(u64, &str)> {
    let (digits, rest) = name
        .strip_prefix(LOG_FOLDER)?
        .strip_prefix('/')?
        .split_once('.')?;
    Some((digits.parse().ok()?, rest))
}
