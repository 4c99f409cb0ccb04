//! Odd shapes within the limits stay within `--memory`, and those past a limit are refused.

use datafusion::dataframe::DataFrame;
use futures::TryStreamExt;
use zipper::{Relation, Resources, Session, Table};

use crate::support::rows::day;
use crate::support::sandbox::Sandbox;

const MEMORY: usize = 16 << 20;

/// A table `t` of long rows, which all change on its second day.
fn long_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 0..2 {
        let row = |id| format!("{id},{number}{id}{}\n", "x".repeat(16_000));
        sandbox.write(
            "in.csv",
            "id,s\n".to_owned() + &(0..1000).map(row).collect::<String>(),
        );
        sandbox.ok(&format!("snapshot t in.csv --key id --at {}", day(number)));
    }
    sandbox
}

async fn count(frame: DataFrame) -> usize {
    let (mut batches, mut rows) = (frame.execute_stream().await.unwrap(), 0);
    while let Some(batch) = batches.try_next().await.unwrap() {
        assert!(batch.get_array_memory_size() < MEMORY / 4);
        rows += batch.num_rows();
    }
    rows
}

#[tokio::test(flavor = "multi_thread")]
async fn long_rows_are_read_in_less_memory_than_they_take() {
    let sandbox = long_rows();
    let mut resources = Resources::default();
    resources.memory = Some(MEMORY as u64);
    let table = Table::open(sandbox.path("t"))
        .await
        .unwrap()
        .with_resources(resources.clone());
    let relation = Relation::Path(sandbox.path("t").display().to_string());
    let session = Session::open(vec![("t".into(), relation)], None, &resources)
        .await
        .unwrap();
    let context = session.context();

    assert_eq!(
        count(table.changes(day(1), day(1)).await.unwrap()).await,
        1000
    );
    assert_eq!(count(table.diff(day(0), day(1)).await.unwrap()).await, 1000);
    let joined =
        "SELECT m.s FROM (SELECT value % 1000 AS id, current_date AS placed FROM range(2000)) o
        JOIN t FOR SYSTEM_TIME AS OF o.placed m ON m.id = o.id";
    for query in ["SELECT * FROM t ORDER BY id, start_time", joined] {
        assert_eq!(
            count(zipper::sql(context, query).await.unwrap()).await,
            2000
        );
    }
    let over_time = zipper::sql_over_time(context, "SELECT id, s FROM t").await;
    assert_eq!(count(over_time.unwrap()).await, 2000);
}

#[tokio::test(flavor = "multi_thread")]
async fn long_rows_of_plain_files_come_in_small_batches() {
    let sandbox = long_rows();
    sandbox.ok("show t --output in.parquet");
    for file in ["in.csv", "in.parquet"] {
        let relation = Relation::Path(sandbox.path(file).display().to_string());
        let mut resources = Resources::default();
        resources.memory = Some(MEMORY as u64);
        let session = Session::open(vec![("p".into(), relation)], None, &resources)
            .await
            .unwrap();
        let rows = zipper::sql(session.context(), "SELECT id, s || '' FROM p").await;
        assert_eq!(count(rows.unwrap()).await, 1000);
    }
}

#[test]
fn a_long_condition_works_up_to_the_limit_and_is_refused_beyond() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id\n1\n2000000\n");
    let chain = |terms: u32| {
        (1..=terms)
            .map(|n| format!("id < {n}"))
            .collect::<Vec<_>>()
            .join(" OR ")
    };
    sandbox.ok(&format!(
        "snapshot t in.csv --key id --where '{}'",
        chain(490)
    ));
    let rows = sandbox.ok(&format!("show t --format csv --where '{}'", chain(490)));
    assert_eq!(rows, "id\n1\n");
    let long = chain(2000);
    for command in [
        format!("snapshot t in.csv --where '{long}'"),
        format!("sql -t t 'SELECT * FROM (SELECT id FROM t WHERE {long})'"),
    ] {
        sandbox.fails(&command, 2, &["500 operators", "IN"]);
    }
}
