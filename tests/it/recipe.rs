//! The classic recipe, as a plain DataFrame, keeps the same history: left join, close, union.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, binary_expr, when};
use datafusion::prelude::{DataFrame, Expr, JoinType, SessionContext, col, lit};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use zipper::{LoadOptions, TableOptions};

use crate::support::rows::{self, day};

fn date(date: NaiveDate) -> Expr {
    lit(ScalarValue::Date32(Some(date.to_epoch_days())))
}

fn open() -> Expr {
    date(NaiveDate::from_ymd_opt(9999, 12, 31).unwrap())
}

fn opened(rows: DataFrame, today: NaiveDate) -> datafusion::error::Result<DataFrame> {
    let span = [date(today).alias("start_time"), open().alias("end_time")];
    rows.select([col("id"), col("v")].into_iter().chain(span))
}

async fn by_hand(
    history: DataFrame,
    increment: DataFrame,
    today: NaiveDate,
) -> datafusion::error::Result<DataFrame> {
    let current = history.clone().filter(col("end_time").eq(open()))?;
    let current = current.select([col("id").alias("old_id"), col("v").alias("old_v")])?;
    let differs = binary_expr(col("v"), Operator::IsDistinctFrom, col("old_v"));
    let fresh = increment
        .join(current, JoinType::Left, &["id"], &["old_id"], None)?
        .filter(col("old_id").is_null().or(differs))?;

    let ending = fresh.clone().select([col("id").alias("ending")])?;
    let ends = col("ending").is_not_null().and(col("end_time").eq(open()));
    let end = when(ends, date(today)).otherwise(col("end_time"))?;
    let closed = history
        .join(ending, JoinType::Left, &["id"], &["ending"], None)?
        .select([
            col("id"),
            col("v"),
            col("start_time"),
            end.alias("end_time"),
        ])?;
    closed.union(opened(fresh, today)?)?.cache().await
}

fn increment(random: &mut StdRng) -> RecordBatch {
    let ids = rand::seq::index::sample(random, 300, 80).into_iter();
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.map(|id| id as i64)));
    let value = |_| Some(random.random_range(0..4)).filter(|value| *value > 0);
    let values: ArrayRef = Arc::new(Int64Array::from_iter((0..ids.len()).map(value)));
    RecordBatch::try_from_iter([("id", ids), ("v", values)]).unwrap()
}

#[tokio::test]
async fn the_classic_recipe_gives_the_same_history() {
    let (session, mut random) = (SessionContext::new(), StdRng::seed_from_u64(2));
    let table = rows::in_memory(TableOptions::keyed_by(["id"])).await;
    let mut table = table.with_resources(rows::files_of(50));
    let mut history = None;
    for today in (0..10).map(day) {
        let rows = increment(&mut random);
        let frame = session.read_batch(rows.clone()).unwrap();
        table.apply(rows, &LoadOptions::at(today)).await.unwrap();
        let next = match history {
            Some(history) => by_hand(history, frame, today).await.unwrap(),
            None => opened(frame, today).unwrap(),
        };
        assert_eq!(
            rows::history(&table).await,
            rows::sorted(next.clone()).await
        );
        history = Some(next);
    }
    assert!(rows::history(&table).await.len() > 500);
}
