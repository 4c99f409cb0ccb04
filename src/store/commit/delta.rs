//! What other engines see: a Delta log, written through delta-rs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{Action, Add, Remove, Transaction};
use deltalake_core::logstore::{CommitOrBytes, LogStoreRef, StorageConfig, default_logstore};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use deltalake_core::{DeltaTable, checkpoints};
use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde_json::{Map, Value, json};
use url::Url;

use super::durable::DurableDisk;
use super::log::{APP_ID, token};
use super::state::State;
use crate::error::{Error, Result};
use crate::model::clock::{Clock, Grain, OPEN, Tick};
use crate::model::settings::Settings;
use crate::model::types::Type;
use crate::storage::Storage;
use crate::storage::location::Root;
use crate::store::file::entry::FileEntry;
use crate::store::names::{self, Area, LOG_FOLDER, PARTITION_COLUMN, Stamp};

pub(crate) struct DeltaLog<'a> {
    storage: &'a Storage,
    store: LogStoreRef,
    stamp: Stamp,
}

impl<'a> DeltaLog<'a> {
    pub(crate) fn new(storage: &'a Storage, stamp: Stamp) -> Result<Self> {
        let (root, url): (Arc<dyn ObjectStore>, _) = match &storage.root {
            Root::Local(folder) => (
                Arc::new(DurableDisk::new(folder.clone(), stamp)),
                Url::from_directory_path(storage.absolute("")?).ok(),
            ),
            Root::Remote {
                store,
                bucket,
                prefix,
            } => {
                let with_prefix = |mut url: Url| {
                    url.path_segments_mut()
                        .ok()?
                        .pop_if_empty()
                        .extend(prefix.parts())
                        .push("");
                    Some(url)
                };
                (
                    store.clone(),
                    Url::parse(&format!("{bucket}/")).ok().and_then(with_prefix),
                )
            }
        };
        let url = url.ok_or_else(|| storage.cannot("open", "", "it is not a valid URL"))?;
        let prefix =
            Path::from_url_path(url.path()).map_err(|error| storage.cannot("open", "", error))?;
        let store = default_logstore(
            Arc::new(PrefixStore::new(root.clone(), prefix)),
            root,
            &url,
            &StorageConfig::default(),
        );
        Ok(Self {
            storage,
            store,
            stamp,
        })
    }

    /// Puts the log entry unless its version is taken. It never retries over another writer.
    pub(crate) fn commit(
        &self,
        old: Option<&State>,
        new: &State,
        checksum: u32,
        command: &str,
    ) -> Result<()> {
        let version = self.stamp.version;
        let operation = DeltaOperation::Write {
            mode: SaveMode::Overwrite,
            partition_by: Some(vec![PARTITION_COLUMN.into()]),
            predicate: None,
        };
        let marker = HashMap::from([(APP_ID.to_owned(), json!(command))]);
        let txn = Transaction {
            app_id: APP_ID.into(),
            version: token(version, checksum),
            last_updated: None,
        };
        let failed = |error| {
            self.storage
                .cannot("write", &names::log_entry(version), error)
        };
        let bytes = CommitData::new(
            actions(old, new, command != "compact")?,
            operation,
            marker,
            vec![txn],
        )
        .get_bytes()
        .map_err(failed)?;
        self.storage
            .wait(self.store.write_commit_entry(
                version,
                CommitOrBytes::LogBytes(bytes),
                Default::default(),
            ))
            .map_err(failed)
    }

    async fn replay(&self, version: u64) -> deltalake_core::DeltaResult<DeltaTable> {
        let mut table = DeltaTable::new(self.store.clone());
        table.load_version(version).await?;
        Ok(table)
    }

    /// Writes a checkpoint, and drops the entries that are past Delta's retention of 30 days.
    pub(crate) fn checkpoint(&self, version: u64) -> Result<()> {
        let written = self.storage.wait(async {
            let table = self.replay(version).await?;
            checkpoints::create_checkpoint(&table, None).await?;
            checkpoints::cleanup_metadata(&table, None).await
        });
        written.map(drop).map_err(|error| {
            self.storage
                .cannot("write a checkpoint in", LOG_FOLDER, error)
        })
    }

    /// The files that another engine would read.
    pub(crate) fn files(&self, version: u64) -> Result<HashSet<String>> {
        let files = self.storage.wait(async {
            let table = self.replay(version).await?;
            table.snapshot().map(|snapshot| {
                snapshot
                    .log_data()
                    .iter()
                    .map(|file| file.path().into_owned())
                    .collect()
            })
        });
        files.map_err(|error| {
            Error::damaged(
                self.storage.show(LOG_FOLDER),
                format!("cannot be replayed ({error})"),
            )
        })
    }
}

fn actions(old: Option<&State>, new: &State, data_change: bool) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    let old_settings = old.map(|state| &state.settings);
    // A protocol is never lowered, even if the column that raised it goes.
    if old_settings.is_none_or(|old| !has_wall_clocks(old) && has_wall_clocks(&new.settings)) {
        actions.push(Action::Protocol(serde_json::from_value(protocol(
            &new.settings,
        ))?));
    }
    if old_settings.map(schema) != Some(schema(&new.settings)) {
        actions.push(Action::Metadata(serde_json::from_value(json!({
            "id": new.id,
            "format": { "provider": "parquet", "options": {} },
            "schemaString": schema(&new.settings).to_string(),
            "partitionColumns": [PARTITION_COLUMN],
            "configuration": {},
            "createdTime": Utc::now().timestamp_millis(),
        }))?));
    }
    let now = Utc::now().timestamp_millis();
    let old_files = || old.into_iter().flat_map(State::history_files);
    let (had, has): (HashSet<_>, HashSet<_>) = (
        old_files().map(|f| &f.name).collect(),
        new.history_files().map(|f| &f.name).collect(),
    );
    let partition = |file: &FileEntry| {
        HashMap::from([(
            PARTITION_COLUMN.into(),
            Some(
                if file.area == Area::Live {
                    "live"
                } else {
                    "ended"
                }
                .into(),
            ),
        )])
    };
    actions.extend(
        old_files()
            .filter(|file| !has.contains(&file.name))
            .map(|file| {
                Action::Remove(Remove {
                    path: file.name.clone(),
                    data_change,
                    deletion_timestamp: Some(now),
                    extended_file_metadata: Some(true),
                    partition_values: Some(partition(file)),
                    size: Some(file.bytes as i64),
                    ..Remove::default()
                })
            }),
    );
    actions.extend(
        new.history_files()
            .filter(|file| !had.contains(&file.name))
            .map(|file| {
                Action::Add(Add {
                    path: file.name.clone(),
                    partition_values: partition(file),
                    size: file.bytes as i64,
                    modification_time: now,
                    data_change,
                    stats: Some(statistics(&new.settings, file).to_string()),
                    ..Add::default()
                })
            }),
    );
    Ok(actions)
}

fn has_wall_clocks(settings: &Settings) -> bool {
    settings
        .columns
        .iter()
        .any(|column| column.kind.holds(&Type::Timestamp))
}

/// The lowest protocol that the column types allow.
fn protocol(settings: &Settings) -> Value {
    if has_wall_clocks(settings) {
        json!({ "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"], "writerFeatures": ["timestampNtz"] })
    } else {
        json!({ "minReaderVersion": 1, "minWriterVersion": 2 })
    }
}

fn schema(settings: &Settings) -> Value {
    let source = settings
        .columns
        .iter()
        .map(|column| field(&column.name, &column.kind, column.comment.as_deref()));
    let span = [&settings.start_column, &settings.end_column]
        .map(|name| field(name, &settings.clock.kind(), None));
    json!({ "type": "struct", "fields": source.chain(span).chain([field(PARTITION_COLUMN, &Type::String, None)]).collect::<Vec<_>>() })
}

fn field(name: &str, kind: &Type, comment: Option<&str>) -> Value {
    json!({ "name": name, "type": type_of(kind), "nullable": true, "metadata": comment.map_or(json!({}), |text| json!({ "comment": text })) })
}

fn type_of(kind: &Type) -> Value {
    match kind {
        Type::TinyInt => json!("byte"),
        Type::SmallInt => json!("short"),
        Type::Int => json!("integer"),
        Type::BigInt => json!("long"),
        Type::Timestamp => json!("timestamp_ntz"),
        Type::TimestampTz => json!("timestamp"),
        Type::List(item) => {
            json!({ "type": "array", "elementType": type_of(item), "containsNull": true })
        }
        Type::Map(key, value) => {
            json!({ "type": "map", "keyType": type_of(key), "valueType": type_of(value), "valueContainsNull": true })
        }
        Type::Struct(fields) => {
            json!({ "type": "struct", "fields": fields.iter().map(|(name, kind)| field(name, kind, None)).collect::<Vec<_>>() })
        }
        same_name => json!(same_name.to_string()),
    }
}

/// Bounds on the first key column, the start and the end.
fn statistics(settings: &Settings, file: &FileEntry) -> Value {
    let clock = &settings.clock;
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    let mut record = |name: &str, bounds: Option<(Value, Value)>, null_count: u64| {
        if let Some((low, high)) = bounds {
            least.insert(name.into(), low);
            greatest.insert(name.into(), high);
        }
        nulls.insert(name.into(), json!(null_count));
    };
    if let Some(key) = settings.column(&settings.key[0]) {
        let value = |text: &str| match &key.kind {
            Type::String => Some(json!(text)),
            kind if kind.is_integer() => text.parse::<i64>().ok().map(Value::from),
            _ => None,
        };
        record(
            &key.name,
            value(&file.first_key[0]).zip(value(&file.last_key[0])),
            0,
        );
    }
    record(&settings.start_column, time_bounds(clock, file.starts), 0);
    let open = clock.stored_end(OPEN).filter(|_| file.open_rows > 0);
    let ends = || {
        file.ends
            .into_iter()
            .flat_map(<[Tick; 2]>::from)
            .filter_map(|end| clock.stored_end(end))
            .chain(open)
    };
    let bounds = ends()
        .min()
        .zip(ends().max())
        .and_then(|bounds| time_bounds(clock, bounds));
    record(
        &settings.end_column,
        bounds,
        if open.is_some() { 0 } else { file.open_rows },
    );
    json!({ "numRecords": file.rows, "minValues": least, "maxValues": greatest, "nullCount": nulls })
}

fn time_bounds(clock: &Clock, (low, high): (Tick, Tick)) -> Option<(Value, Value)> {
    let millis = |millis| {
        Some(json!(
            DateTime::from_timestamp_millis(millis)?.to_rfc3339_opts(SecondsFormat::Millis, true)
        ))
    };
    match clock.grain {
        Grain::Day => Some((json!(clock.show(low)), json!(clock.show(high)))),
        // Delta keeps milliseconds, so the upper bound is rounded up.
        Grain::Timestamp => millis(low.div_euclid(1000)).zip(millis((high + 999).div_euclid(1000))),
    }
}
