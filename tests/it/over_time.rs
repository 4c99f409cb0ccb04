//! On every day, a query over time gives what the plain query gives over `as_of`.

use datafusion::prelude::{SessionConfig, SessionContext, ident};
use zipper::Grain;

use crate::rounds;
use crate::support::histories::{self, DAYS};
use crate::support::rows::{self, day};
use crate::support::sandbox::Sandbox;

/// Over the zipper tables `a` and `b`, and the plain table `p`. An aggregate of no rows gives no
/// row over time, hence the HAVING.
const QUERIES: &[&str] = &[
    "SELECT * FROM a",
    "SELECT g FROM a WHERE n > 0 OR f IS NULL",
    "SELECT DISTINCT g, n > 1 AS big FROM a",
    "SELECT g, count(*), count(n), sum(n), avg(n), sum(d), avg(d), sum(f), avg(f) FROM a GROUP BY g",
    "SELECT count(*) FILTER (WHERE g = 1), sum(g) FROM a HAVING count(*) > 0",
    "SELECT c, count(*) FROM (SELECT g, count(*) AS c FROM a GROUP BY g) GROUP BY c",
    "SELECT g FROM a UNION ALL SELECT n FROM b UNION ALL SELECT k FROM p",
    "SELECT g FROM a UNION SELECT g FROM b",
    "SELECT a.id, b.id, b.n FROM a JOIN b ON b.id = a.g",
    "SELECT x.n, y.f FROM a x JOIN a y USING (g) WHERE x.id < y.id",
    "SELECT a.g, b.g FROM a, b",
    "SELECT a.g, b.n FROM a LEFT JOIN b ON b.g = a.g",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON b.id = a.g AND b.n > 0 AND a.n > 0",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON b.g = a.g AND coalesce(a.n, 0) < b.n",
    "SELECT a.id, b.id FROM a LEFT JOIN b ON a.n < b.n",
    "SELECT a.id, b.d FROM a LEFT JOIN b ON b.id = 3",
    "SELECT a.id FROM a LEFT JOIN b ON b.id = a.g WHERE b.id IS NULL",
    "SELECT a.id, c.n FROM a LEFT JOIN b ON b.id = a.g LEFT JOIN a c ON c.id = b.g",
    "SELECT p.k, count(a.id) FROM p LEFT JOIN a ON a.g = p.k GROUP BY p.k",
    "SELECT a.id, p.k FROM a LEFT JOIN p ON p.k = a.g WHERE a.id IN (SELECT k FROM p)",
    "WITH s AS (SELECT g, sum(n) AS total FROM b GROUP BY g) SELECT a.id, s.total FROM a LEFT JOIN s ON s.g = a.g",
    "SELECT a.id, k.* FROM a, (SELECT count(*), count(n), sum(n), avg(d), avg(f) FROM b WHERE g = 1) k",
    "SELECT k.c, a.id FROM (SELECT count(*) + 1 AS c FROM b WHERE n > 1) k LEFT JOIN a ON a.g = k.c",
    "SELECT sum(c + 1) FROM (SELECT count(*) AS c FROM a WHERE g = 1 UNION ALL SELECT count(*) FROM b)",
];

async fn session() -> SessionContext {
    let mut config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(4);
    // So that DataFusion soon stops grouping before it repartitions, as it does for many groups.
    let options = &mut config.options_mut().execution;
    options.skip_partial_aggregation_probe_rows_threshold = 4;
    options.skip_partial_aggregation_probe_ratio_threshold = 0.5;
    let context = SessionContext::new_with_config(config);
    context
        .sql("CREATE TABLE p(k int) AS VALUES (1), (2), (2), (9)")
        .await
        .unwrap();
    context
}

#[tokio::test(flavor = "multi_thread")]
async fn every_day_of_the_answer_is_that_days_answer() {
    for (seed, mut random) in rounds(2) {
        let over_time = session().await;
        let mut days = Vec::new();
        for _ in 0..=DAYS {
            days.push(session().await);
        }
        for (name, grain) in [
            ("a", Grain::Day),
            ("b", [Grain::Day, Grain::Timestamp][seed as usize % 2]),
        ] {
            let table = histories::random(&mut random, grain).await;
            table.register(&over_time, name).await.unwrap();
            for (number, context) in (0..).zip(&days) {
                // From the day before the first.
                let rows = table.as_of(day(number).pred_opt().unwrap()).await.unwrap();
                context
                    .register_table(name, rows.cache().await.unwrap().into_view())
                    .unwrap();
            }
        }
        for query in QUERIES {
            let history = zipper::sql_over_time(&over_time, query).await;
            let history =
                rows::sorted(history.unwrap_or_else(|error| panic!("{query}: {error}"))).await;
            let periods: Vec<_> = history
                .iter()
                .map(|row| row.split_last_chunk::<2>().unwrap())
                .collect();
            for (values, [start, end]) in &periods {
                let touches = periods
                    .iter()
                    .any(|(other, [next, _])| other == values && next == end);
                assert!(start < end && !touches, "seed {seed}: {query}: {history:?}");
            }
            for (number, context) in (0..).zip(&days) {
                let noon = format!("{}T12", day(number).pred_opt().unwrap());
                let valid = periods
                    .iter()
                    .filter(|(_, [start, end])| *start <= noon && noon < *end);
                assert_eq!(
                    valid.map(|(values, _)| values.to_vec()).collect::<Vec<_>>(),
                    rows::sorted(zipper::sql(context, query).await.unwrap()).await,
                    "seed {seed}, {noon}: {query}"
                );
            }
        }
    }
}

#[tokio::test]
async fn the_answer_can_be_grouped_further() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.csv",
        "id,n,at\n1,1,2024-01-01\n1,2,2024-01-02\n1,1,2024-01-03\n",
    );
    sandbox.ok("apply a a.csv --key id --time at");
    let context = session().await;
    let table = zipper::Table::open(sandbox.path("a")).await.unwrap();
    table.register(&context, "a").await.unwrap();
    let history = zipper::sql_over_time(&context, "SELECT n FROM a")
        .await
        .unwrap();
    let groups = history
        .aggregate(vec![ident("n"), ident("start_time")], vec![])
        .unwrap();
    let values = rows::sorted(groups.select_columns(&["n"]).unwrap()).await;
    assert_eq!(values, [["1"], ["1"], ["2"]]);
}

#[test]
fn what_it_cannot_do_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.ok("snapshot t data/shops --dated --key id");
    for (query, name) in [
        ("SELECT id FROM t LIMIT 1", "LIMIT"),
        ("SELECT id FROM t ORDER BY id", "ORDER BY"),
        ("SELECT max(id) FROM t", "max"),
        ("SELECT count(DISTINCT id) FROM t", "count(DISTINCT"),
        ("SELECT rank() OVER (ORDER BY id) FROM t", "window"),
        ("SELECT id FROM t GROUP BY ROLLUP (id)", "ROLLUP"),
        ("SELECT a.id FROM t a FULL JOIN t b USING (id)", "FULL JOIN"),
        ("SELECT id FROM t EXCEPT SELECT id + 1 FROM t", "EXCEPT"),
        (
            "SELECT id FROM t WHERE id IN (SELECT id + 1 FROM t)",
            "subquery",
        ),
        ("SELECT random() FROM t", "random"),
        ("SELECT id AS end_time FROM t", "end_time"),
        ("SELECT 1", "no zipper table"),
        (
            "CREATE VIEW v AS SELECT id FROM t; SELECT * FROM v",
            "one statement",
        ),
    ] {
        sandbox.fails(&format!("sql -t t --over-time '{query}'"), 2, &[name]);
    }
}

#[test]
fn nothing_is_said_of_expired_time_and_the_answer_imports() {
    let sandbox = Sandbox::new();
    sandbox.ok("snapshot t data/shops --dated --key id");
    sandbox.ok("expire t --before 2017-01-02 --yes");
    sandbox.ok(
        "sql -t t --over-time 'SELECT id % 2 AS odd, count(*) AS n FROM t GROUP BY 1' -o n.parquet",
    );
    sandbox.ok("import n n.parquet --key odd");
    assert_eq!(
        sandbox.history("n"),
        "odd,n,start_time,end_time\n0,2,2017-01-02,9999-12-31\n1,2,2017-01-02,9999-12-31\n"
    );
}
