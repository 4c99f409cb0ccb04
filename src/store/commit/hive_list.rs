//! The list of data files that Hive's view goes by, since Hive reads every file in a folder.
//!
//! Each line is a file's name and a time: 0, or for a retained file a moment at which it had been replaced.

use chrono::Utc;

use super::log::Commit;
use crate::error::Result;
use crate::model::compat::Compat;
use crate::storage::Storage;
use crate::store::names::{HIVE_FOLDER, Stamp};

/// Replaces the list in one step, unless it is right already. A commit's sweep does so before it deletes a file.
pub(super) fn update(storage: &Storage, commit: &Commit) -> Result<()> {
    let state = &commit.state;
    if state.settings.compat != Compat::Hive {
        return Ok(());
    }
    let now = Utc::now();
    let published = state.published_files().map(|file| (&file.name, 0));
    let retained = state
        .retained_at(now)
        .map(|name| (name, now.timestamp_millis()));
    let line = |(name, time): (&String, i64)| {
        format!("{},{time}\n", name.rsplit('/').next().unwrap_or(name))
    };
    let list: String = published.chain(retained).map(line).collect();

    let name = format!("{HIVE_FOLDER}/files.csv");
    match storage.read(&name)? {
        Some(old) if without_times(&String::from_utf8_lossy(&old)).eq(without_times(&list)) => {
            return Ok(());
        }
        Some(_) => {}
        None => storage.create_folder(HIVE_FOLDER)?,
    }
    let stamp = Stamp {
        version: commit.token.version,
        attempt: 0,
    };
    let staged = storage.stage(stamp.temporary_file("staged"), list.into())?;
    storage.flush()?;
    // As with a log entry, a later writer's sweep takes the staged file away.
    if !commit.is_latest(storage)? {
        return storage.delete_one(staged.name());
    }
    storage.replace(staged, &name).map(drop)
}

fn without_times(list: &str) -> impl Iterator<Item = Option<(&str, bool)>> {
    list.lines()
        .map(|line| line.split_once(',').map(|(name, time)| (name, time == "0")))
}
