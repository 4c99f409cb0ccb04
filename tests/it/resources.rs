//! Memory and threads change no answer.

use datafusion::dataframe::DataFrame;
use datafusion::prelude::SessionContext;
use zipper::{Explain, Grain, LoadOptions, LoadReport, Mode, Resources, Table, TableOptions};

use crate::plans::figure;
use crate::support::rows::{self, day};
use crate::support::sandbox::Sandbox;

type History = Vec<Vec<String>>;

async fn query(sql: &str) -> DataFrame {
    SessionContext::new().sql(sql).await.unwrap()
}

/// A few megabytes of rows in no order, of which every `nth` differs from day to day.
async fn copy(day: u64, nth: u64) -> DataFrame {
    let value =
        format!("repeat(md5(concat(value, CASE WHEN value % {nth} = 0 THEN {day} END)), 8)");
    query(&format!(
        "SELECT value AS id, {value} AS v FROM range({day}, 12000) ORDER BY v"
    ))
    .await
}

fn analyzed(number: u64) -> LoadOptions {
    {
        let mut options = LoadOptions::at(day(number));
        options.explain = Some(Explain::Analyze);
        options
    }
}

async fn whole(table: Table) -> History {
    rows::history(&table.with_resources(Resources::default())).await
}

/// Also says, for each load, whether it spilled.
async fn histories(resources: Resources) -> (Vec<History>, [bool; 3]) {
    let keyed = || rows::in_memory(TableOptions::keyed_by(["id"]));
    let mut table = keyed().await.with_resources(resources.clone());
    let first = table.snapshot(copy(0, 1).await, &analyzed(0)).await;
    let changes = table.apply(copy(4, 3).await, &analyzed(4)).await;
    table
        .snapshot(copy(2, 5).await, &analyzed(2))
        .await
        .unwrap();
    table.compact(None).await.unwrap();
    let mut imported = keyed().await.with_resources(resources);
    let versions = table.versions(None, None).await.unwrap();
    let import = imported.import(versions, &analyzed(4)).await;
    table.undo(2, Mode::Write).await.unwrap();
    assert_eq!(table.verify().await.unwrap().faults, [""; 0]);
    let spilled = |report: zipper::Result<LoadReport>| {
        figure(&report.unwrap().plan.unwrap(), "RunSort", "spill_count") != "0"
    };
    (
        vec![whole(table).await, whole(imported).await],
        [first, changes, import].map(spilled),
    )
}

#[tokio::test]
async fn work_that_spills_gives_the_same_history() {
    let (roomy, spilled) = histories(Resources::default().with_threads(3)).await;
    assert!(roomy.iter().all(|history| history.len() > 20_000));
    assert_eq!(spilled, [false; 3]);
    let (cramped, spilled) = histories(Resources::default().with_memory(6 << 20)).await;
    assert_eq!(spilled, [true; 3]);
    assert!(cramped == roomy);
}

/// Three keys with few changes, and one with 3,000 in no order: many to a tick, and some late.
async fn hot_key(grain: Grain, resources: Resources) -> (History, LoadReport) {
    let mut options = TableOptions::keyed_by(["id"]);
    options.time = Some("at".into());
    options.ignore = vec!["at".into()];
    options.grain = Some(grain);
    let mut table = rows::in_memory(options).await.with_resources(resources);
    let changes = async |count: u64, step: u64| {
        let at = format!("to_timestamp_seconds(1704067200 + value * 7919 % {count} * {step})");
        let id = "CASE WHEN value % 500 = 0 THEN value % 3 ELSE 7 END";
        query(&format!(
            "SELECT {id} AS id, value % 5 / 2 AS v, {at} AS at FROM range({count})"
        ))
        .await
    };
    table
        .apply(changes(10, 400_001).await, &analyzed(1))
        .await
        .unwrap();
    let report = table
        .apply(changes(3000, 8000).await, &analyzed(2))
        .await
        .unwrap();
    assert!(
        table
            .apply(changes(3000, 8000).await, &analyzed(2))
            .await
            .unwrap()
            .skipped
    );
    assert_eq!(table.verify().await.unwrap().faults, [""; 0]);
    let versions = table.versions(None, None).await.unwrap();
    (
        rows::sorted(versions.drop_columns(&["at"]).unwrap()).await,
        report,
    )
}

#[tokio::test]
async fn a_key_with_more_changes_than_fit_is_merged_in_rounds() {
    for grain in [Grain::Day, Grain::Timestamp] {
        let (roomy, at_once) = hot_key(grain, Resources::default()).await;
        let (cramped, in_rounds) = hot_key(grain, rows::files_of(400)).await;
        let rounds = |report: &LoadReport| report.plan.as_ref().unwrap().matches("Fold").count();
        assert!(rounds(&at_once) == 1 && rounds(&in_rounds) > 1, "{grain:?}");
        assert!(roomy.len() > 100 && cramped == roomy, "{grain:?}");
        let rows = |report: &LoadReport| report.inserted + report.updated + report.unchanged;
        assert_eq!((rows(&at_once), rows(&in_rounds)), (3000, 3000));
    }
}

#[test]
fn a_join_holds_no_version_that_ended_before_its_facts() {
    let held_after = |versions: u32| {
        let sandbox = Sandbox::new();
        sandbox.ok(&format!(
            "sql \"SELECT 1 AS id, value AS v, to_timestamp_seconds(1704067200 + value) AS at FROM range({versions})\" --output past.csv"
        ));
        sandbox.ok("apply t past.csv --key id --time at --grain timestamp");
        sandbox.write("next.csv", "id,v,at\n1,0,2024-02-01 00:00:00\n");
        let plan = sandbox.ok("apply t next.csv --explain=analyze");
        figure(&plan, "ZipperJoin", "output_bytes")
    };
    assert_eq!(held_after(3000), held_after(2));
}

#[test]
fn threads_share_a_file_of_one_row_group() {
    let sandbox = Sandbox::new();
    let write = |file: &str, id: &str| {
        let values = "value % 7 AS v, make_array(value, NULL) AS list, nullif(md5(concat(value % 9)), md5('0')) AS s";
        sandbox.ok(&format!(
            "sql \"SELECT {id} AS id, {values} FROM range(100001)\" --threads 1 --output {file}"
        ));
    };
    write("changes.parquet", "value * 7919 % 90000");
    for threads in ["1", "3"] {
        let plan = sandbox.ok(&format!(
            "apply t{threads} changes.parquet --key id --sequence v --at 2024-01-01 --threads {threads} --explain=analyze"
        ));
        assert_eq!(figure(&plan, "InputScan", "partitions"), threads);
    }
    assert!(sandbox.history("t1") == sandbox.history("t3"));
    write("bad.parquet", "nullif(value, 100000)");
    sandbox.fails(
        "apply t3 bad.parquet --at 2024-01-02 --threads 3",
        2,
        &["row 100001"],
    );
}
