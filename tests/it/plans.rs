//! What a load's plan shows, and what a caller of the library can do with it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use zipper::{CancellationToken, ErrorKind, Explain, LoadOptions, Resources, TableOptions};

use crate::support::rows::{self, day};
use crate::support::sandbox::Sandbox;

fn keys(ids: impl Iterator<Item = i64> + Clone, value: impl Fn(i64) -> i64) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.clone().map(value)));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter([("id", ids), ("v", values)]).unwrap()
}

pub(crate) fn analyzed(number: u64) -> LoadOptions {
    let mut options = LoadOptions::at(day(number));
    options.explain = Some(Explain::Analyze);
    options
}

/// The figure of the first operator or scan of that name.
pub(crate) fn figure(plan: &str, operator: &str, name: &str) -> String {
    let line = plan
        .lines()
        .map(|line| line.trim_start().trim_start_matches("DataSourceExec: "))
        .find(|line| line.starts_with(operator));
    let (_, rest) = line
        .and_then(|line| line.split_once(&format!("{name}=")))
        .unwrap_or_else(|| panic!("{plan}"));
    rest.split([',', ']']).next().unwrap().to_owned()
}

#[tokio::test]
async fn only_late_keys_are_folded_one_by_one() {
    let mut table = rows::in_memory(TableOptions::keyed_by(["id"]))
        .await
        .with_resources(rows::files_of(100));
    table
        .snapshot(keys(0..500, |_| 0), &analyzed(0))
        .await
        .unwrap();

    let plan = table
        .apply(keys(0..30, |id| id % 2), &analyzed(5))
        .await
        .unwrap()
        .plan
        .unwrap();
    assert_eq!(figure(&plan, "Fold", "rows_in_order"), "30");
    assert_eq!(figure(&plan, "Fold", "keys_folded"), "0");
    // Fifteen versions, as many ends, and a line of the journal for each row.
    assert_eq!(figure(&plan, "Fold", "output_rows"), "60");
    assert_eq!(figure(&plan, "versions", "files_pruned"), "3");

    let plan = table
        .apply(keys(0..30, |id| id / 20), &analyzed(3))
        .await
        .unwrap()
        .plan
        .unwrap();
    assert_eq!(figure(&plan, "Fold", "keys_folded"), "10");
}

#[test]
fn explain_shows_the_plan_and_runs_nothing() {
    let sandbox = Sandbox::new();
    let load = "snapshot t data/shops/2017-01-01.csv --key id --at 2017-01-01";
    assert!(
        sandbox
            .ok(&format!("{load} --explain"))
            .contains("input data/shops/2017-01-01.csv")
    );
    assert!(!sandbox.path("t").exists());
    sandbox.ok(load);
    let before = sandbox.files("t");
    let plan = sandbox.ok("apply t data/shops/2017-01-02.csv --at 2017-01-02 --explain");
    let names: Vec<_> = plan
        .lines()
        .map(|line| line.split(':').next().unwrap())
        .collect();
    let expected = [
        "reading",
        "  RunSortExec",
        "    DataSourceExec",
        "merging",
        "  ZipperSinkExec",
        "    FoldExec",
        "      ZipperJoinExec",
        "        DeduplicateExec",
        "          RangeSortExec",
        "            DataSourceExec",
        "        DataSourceExec",
    ];
    assert_eq!(names, expected);
    assert_eq!(sandbox.files("t"), before);
}

#[tokio::test]
async fn a_load_in_the_callers_pool_spills_or_fails_with_its_error() {
    for (bytes, fits) in [(8 << 20, true), (1, false)] {
        let pool = Arc::new(GreedyMemoryPool::new(bytes));
        let environment = RuntimeEnvBuilder::new().with_memory_pool(pool);
        let environment = environment.build_arc().unwrap();
        let mut resources = Resources::default();
        resources.runtime_env = Some(environment.clone());
        let table = rows::in_memory(TableOptions::keyed_by(["id"])).await;
        let mut table = table.with_resources(resources);
        let batches = (0..10).map(|part| keys((part..100_000).step_by(10), |id| id));
        match table.apply(Vec::from_iter(batches), &analyzed(0)).await {
            Ok(report) => {
                assert!(fits && report.inserted == 100_000);
                assert_ne!(figure(&report.plan.unwrap(), "RunSort", "spill_count"), "0");
                assert_eq!(environment.memory_pool.reserved(), 0);
                assert_eq!(environment.disk_manager.used_disk_space(), 0);
            }
            Err(error) => {
                let is_the_pools = error.to_string().starts_with("Resources exhausted");
                assert!(!fits && is_the_pools, "{error}");
            }
        }
    }
}

#[tokio::test]
async fn a_load_that_is_cancelled_at_any_step_changes_nothing() {
    for step in ["reading", "merging", "writing"] {
        let mut table = rows::in_memory(TableOptions::keyed_by(["id"])).await;
        table
            .snapshot(keys(0..50, |_| 0), &LoadOptions::at(day(0)))
            .await
            .unwrap();
        let before = rows::history(&table).await;
        let token = CancellationToken::new();
        let canceller = token.clone();
        let cancel = Arc::new(move |now: &str, _, _| {
            if now == step {
                canceller.cancel();
            }
        });
        let mut resources = Resources::default();
        resources.cancellation = Some(token);
        resources.progress = Some(cancel);
        let mut cancelled = table.clone().with_resources(resources);
        let error = cancelled
            .apply(keys(0..50, |_| 1), &LoadOptions::at(day(1)))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{step}");
        table.refresh().await.unwrap();
        assert_eq!(rows::history(&table).await, before, "{step}");
    }
}

#[tokio::test]
async fn an_error_has_its_key_as_a_field_and_names_no_flag() {
    let mut table = rows::in_memory(TableOptions::keyed_by(["id"])).await;
    let twice = vec![keys(0..3, |_| 0), keys(2..3, |_| 1)];
    let error = table
        .snapshot(twice, &LoadOptions::at(day(0)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.key(), error.file()),
        (Some("id = 2"), Some("the record batches"))
    );
    assert!(!error.to_string().contains("--"), "{error}");
}

#[test]
fn compact_recuts_files_to_the_size_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.ok("sql 'SELECT value AS id FROM range(400)' --output ids.csv");
    sandbox.ok("snapshot t ids.csv --key id");
    let history = sandbox.history("t");
    for (rows, files) in [(100, 4), (1000, 1), (50, 7)] {
        sandbox.ok(&format!("compact t --file-rows {rows} --threads 1"));
        let count = sandbox.files("t/zipper_segment=live").len();
        assert!(
            (files..=files + 1).contains(&count),
            "{count} files of {rows} rows"
        );
        assert_eq!(sandbox.history("t"), history);
    }
}

#[test]
fn an_import_honours_a_limit_on_deletes() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "old.csv",
        "id,start_time,end_time\n1,2024-01-01,2024-01-02\n",
    );
    sandbox.fails(
        "import t old.csv --key id --max-deletes 0",
        2,
        &["--max-deletes 1"],
    );
    sandbox.ok("import t old.csv --key id --max-deletes 1");
}

#[tokio::test]
async fn files_within_one_range_are_spliced_during_the_merge() {
    let mut table = rows::in_memory(TableOptions::keyed_by(["id"]))
        .await
        .with_resources(rows::files_of(100));
    table
        .snapshot(keys(0..4000, |_| 0), &analyzed(0))
        .await
        .unwrap();
    let changes = keys((0..4000).step_by(50), |_| 1);
    let plan = table
        .apply(changes, &analyzed(1))
        .await
        .unwrap()
        .plan
        .unwrap();

    let early = figure(&plan, "ZipperSinkExec", "files_spliced");
    assert!(early.parse::<u32>().unwrap() >= 20, "{plan}");
    assert_eq!(rows::history(&table).await.len(), 4080);
}
