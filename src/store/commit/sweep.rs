//! Deletes the files that no commit needs.

use std::collections::HashSet;

use chrono::Utc;

use super::delta::DeltaLog;
use super::log::{self, Commit};
use crate::error::Result;
use crate::storage::location::Root;
use crate::storage::{Listed, Storage};
use crate::store::names::{self, Area, SIDE_FOLDER, Stamp};

/// Other engines replay the log from the last checkpoint.
const CHECKPOINT_EVERY: u64 = 50;

/// The names that a commit needs, or still retains.
pub(crate) fn needed(commit: &Commit) -> HashSet<String> {
    let (state, now) = (&commit.state, Utc::now());
    let retained = state
        .retained
        .iter()
        .filter(|(_, until)| *until > now)
        .map(|(name, _)| name);
    let named = state
        .files
        .iter()
        .map(|file| &file.name)
        .chain(retained)
        .chain(state.erased.iter().map(|(name, _)| name));
    named.cloned().chain([commit.state_file()]).collect()
}

/// Removes what `commit` and those before it replaced, and what dead writers left. Files stamped
/// with a later version may belong to a writer that is still at work, and stay.
pub(crate) fn table(storage: &Storage, commit: &Commit) -> Result<()> {
    // A later writer's sweep may have taken the log entries that this one was reading.
    up_to(storage, commit).or_else(|error| match log::latest(storage) {
        Ok(Some(later)) if later.version > commit.version => up_to(storage, &later),
        _ => Err(error),
    })
}

fn up_to(storage: &Storage, commit: &Commit) -> Result<()> {
    let (needed, listed) = (needed(commit), storage.list("")?);
    let is_dead = |name: &str| {
        Stamp::of(name).is_some_and(|stamp| stamp.version <= commit.head())
            && !needed.contains(name)
    };
    storage.delete(&names_where(&listed, is_dead))?;

    let log_files = || {
        listed
            .iter()
            .filter_map(|file| names::log_version(&file.name))
    };
    let checkpoint = log_files()
        .filter(|(_, kind)| kind.starts_with("checkpoint"))
        .map(|(version, _)| version)
        .max();
    let starts_at = commit.state.log_starts_at;
    let must_go = names_where(&listed, |name| {
        names::log_version(name).is_some_and(|(version, _)| version < starts_at)
    });
    // `_last_checkpoint` is written after its checkpoint, so only a fresh pair is known to be whole.
    if !must_go.is_empty() || commit.version >= checkpoint.unwrap_or(0) + CHECKPOINT_EVERY {
        DeltaLog::new(
            storage,
            Stamp {
                version: commit.version,
                attempt: 0,
            },
        )?
        .checkpoint(commit.version)?;
    }
    storage.delete(&must_go)
}

/// Removes what one attempt wrote, once it is certain that it will not be committed.
pub(crate) fn attempt(storage: &Storage, stamp: Stamp, state_file: Option<&str>) -> Result<()> {
    storage.delete(&names_where(&storage.list("")?, |name| {
        Stamp::of(name) == Some(stamp) || Some(name) == state_file
    }))?;
    if let (Root::Local(root), 0) = (&storage.root, stamp.version) {
        // A refused first load leaves no trace. Folders that hold anything stay.
        for folder in [
            Area::Live.folder(),
            Area::Ended.folder(),
            Area::Journal.folder(),
            SIDE_FOLDER,
            "",
        ] {
            let _ = std::fs::remove_dir(root.join(folder));
        }
    }
    Ok(())
}

fn names_where(listed: &[Listed], is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    listed
        .iter()
        .filter(|file| is_wanted(&file.name))
        .map(|file| file.name.clone())
        .collect()
}
