//! The names of a table's files. Each says which commit it was written for, so that leftovers can
//! be told from work in progress without a clock or a lock.

use serde::{Deserialize, Serialize};

pub(crate) const LOG_FOLDER: &str = "_delta_log";
pub(crate) const SIDE_FOLDER: &str = "_zipper";
pub(crate) const HIVE_FOLDER: &str = "_zipper/hive";
pub(crate) const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";
/// The folders whose stamped files are zipper's, each before the one that holds it.
pub(crate) const OWN_FOLDERS: [&str; 4] = [
    Area::Journal.folder(),
    SIDE_FOLDER,
    Area::Live.folder(),
    Area::Ended.folder(),
];
const TEMPORARY: &str = "tmp";
pub(crate) const PARTITION_COLUMN: &str = "zipper_segment";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Area {
    Live,
    Ended,
    Journal,
}

impl Area {
    pub(crate) const fn folder(self) -> &'static str {
        match self {
            Self::Live => "zipper_segment=live",
            Self::Ended => "zipper_segment=ended",
            Self::Journal => "_zipper/journal",
        }
    }
}

/// One attempt at one commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    /// A file that no commit ever names.
    pub(crate) fn temporary_file(self, kind: &str) -> String {
        self.side_file(kind, TEMPORARY)
    }

    pub(crate) fn creation_marker(self) -> String {
        let Self { version, attempt } = self;
        format!("{SIDE_FOLDER}/creating-{version:08}-{attempt:08x}.{TEMPORARY}")
    }

    /// The stamp in one of our names; a state file has its checksum in place of the attempt.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let (folder, file) = name.rsplit_once('/')?;
        let is_ours = OWN_FOLDERS.contains(&folder);
        let (version, attempt) = match file.split_once('.')?.0.split('-').collect::<Vec<_>>()[..] {
            ["state" | "creating", version, attempt] => (version, attempt),
            [_, version, attempt, random] if random.len() == 16 => (version, attempt),
            _ => return None,
        };
        is_ours.then_some(Self {
            version: version.parse().ok()?,
            attempt: u32::from_str_radix(attempt, 16).ok()?,
        })
    }
}

pub(crate) fn is_temporary(name: &str) -> bool {
    name.rsplit('.').next() == Some(TEMPORARY)
}

/// Tells a commit from any other, even of the same version. It is stored as one number, which is the
/// version of the log entry's `txn` action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "i64", into = "i64")]
pub(crate) struct Token {
    pub version: u64,
    /// Of the state file.
    pub checksum: u32,
}

impl Token {
    pub(crate) fn state_file(self) -> String {
        let Self { version, checksum } = self;
        format!("{SIDE_FOLDER}/state-{version:08}-{checksum:08x}.json")
    }
}

impl From<i64> for Token {
    fn from(number: i64) -> Self {
        Self {
            version: number as u64 >> u32::BITS,
            checksum: number as u32,
        }
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        (token.version << u32::BITS | u64::from(token.checksum)) as i64
    }
}

/// The token in a state file's name.
pub(crate) fn state_token(name: &str) -> Option<Token> {
    let Stamp { version, attempt } = Stamp::of(name)?;
    let token = Token {
        version,
        checksum: attempt,
    };
    (token.state_file() == name).then_some(token)
}

pub(crate) fn log_entry(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.json")
}

pub(crate) fn checkpoint(version: u64) -> String {
    format!("{LOG_FOLDER}/{version:020}.checkpoint.parquet")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFile {
    Entry,
    Checkpoint,
    /// Such as the checksum files that Spark adds.
    Other,
}

/// The version in a log file's name, and what the file is.
pub(crate) fn log_file(name: &str) -> Option<(u64, LogFile)> {
    let (digits, rest) = name
        .strip_prefix(LOG_FOLDER)?
        .strip_prefix('/')?
        .split_once('.')?;
    let kind = match rest {
        "json" => LogFile::Entry,
        _ if rest.starts_with("checkpoint") => LogFile::Checkpoint,
        _ => LogFile::Other,
    };
    Some((digits.parse().ok()?, kind))
}
