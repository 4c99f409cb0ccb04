//! Where a simulated table lives, and what an operator may do to it there.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use futures::executor::block_on;
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde_json::Value;
use tempfile::TempDir;
use zipper::{DiskCall, Location};

use crate::support::backend;
use crate::support::watched::{Verdict, Watched};

const URL: &str = "memory://tests/t";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Medium {
    Disk,
    Store,
    Hdfs,
}

pub(super) type Files = Vec<(String, Bytes)>;

pub(super) enum Place {
    Disk(TempDir),
    Store(Arc<dyn ObjectStore>),
    /// The table's URL, and the same folder as a store that has the table under `t`.
    Hdfs(String, Arc<dyn ObjectStore>),
}

impl Place {
    pub(super) fn new(medium: Medium) -> Self {
        match medium {
            // The calls are the same on a disk in memory, and no schedule cuts the power.
            Medium::Disk => Self::Disk(
                tempfile::tempdir_in("/dev/shm")
                    .or_else(|_| tempfile::tempdir())
                    .unwrap(),
            ),
            Medium::Store => Self::Store(Arc::new(InMemory::new())),
            Medium::Hdfs => {
                let (root, store) = backend::hdfs();
                let folder = format!("{:016x}", rand::random::<u64>());
                Self::Hdfs(
                    format!("{root}/{folder}/t"),
                    Arc::new(PrefixStore::new(store, folder)),
                )
            }
        }
    }

    pub(super) fn location(&self) -> Location {
        match self {
            Self::Disk(folder) => table_in(folder).into(),
            Self::Store(store) => Location::in_store(store.clone(), URL),
            Self::Hdfs(url, _) => url.into(),
        }
    }

    pub(super) fn gated(
        &self,
        gate: impl FnMut(DiskCall, &str) -> Verdict + Send + 'static,
    ) -> Location {
        match self {
            Self::Disk(folder) => {
                Watched::gated(Arc::new(InMemory::new()), gate).folder(table_in(folder))
            }
            Self::Store(store) => Location::in_store(Watched::gated(store.clone(), gate), URL),
            Self::Hdfs(url, store) => Watched::gated(store.clone(), gate).folder(url),
        }
    }

    fn read(&self, name: &str) -> Bytes {
        match self {
            Self::Disk(folder) => fs::read(table_in(folder).join(name)).unwrap().into(),
            Self::Store(store) | Self::Hdfs(_, store) => {
                let found = block_on(store.get(&format!("t/{name}").into())).unwrap();
                block_on(found.bytes()).unwrap()
            }
        }
    }

    pub(super) fn files(&self) -> Files {
        let names = self.names().into_iter();
        names.map(|name| (name.clone(), self.read(&name))).collect()
    }

    /// What other engines read, found as `docs/format.md` says, if any load waits.
    pub(super) fn published_while_waiting(&self) -> Option<Vec<RecordBatch>> {
        let mut entries = self.names();
        entries.retain(|name| name.starts_with("_delta_log/") && name.ends_with(".json"));
        entries.sort_unstable();
        let txn = |entry: &String| {
            let bytes = self.read(entry);
            let mut lines = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>();
            lines.find_map(|line| line.unwrap()["txn"]["version"].as_u64())
        };
        let txn = entries.iter().rev().find_map(txn).unwrap();
        let state = format!("_zipper/state-{:08}-{:08x}.json", txn >> 32, txn as u32);
        let state: Value = serde_json::from_slice(&self.read(&state)).unwrap();
        let names = state["files"].as_array().unwrap().iter();
        let names = names.filter_map(|file| file["name"].as_str());
        let batches = names
            .filter(|name| name.starts_with("zipper_segment="))
            .flat_map(|name| ParquetRecordBatchReader::try_new(self.read(name), 1024).unwrap());
        (!state["waiting"].is_null()).then(|| batches.map(Result::unwrap).collect())
    }

    fn names(&self) -> Vec<String> {
        match self {
            Self::Disk(folder) => {
                let table = table_in(folder);
                let entries = walkdir::WalkDir::new(&table).into_iter().flatten();
                let files = entries.filter(|entry| entry.file_type().is_file());
                files
                    .map(|file| {
                        file.path()
                            .strip_prefix(&table)
                            .unwrap()
                            .display()
                            .to_string()
                    })
                    .collect()
            }
            Self::Store(store) | Self::Hdfs(_, store) => {
                let names = store
                    .list(None)
                    .map_ok(|file| file.location.as_ref()["t/".len()..].to_owned());
                block_on(names.try_collect()).unwrap()
            }
        }
    }

    fn put(&self, name: &str, bytes: Bytes) {
        match self {
            Self::Disk(folder) => {
                let path = table_in(folder).join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, bytes).unwrap();
            }
            Self::Store(store) | Self::Hdfs(_, store) => {
                drop(block_on(store.put(&format!("t/{name}").into(), bytes.into())).unwrap())
            }
        }
    }

    /// Removes the table, and puts other files in its place.
    pub(super) fn replace(&self, files: &Files) {
        match self {
            Self::Disk(folder) if table_in(folder).exists() => {
                fs::remove_dir_all(table_in(folder)).unwrap()
            }
            Self::Disk(_) => {}
            Self::Store(store) | Self::Hdfs(_, store) => {
                for name in self.names() {
                    block_on(store.delete(&format!("t/{name}").into())).unwrap();
                }
            }
        }
        for (name, bytes) in files {
            self.put(name, bytes.clone());
        }
    }

    /// Commits as another engine's vacuum does.
    pub(super) fn vacuum(&self) {
        let version = |name: &String| {
            name.strip_prefix("_delta_log/")?
                .strip_suffix(".json")?
                .parse::<u64>()
                .ok()
        };
        let next = self.names().iter().filter_map(version).max().unwrap() + 1;
        let entry = r#"{"commitInfo":{"timestamp":1,"operation":"VACUUM END"}}"#;
        self.put(&format!("_delta_log/{next:020}.json"), entry.into());
    }
}

fn table_in(folder: &TempDir) -> PathBuf {
    folder.path().join("t")
}
