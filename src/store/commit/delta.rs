//! What other engines see: a Delta log, written through delta-rs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat, Utc};
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{Action, Add, Remove, Transaction};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use deltalake_core::protocol::{DeltaOperation, SaveMode};
use deltalake_core::{DeltaResult, DeltaTable, DeltaTableError, checkpoints};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Map, Value, json};
use url::Url;

use super::command::Command;
use super::log::{self, APP_ID, Commit};
use super::state::State;
use crate::error::{Error, Result};
use crate::model::clock::{Clock, Grain, OPEN, Tick};
use crate::model::settings::Settings;
use crate::model::types::Type;
use crate::storage::location::Root;
use crate::storage::{Replacement, Storage};
use crate::store::file::entry::FileEntry;
use crate::store::names::{self, LAST_CHECKPOINT, LOG_FOLDER, PARTITION_COLUMN, Stamp, Token};

/// The log entry that takes other engines from `old` to `new`.
pub(super) fn entry(
    old: Option<&State>,
    new: &State,
    token: Token,
    command: Command,
) -> Result<Bytes> {
    let had = old.map(files_of).unwrap_or_default();
    let has = files_of(new);
    let mut actions = table_actions(old, new)?;
    // A compaction only moves rows, unless it also publishes those that waited.
    let publishes = old.is_some_and(|old| old.files.iter().any(FileEntry::has_waiting));
    let changes_rows = command != Command::Compact || publishes;
    let removed = old
        .into_iter()
        .flat_map(State::published_files)
        .filter(|file| !has.contains(&file.name));
    actions.extend(removed.map(|file| remove(&file.name, Some(file.bytes), changes_rows)));
    let added = new
        .published_files()
        .filter(|file| !had.contains(&file.name));
    actions.extend(added.map(|file| add(&new.settings, file, changes_rows)));
    encode(actions, token, command)
}

/// A log entry that needs no earlier one. It removes those of the `known` files that `state` lacks.
pub(super) fn restatement(known: &HashSet<String>, state: &State, token: Token) -> Result<Bytes> {
    let mut actions = table_actions(None, state)?;
    actions.extend(
        known
            .difference(&files_of(state))
            .map(|name| remove(name, None, true)),
    );
    actions.extend(
        state
            .published_files()
            .map(|file| add(&state.settings, file, true)),
    );
    encode(actions, token, Command::Recover)
}

/// The files that other engines should read.
pub(crate) fn files_of(state: &State) -> HashSet<String> {
    state
        .published_files()
        .map(|file| file.name.clone())
        .collect()
}

/// The files that another engine would read.
pub(crate) fn files(storage: &Storage, version: u64) -> Result<HashSet<String>> {
    let files = load(storage, Some(version))?.and_then(|table| {
        let files = table.snapshot()?.log_data();
        Ok(files.iter().map(|file| file.path().into_owned()).collect())
    });
    files.map_err(|error| {
        log::damaged(
            storage,
            LOG_FOLDER,
            &format!("cannot be replayed ({error})"),
        )
    })
}

/// Any Delta table, at a version or else at its latest.
pub(crate) fn load(storage: &Storage, version: Option<u64>) -> Result<DeltaResult<DeltaTable>> {
    let (store, url): (Arc<dyn ObjectStore>, _) = match &storage.root {
        Root::Local(_) => (
            Arc::new(LocalFileSystem::new()),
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
            let url = Url::parse(&format!("{bucket}/")).ok();
            (store.clone(), url.and_then(with_prefix))
        }
    };
    let url = url.ok_or_else(|| storage.cannot("open", "", "it is not a valid URL"))?;
    Ok(storage.wait(replay(store, &url, version)))
}

async fn replay(
    root: Arc<dyn ObjectStore>,
    url: &Url,
    version: Option<u64>,
) -> DeltaResult<DeltaTable> {
    let prefixed = PrefixStore::new(root.clone(), Path::from_url_path(url.path())?);
    let store = default_logstore(Arc::new(prefixed), root, url, &StorageConfig::default());
    let mut table = DeltaTable::new(store);
    table.update_incremental(version).await?;
    Ok(table)
}

/// Writes a checkpoint of the state, and not of the log. So it costs the same however long that is,
/// and has tombstones only for the replaced files that are still there.
pub(super) fn write_checkpoint(storage: &Storage, commit: &Commit) -> Result<Replacement> {
    let version = commit.token.version;
    let name = names::checkpoint(version);
    let retained = commit.state.retained_at(Utc::now()).cloned().collect();
    let entry = restatement(&retained, &commit.state, commit.token)?;
    let (checkpoint, pointer) = storage
        .wait(checkpoint_of(entry))
        .map_err(|error| storage.cannot("write", &name, error))?;
    let mut pointer: Value = serde_json::from_slice(&pointer)?;
    pointer["version"] = version.into();

    let stamp = Stamp {
        version,
        attempt: 0,
    };
    let checkpoint = storage.stage(stamp.temporary_file("staged"), checkpoint)?;
    let pointer = storage.stage(stamp.temporary_file("staged"), pointer.to_string().into())?;
    storage.flush()?;
    match storage.replace(checkpoint, &name)? {
        Replacement::Done => storage.replace(pointer, LAST_CHECKPOINT),
        gone @ Replacement::StagedFileGone => storage.delete_one(pointer.name()).map(|()| gone),
    }
}

/// The checkpoint of a log of one entry, and its `_last_checkpoint`. Only the latter holds a version.
async fn checkpoint_of(entry: Bytes) -> DeltaResult<(Bytes, Bytes)> {
    let memory = Arc::new(InMemory::new());
    memory
        .put(&names::log_entry(0).into(), entry.into())
        .await?;
    let url = Url::parse("memory:///").map_err(DeltaTableError::generic)?;
    let table = replay(memory.clone(), &url, Some(0)).await?;
    checkpoints::create_checkpoint(&table, None).await?;
    let read = async |name: &str| memory.get(&name.into()).await?.bytes().await;
    Ok((
        read(&names::checkpoint(0)).await?,
        read(LAST_CHECKPOINT).await?,
    ))
}

fn encode(actions: Vec<Action>, token: Token, command: Command) -> Result<Bytes> {
    let operation = DeltaOperation::Write {
        mode: SaveMode::Overwrite,
        partition_by: Some(vec![PARTITION_COLUMN.into()]),
        predicate: None,
    };
    let marker = HashMap::from([(APP_ID.to_owned(), json!(command.to_string()))]);
    let txn = Transaction {
        app_id: APP_ID.into(),
        version: token.into(),
        last_updated: None,
    };
    CommitData::new(actions, operation, marker, vec![txn])
        .get_bytes()
        .map_err(|error| Error::failed("cannot make a log entry", error))
}

/// The protocol and the schema, where they differ from those of `old`.
fn table_actions(old: Option<&State>, new: &State) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    if old.map(protocol) != Some(protocol(new)) {
        actions.push(Action::Protocol(serde_json::from_value(protocol(new))?));
    }
    if old.map(|old| schema(&old.settings)) != Some(schema(&new.settings)) {
        actions.push(Action::Metadata(serde_json::from_value(json!({
            "id": new.id,
            "format": { "provider": "parquet", "options": {} },
            "schemaString": schema(&new.settings).to_string(),
            "partitionColumns": [PARTITION_COLUMN],
            "configuration": {},
            "createdTime": Utc::now().timestamp_millis(),
        }))?));
    }
    Ok(actions)
}

fn add(settings: &Settings, file: &FileEntry, data_change: bool) -> Action {
    Action::Add(Add {
        path: file.name.clone(),
        partition_values: partition(&file.name),
        size: file.bytes as i64,
        modification_time: Utc::now().timestamp_millis(),
        data_change,
        stats: Some(statistics(settings, file).to_string()),
        ..Add::default()
    })
}

fn remove(name: &str, bytes: Option<u64>, data_change: bool) -> Action {
    Action::Remove(Remove {
        path: name.to_owned(),
        data_change,
        deletion_timestamp: Some(Utc::now().timestamp_millis()),
        extended_file_metadata: Some(bytes.is_some()),
        partition_values: Some(partition(name)),
        size: bytes.map(|bytes| bytes as i64),
        ..Remove::default()
    })
}

/// What the file's folder says, as in `zipper_segment=live/`.
fn partition(name: &str) -> HashMap<String, Option<String>> {
    let value = name.split(['=', '/']).nth(1).map(str::to_owned);
    HashMap::from([(PARTITION_COLUMN.into(), value)])
}

/// Whether the table has or had a column of timestamps without a zone.
pub(super) fn needs_wall_clocks(state: &State) -> bool {
    let mut columns = state.settings.columns.iter();
    state.had_wall_clocks || columns.any(|column| column.kind.holds(&Type::Timestamp))
}

/// The lowest protocol that the column types allow.
fn protocol(state: &State) -> Value {
    if needs_wall_clocks(state) {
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
    // With edits that wait, the entry no longer describes the ends in the file.
    if file.edits.is_empty() {
        let null_count = if open.is_some() { 0 } else { file.open_rows };
        record(&settings.end_column, bounds, null_count);
    }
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
