//! One write to a table, which lands whole or not at all.
//!
//! The order is: data files and the state file, synced; the log entry, by a put that fails if the
//! version is taken; then the deletes. Whatever dies in between leaves only files that no commit
//! names, which the next sweep removes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::PutMode;

use super::delta::DeltaLog;
use super::log::{self, Author, Commit};
use super::state::{FORMAT, State};
use super::sweep;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::exec::resources::Resources;
use crate::model::layout::Layout;
use crate::storage::location::Root;
use crate::storage::{Part, Storage, key};
use crate::store::names::{self, Stamp};
use crate::store::workspace::Workspace;

pub(crate) struct Draft {
    pub workspace: Workspace,
    /// The table as it will be.
    pub state: State,
    pub began: DateTime<Utc>,
    /// How long the files that this write replaces are kept.
    pub retain: Option<Duration>,
    /// Whether to work everything out, and write nothing.
    pub is_dry_run: bool,
    base: Option<Arc<Commit>>,
}

/// Whether the work done on a draft is to be committed.
pub(crate) enum Decision<T> {
    Commit(T),
    Discard(T),
}

pub(crate) struct Landed<T> {
    pub result: T,
    pub commit: Option<Arc<Commit>>,
    /// Why tidying up failed, if it did. The write itself stands.
    pub untidy: Option<Error>,
}

impl Draft {
    /// Starts from `base`, or from `state` alone for a table that does not exist yet.
    pub(crate) fn begin(
        storage: &Storage,
        base: Option<Arc<Commit>>,
        state: State,
        resources: &Resources,
        is_dry_run: bool,
    ) -> Result<Self> {
        if let Some(foreign) = base
            .iter()
            .flat_map(|commit| &commit.foreign)
            .find(|foreign| foreign.changes_table)
        {
            refuse!(
                "another engine changed the table in {}; zipper still reads it as of its own last commit, so `zipper export` it \
                 and `zipper import` that into a new folder",
                storage.show(&names::log_entry(foreign.version))
            );
        }
        let stamp = Stamp {
            version: base.as_ref().map_or(0, |commit| commit.head() + 1),
            attempt: rand::random(),
        };
        let workspace = Workspace::new(storage.fork(), stamp, resources);
        Ok(Self {
            workspace,
            state,
            began: Utc::now(),
            retain: None,
            is_dry_run,
            base,
        })
    }

    pub(crate) fn layout(&self) -> Result<Layout> {
        Layout::new(&self.state.settings)
    }

    /// Runs `work`, then commits what it did or clears it away.
    pub(crate) fn run<T>(
        mut self,
        command: &str,
        work: impl FnOnce(&mut Self) -> Result<Decision<T>>,
    ) -> Result<Landed<T>> {
        let decision = self.check_store().and_then(|()| work(&mut self));
        let (result, commit) = match decision.map_err(|error| self.abandon(error, None))? {
            Decision::Commit(result) if !self.is_dry_run => {
                (result, Some(Arc::new(self.commit(command)?)))
            }
            Decision::Commit(result) | Decision::Discard(result) => {
                sweep::attempt(&self.workspace.storage, self.workspace.stamp, None)?;
                (result, self.base.clone())
            }
        };
        let to_tidy = commit.as_ref().filter(|_| !self.is_dry_run);
        let untidy = to_tidy.and_then(|commit| sweep::table(&self.workspace.storage, commit).err());
        Ok(Landed {
            result,
            commit,
            untidy,
        })
    }

    /// Refuses a store on which two writers could both believe that they won.
    fn check_store(&self) -> Result<()> {
        let storage = &self.workspace.storage;
        let (Root::Remote { store, prefix, .. }, false) = (&storage.root, self.is_dry_run) else {
            return Ok(());
        };
        let name = self.workspace.stamp.side_file("probe", "tmp");
        for is_second in [false, true] {
            match storage.wait(store.put_opts(
                &key(prefix, &name),
                "probe".into(),
                PutMode::Create.into(),
            )) {
                Ok(_) if !is_second => {}
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(()),
                Ok(_)
                | Err(
                    object_store::Error::NotImplemented { .. }
                    | object_store::Error::NotSupported { .. },
                ) => {
                    break;
                }
                Err(error) => return Err(storage.cannot("write", &name, error)),
            }
        }
        refuse!(
            "the store of {} ignores conditional puts (If-None-Match), so two writers could overwrite each other; it can only be read",
            storage.show("")
        )
    }

    fn commit(&mut self, command: &str) -> Result<Commit> {
        let version = self.workspace.stamp.version;
        (self.state.format, self.state.attempt) = (FORMAT, self.workspace.stamp.attempt);
        self.state.is_compact = command == "compact";
        self.note_retained();
        let bytes = serde_json::to_vec(&self.state)?;
        let checksum = crc32fast::hash(&bytes);
        let (storage, name) = (
            &self.workspace.storage,
            names::state_file(version, checksum),
        );

        let prepared = storage
            .write(&name, vec![Part::Bytes(bytes.into())])
            .and_then(|()| storage.flush())
            .and_then(|()| {
                // Old log entries get deleted, so a free version number alone proves nothing.
                if self.has_been_overtaken()? {
                    Err(self.conflict())
                } else {
                    DeltaLog::new(storage, self.workspace.stamp)
                }
            });
        let delta = prepared.map_err(|error| self.abandon(error, Some(&name)))?;
        if let Err(error) = delta.commit(
            self.base.as_ref().map(|commit| &commit.state),
            &self.state,
            checksum,
            command,
        ) {
            // The put may have gone through all the same, or may yet: delete only once another writer has the version.
            match log::author(storage, version) {
                Ok(Some(Author::Zipper { checksum: theirs }))
                    if theirs == checksum && matches!(storage.root, Root::Remote { .. }) => {}
                Ok(Some(Author::Zipper { checksum: theirs })) if theirs == checksum => {
                    return Err(error);
                }
                Ok(Some(_)) => return Err(self.abandon(self.conflict(), Some(&name))),
                Ok(None) if matches!(storage.root, Root::Local(_)) => {
                    return Err(self.abandon(error, Some(&name)));
                }
                Ok(None) | Err(_) => return Err(error),
            }
        }
        Ok(Commit {
            version,
            checksum,
            state: self.state.clone(),
            foreign: Vec::new(),
        })
    }

    fn note_retained(&mut self) {
        self.state.retained.retain(|(_, until)| *until > self.began);
        let (Some(base), Some(retain)) = (&self.base, self.retain) else {
            return;
        };
        let until = chrono::TimeDelta::from_std(retain)
            .ok()
            .and_then(|time| Utc::now().checked_add_signed(time))
            .unwrap_or(DateTime::<Utc>::MAX_UTC);
        let kept: HashSet<_> = self.state.files.iter().map(|file| &file.name).collect();
        let replaced = base
            .state
            .history_files()
            .filter(|file| !kept.contains(&file.name));
        self.state
            .retained
            .extend(replaced.map(|file| (file.name.clone(), until)));
    }

    fn has_been_overtaken(&self) -> Result<bool> {
        Ok(log::head(&self.workspace.storage)?
            .is_some_and(|head| head >= self.workspace.stamp.version))
    }

    fn conflict(&self) -> Error {
        let table = self.workspace.storage.show("");
        Error::new(
            ErrorKind::Conflict,
            format!(
                "another writer changed {table} meanwhile; this command changed nothing, so run it again"
            ),
        )
    }

    /// Clears this attempt away. A winner's sweep may be what made it fail, and then that is the news.
    fn abandon(&self, error: Error, state_file: Option<&str>) -> Error {
        // What cannot be cleared now is cleared by the next write.
        let _ = sweep::attempt(&self.workspace.storage, self.workspace.stamp, state_file);
        if self.has_been_overtaken().unwrap_or(false) {
            self.conflict()
        } else {
            error
        }
    }
}
