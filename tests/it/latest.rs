//! Latest columns, under loads that come in any order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use zipper::{ApplyOptions, Limit, LoadOptions, Partial, TableOptions};

use crate::rounds;
use crate::support::rows::{self, day};

const KEYS: i64 = 6;
const DAYS: u64 = 10;

fn batch(columns: &[(&str, Vec<i64>)]) -> RecordBatch {
    let array = |values: &Vec<i64>| Arc::new(Int64Array::from(values.clone())) as ArrayRef;
    RecordBatch::try_from_iter(columns.iter().map(|(name, values)| (name, array(values)))).unwrap()
}

/// Each row has its own day in `seen`. The value `v` changes once for each key, so no version is split.
#[tokio::test(flavor = "multi_thread")]
async fn a_version_shows_its_newest_row_in_whatever_order_the_rows_came() {
    for (seed, mut random) in rounds(12) {
        let options = TableOptions {
            latest: vec!["seen".into()],
            ..TableOptions::keyed_by(["id"])
        };
        let file_rows = *[2, 1000].choose(&mut random).unwrap();
        let table = rows::in_memory(options).await;
        let mut table = table.with_resources(rows::files_of(file_rows));
        let mut days: Vec<_> = (0..DAYS).collect();
        days.shuffle(&mut random);
        let mut spans = BTreeMap::new();
        for number in days {
            let is_snapshot = random.random_bool(0.4);
            let keys = (0..KEYS).filter(|key| is_snapshot || *key == 0 || random.random_bool(0.6));
            let keys: Vec<_> = keys.collect();
            let value = |key: &i64| i64::from(number as i64 > *key);
            let input = batch(&[
                ("id", keys.clone()),
                ("v", keys.iter().map(value).collect()),
                ("seen", vec![number as i64; keys.len()]),
            ]);
            let mut options = LoadOptions::at(day(number));
            options.defer = random.random_bool(0.4);
            options.max_deletes = Some(Limit::Rows(0));
            if is_snapshot {
                table.snapshot(input, &options).await.unwrap();
            } else {
                let partial = random.random_bool(0.3).then_some(Partial::Absent);
                let options = ApplyOptions {
                    partial,
                    ..(&options).into()
                };
                table.apply(input, options).await.unwrap();
            }
            if random.random_bool(0.2) {
                table.compact(None).await.unwrap();
            }

            for key in &keys {
                let (first, last) = spans.entry((*key, value(key))).or_insert((number, number));
                (*first, *last) = (number.min(*first), number.max(*last));
            }
            let row = |((key, value), (first, last)): (&(i64, i64), &(u64, u64))| {
                vec![
                    key.to_string(),
                    value.to_string(),
                    last.to_string(),
                    day(*first).to_string(),
                ]
            };
            let mut history = rows::history(&table).await;
            history.iter_mut().for_each(|row| row.truncate(4));
            assert_eq!(
                history,
                Vec::from_iter(spans.iter().map(row)),
                "seed {seed}"
            );
        }
        assert_eq!(table.verify().await.unwrap().faults, [""; 0], "seed {seed}");
    }
}
