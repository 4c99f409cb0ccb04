//! Memory and threads change no answer.

use datafusion::dataframe::DataFrame;
use datafusion::prelude::SessionContext;
use zipper::{LoadOptions, Mode, Resources, Table, TableOptions};

use crate::support::rows::{self, day};

/// A few megabytes of rows in no order, of which every `nth` differs from day to day.
async fn copy(day: u64, nth: u64) -> DataFrame {
    let value =
        format!("repeat(md5(concat(value, CASE WHEN value % {nth} = 0 THEN {day} END)), 8)");
    let query = format!("SELECT value AS id, {value} AS v FROM range({day}, 12000) ORDER BY v");
    SessionContext::new().sql(&query).await.unwrap()
}

async fn histories(memory: Option<u64>, threads: usize) -> Vec<Vec<Vec<String>>> {
    let mut resources = Resources::default();
    (resources.memory, resources.threads) = (memory, Some(threads));
    let mut table = rows::in_memory(TableOptions::keyed_by(["id"]))
        .await
        .with_resources(resources.clone());
    table
        .snapshot(copy(0, 1).await, &LoadOptions::at(day(0)))
        .await
        .unwrap();
    table
        .apply(copy(4, 3).await, &LoadOptions::at(day(4)))
        .await
        .unwrap();
    table
        .snapshot(copy(2, 5).await, &LoadOptions::at(day(2)))
        .await
        .unwrap();
    table.compact(Mode::Write).await.unwrap();
    let mut imported = rows::in_memory(TableOptions::keyed_by(["id"]))
        .await
        .with_resources(resources);
    imported
        .import(
            table.versions(None, None).await.unwrap(),
            &LoadOptions::default(),
        )
        .await
        .unwrap();
    table.undo(2, Mode::Write).await.unwrap();
    assert_eq!(table.verify().await.unwrap().faults, Vec::<String>::new());
    let whole = |table: Table| async move {
        rows::history(&table.with_resources(Resources::default())).await
    };
    vec![whole(table).await, whole(imported).await]
}

#[tokio::test]
async fn work_that_spills_gives_the_same_history() {
    let roomy = histories(None, 3).await;
    assert!(roomy.iter().all(|history| history.len() > 20_000));
    assert!(histories(Some(6 << 20), 1).await == roomy);
}
