//! Finds a table's latest commit, and the state file that it names.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::state::{FORMAT, State};
use crate::error::{Error, Result, refuse};
use crate::storage::Storage;
use crate::store::names::{self, LOG_FOLDER, Stamp};

pub(crate) const APP_ID: &str = "zipper";

/// A state as committed.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub version: u64,
    pub checksum: u32,
    pub state: State,
    /// Later commits by other engines, oldest first.
    pub foreign: Vec<Foreign>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Foreign {
    pub version: u64,
    /// A vacuum, for one, commits without changing the table.
    pub changes_table: bool,
}

impl Commit {
    /// The newest version in the log, whoever wrote it.
    pub(crate) fn head(&self) -> u64 {
        self.foreign
            .last()
            .map_or(self.version, |foreign| foreign.version)
    }

    pub(crate) fn state_file(&self) -> String {
        names::state_file(self.version, self.checksum)
    }
}

/// The `txn` version by which a commit names its state file.
pub(crate) fn token(version: u64, checksum: u32) -> i64 {
    (version << 32 | u64::from(checksum)) as i64
}

pub(crate) enum Author {
    Zipper { checksum: u32 },
    Other { changes_table: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    txn: Option<Txn>,
    commit_info: Option<CommitInfo>,
    add: Option<IgnoredAny>,
    remove: Option<IgnoredAny>,
    meta_data: Option<IgnoredAny>,
    protocol: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Txn {
    app_id: String,
    version: i64,
}

#[derive(Deserialize)]
struct CommitInfo {
    zipper: Option<IgnoredAny>,
}

/// Who wrote a log entry; `None` if there is no such entry.
pub(crate) fn author(storage: &Storage, version: u64) -> Result<Option<Author>> {
    let name = names::log_entry(version);
    let Some(bytes) = storage.read(&name)? else {
        return Ok(None);
    };
    let lines: Result<Vec<Line>, _> = serde_json::Deserializer::from_slice(&bytes)
        .into_iter()
        .collect();
    let lines = lines
        .map_err(|error| Error::damaged(storage.show(&name), format!("is damaged ({error})")))?;
    let token = lines
        .iter()
        .filter_map(|line| line.txn.as_ref())
        .find(|txn| txn.app_id == APP_ID)
        .map(|txn| txn.version as u64);
    let is_marked = lines.iter().any(|line| {
        line.commit_info
            .as_ref()
            .is_some_and(|info| info.zipper.is_some())
    });
    let changes = |line: &Line| {
        line.add
            .or(line.remove)
            .or(line.meta_data)
            .or(line.protocol)
            .is_some()
    };
    match token {
        Some(token) if token >> 32 == version => Ok(Some(Author::Zipper {
            checksum: token as u32,
        })),
        _ if is_marked || lines.is_empty() => Err(Error::damaged(
            storage.show(&name),
            "is truncated or damaged",
        )),
        _ => Ok(Some(Author::Other {
            changes_table: lines.iter().any(changes),
        })),
    }
}

/// The versions that have a log entry, in order, and the newest that has a checkpoint.
pub(crate) fn versions(storage: &Storage) -> Result<(Vec<u64>, Option<u64>)> {
    let listed = storage.list(LOG_FOLDER)?;
    let named = || {
        listed
            .iter()
            .filter_map(|file| names::log_version(&file.name))
    };
    let entries = named()
        .filter(|(_, kind)| *kind == "json")
        .map(|(version, _)| version)
        .collect();
    Ok((
        entries,
        named()
            .filter(|(_, kind)| kind.starts_with("checkpoint"))
            .map(|(version, _)| version)
            .max(),
    ))
}

pub(crate) fn head(storage: &Storage) -> Result<Option<u64>> {
    Ok(versions(storage)?.0.last().copied())
}

/// The latest commit; `None` if there is no table.
pub(crate) fn latest(storage: &Storage) -> Result<Option<Commit>> {
    loop {
        let (entries, checkpoint) = versions(storage)?;
        let commit = read(storage, &entries, checkpoint);
        // A writer may have committed and swept since the listing.
        if commit.is_ok() || head(storage)? == entries.last().copied() {
            return commit;
        }
    }
}

fn read(storage: &Storage, entries: &[u64], checkpoint: Option<u64>) -> Result<Option<Commit>> {
    let missing = |version| Error::damaged(storage.show(&names::log_entry(version)), "is missing");
    let Some(&head) = entries.last() else {
        // What a first commit leaves when it dies is no table; anything newer was one.
        let newest = storage
            .list(names::SIDE_FOLDER)?
            .iter()
            .filter_map(|file| Stamp::of(&file.name))
            .map(|stamp| stamp.version)
            .max();
        return newest
            .filter(|version| *version > 0)
            .or(checkpoint)
            .map_or(Ok(None), |version| Err(missing(version)));
    };
    if let Some(gap) = (checkpoint.map_or(0, |version| version + 1)..head)
        .find(|version| entries.binary_search(version).is_err())
    {
        return Err(missing(gap));
    }
    let mut foreign = Vec::new();
    for &version in entries.iter().rev() {
        match author(storage, version)?.ok_or_else(|| missing(version))? {
            Author::Other { changes_table } => foreign.insert(
                0,
                Foreign {
                    version,
                    changes_table,
                },
            ),
            Author::Zipper { checksum } => {
                return Ok(Some(Commit {
                    version,
                    checksum,
                    state: state(storage, version, checksum)?,
                    foreign,
                }));
            }
        }
    }
    refuse!(
        "{} is a Delta table that zipper did not write; take it over with `zipper import`, into a new folder",
        storage.show("")
    )
}

fn state(storage: &Storage, version: u64, checksum: u32) -> Result<State> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let name = names::state_file(version, checksum);
    let Some(bytes) = storage.read(&name)? else {
        let (entry, next) = (names::log_entry(version), names::log_entry(version + 1));
        return Err(Error::damaged(
            storage.show(&name),
            format!(
                "is missing; or else {entry}, which names it, is damaged, or {next} is missing"
            ),
        ));
    };
    let parsed = serde_json::from_slice::<State>(&bytes);
    let format = parsed
        .as_ref()
        .map(|state| state.format)
        .or_else(|_| serde_json::from_slice(&bytes).map(|v: Versioned| v.format));
    match format {
        Ok(format) if format > FORMAT => {
            refuse!(
                "{} has format version {format}, and this zipper reads up to {FORMAT}; upgrade zipper",
                storage.show(&name)
            )
        }
        _ if crc32fast::hash(&bytes) != checksum => Err(Error::damaged(
            storage.show(&name),
            "does not match its checksum",
        )),
        _ => parsed.map_err(|error| {
            Error::damaged(storage.show(&name), format!("cannot be read ({error})"))
        }),
    }
}
