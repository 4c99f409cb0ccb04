//! Cost follows the keys and the period touched. These tests count what is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::dataframe::DataFrame;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use zipper::{LoadOptions, Location, Table, TableOptions};

use crate::support::rows::{self, day};
use crate::support::watched::Watched;

async fn rows_where(keys: usize, condition: &str, value: &str) -> DataFrame {
    let row = format!("value AS id, md5(concat(value, '{value}')) AS v");
    SessionContext::new()
        .sql(&format!(
            "SELECT {row} FROM range({keys}) WHERE {condition}"
        ))
        .await
        .unwrap()
}

/// A compacted table in which every key changed on each of the days 0, 10, 20 and so on.
async fn table(keys: usize, file_rows: usize, loads: u64) -> (Table, Arc<Watched>) {
    let store = Watched::new(Arc::new(InMemory::new()));
    let table = Table::open_or_create(
        Location::in_store(store.clone(), "memory://tests/t"),
        TableOptions::keyed_by(["id"]),
    );
    let mut table = table
        .await
        .unwrap()
        .with_resources(rows::files_of(file_rows));
    for load in 0..loads {
        table
            .snapshot(
                rows_where(keys, "true", &load.to_string()).await,
                &LoadOptions::at(day(load * 10)),
            )
            .await
            .unwrap();
    }
    table.compact(None).await.unwrap();
    store.record().reads.clear();
    (table, store)
}

/// The bytes read from each file whose name has `part`, since the last call.
fn read(store: &Watched, part: &str) -> BTreeMap<String, u64> {
    let mut files = BTreeMap::new();
    for (name, bytes) in store
        .record()
        .reads
        .extract_if(.., |(name, _)| name.contains(part))
    {
        *files.entry(name).or_default() += bytes;
    }
    files
}

async fn sizes(store: &Watched, part: &str) -> BTreeMap<String, u64> {
    let files: Vec<_> = store.list(None).try_collect().await.unwrap();
    files
        .iter()
        .map(|file| (file.location.to_string(), file.size))
        .filter(|(name, _)| name.contains(part))
        .collect()
}

#[tokio::test]
async fn loads_in_time_order_and_questions_about_today_read_no_ended_file() {
    let (mut table, store) = table(1000, 100, 4).await;
    assert!(sizes(&store, "=ended").await.len() >= 20);
    table
        .apply(
            rows_where(1000, "value % 50 = 0", "new").await,
            &LoadOptions::at(day(40)),
        )
        .await
        .unwrap();
    table
        .snapshot(
            rows_where(1000, "value <> 7", "3").await,
            &LoadOptions::at(day(41)),
        )
        .await
        .unwrap();
    assert_eq!(
        rows::sorted(table.as_of(chrono::Utc::now()).await.unwrap())
            .await
            .len(),
        999
    );
    assert_eq!(read(&store, "=ended"), BTreeMap::new());
    assert!(!read(&store, "=live").is_empty());
}

#[tokio::test]
async fn a_small_increment_touches_only_the_files_of_its_keys() {
    let (mut table, store) = table(1000, 100, 1).await;
    let before = sizes(&store, "=live").await;
    table
        .apply(
            rows_where(1000, "value IN (3, 996)", "new").await,
            &LoadOptions::at(day(1)),
        )
        .await
        .unwrap();
    let after = sizes(&store, "=live").await;
    let replaced: Vec<_> = before
        .keys()
        .filter(|name| !after.contains_key(*name))
        .collect();
    assert!(before.len() >= 8 && replaced.len() == 2);
    assert_eq!(read(&store, "=live").keys().collect::<Vec<_>>(), replaced);
}

#[tokio::test]
async fn a_late_row_reads_only_files_that_can_hold_its_key_in_its_period() {
    let (mut table, store) = table(1000, 100, 6).await;
    assert!(sizes(&store, "=ended").await.len() >= 35);
    let report = table
        .apply(
            rows_where(1000, "value = 555", "late").await,
            &LoadOptions::at(day(15)),
        )
        .await
        .unwrap();
    assert_eq!(report.late, 1);
    // The version that it splits, and the next one.
    assert!((1..=2).contains(&read(&store, "=ended").len()));
    // The key's latest version, which says whether the row is late.
    assert_eq!(read(&store, "=live").len(), 1);
}

#[tokio::test]
async fn rows_sent_again_with_their_old_time_read_no_ended_file() {
    let (mut table, store) = table(1000, 100, 4).await;
    let report = table
        .apply(
            rows_where(1000, "value % 9 = 0", "3").await,
            &LoadOptions::at(day(30)),
        )
        .await
        .unwrap();
    assert_eq!(
        (report.unchanged, read(&store, "=ended")),
        (112, BTreeMap::new())
    );
}

#[tokio::test]
async fn one_keys_history_skips_the_days_on_which_it_did_not_change() {
    let (mut table, store) = table(1000, 1000, 1).await;
    for number in 1..=5 {
        let changed = format!("value IN (1, 998, {number} * 100)");
        let changes = rows_where(1000, &changed, &format!("day {number}")).await;
        table
            .apply(changes, &LoadOptions::at(day(number)))
            .await
            .unwrap();
    }
    assert_eq!(sizes(&store, "=live").await.len(), 6);
    for (key, versions, most_files) in [(555, 1, 1), (300, 2, 3), (998, 6, 6)] {
        let key = rows_where(1000, &format!("value = {key}"), "").await;
        store.record().reads.clear();
        assert_eq!(
            table.history_of(key, None, None).await.unwrap().num_rows(),
            versions
        );
        assert!(read(&store, "=live").len() <= most_files);
    }
}

#[tokio::test]
async fn one_key_costs_a_few_pages_of_one_file() {
    let (table, store) = table(400_000, 200_000, 1).await;
    let (sizes, context) = (sizes(&store, "=live").await, SessionContext::new());
    let check = |way: &str| {
        let read = Vec::from_iter(read(&store, "=live"));
        assert!(
            matches!(&read[..], [(name, bytes)] if *bytes < sizes[name] / 10),
            "{way} read {read:?} of {sizes:?}"
        );
    };
    let key = rows_where(60_000, "value = 54321", "").await;
    assert_eq!(
        table.history_of(key, None, None).await.unwrap().num_rows(),
        1
    );
    check("history_of");
    table.register(&context, "t").await.unwrap();
    let query = context
        .sql("SELECT * FROM as_of(t, '2024-02-01') WHERE id = 54321")
        .await
        .unwrap();
    assert_eq!(rows::sorted(query).await.len(), 1);
    check("SQL");
}
