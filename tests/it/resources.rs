//! Memory and threads change no answer.

use datafusion::dataframe::DataFrame;
use datafusion::prelude::SessionContext;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use zipper::{LoadReport, Mode, Resources, Table, TableOptions};

use crate::plans::{analyzed, figure};
use crate::support::rows;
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
    let (mut threads, mut small) = (Resources::default(), Resources::default());
    (threads.threads, small.memory) = (Some(3), Some(6 << 20));
    let (roomy, spilled) = histories(threads).await;
    assert!(roomy.iter().all(|history| history.len() > 20_000));
    assert_eq!(spilled, [false; 3]);
    let (cramped, spilled) = histories(small).await;
    assert_eq!(spilled, [true; 3]);
    assert!(cramped == roomy);
}

/// A change log in which one key has most changes, and the clock often steps back.
fn log(random: &mut StdRng, first: u32) -> String {
    let change = |lsn: u32| {
        let id = if random.random_bool(0.7) {
            7
        } else {
            random.random_range(0..60)
        };
        let seconds = 1_704_067_200 + u64::from(lsn) * 900 + random.random_range(0..3000);
        let (op, image) = if random.random_bool(0.1) {
            ("d", "before")
        } else {
            ("u", "after")
        };
        let row = format!(
            r#""{image}":{{"id":{id},"v":{}}}"#,
            random.random_range(0..3)
        );
        format!(r#"{{"op":"{op}",{row},"source":{{"ts_ms":{seconds}000,"lsn":{lsn}}}}}"#) + "\n"
    };
    (first..first + 600).map(change).collect()
}

#[test]
fn history_and_counts_do_not_depend_on_memory_threads_or_the_size_of_files() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(7));
    sandbox.write("late.json", log(&mut random, 1));
    sandbox.write("log.json", log(&mut random, 601));
    let row = |id| format!("{id},{}\n", random.random_range(0..3));
    sandbox.write(
        "copy.csv",
        format!("id,v\n{}", String::from_iter((0..60).map(row))),
    );
    let commands = [
        "apply TABLE log.json --input-format debezium --key id --grain GRAIN",
        "snapshot TABLE copy.csv --at 2024-01-09",
        "apply TABLE late.json --input-format debezium",
        "apply TABLE log.json --input-format debezium",
        "undo TABLE 2 --yes",
    ];
    for grain in ["day", "timestamp"] {
        let outcome = |(nth, resources): (usize, &str)| {
            let table = format!("{grain}{nth}");
            let run = |command: &str| {
                let command = command.replace("TABLE", &table).replace("GRAIN", grain);
                sandbox.ok(&format!("{command} {resources} --format csv"))
            };
            (commands.map(run), sandbox.history(&table))
        };
        let resources = [
            "--threads 1",
            "--threads 3 --file-rows 20",
            "--memory 64MiB --file-rows 150",
        ];
        let outcomes: Vec<_> = resources.into_iter().enumerate().map(outcome).collect();
        assert!(outcomes[0].1.len() > 100);
        assert!(
            outcomes.iter().all(|outcome| *outcome == outcomes[0]),
            "{grain}"
        );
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
        assert_eq!(figure(&plan, "input", "partitions"), threads);
    }
    assert!(sandbox.history("t1") == sandbox.history("t3"));
    write("bad.parquet", "nullif(value, 100000)");
    sandbox.fails(
        "apply t3 bad.parquet --at 2024-01-02 --threads 3",
        2,
        &["row 100001"],
    );
}
