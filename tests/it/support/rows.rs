//! Tables and results in a form that tests can write and compare.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use chrono::{Days, NaiveDate};
use datafusion::dataframe::DataFrame;
use object_store::memory::InMemory;
use zipper::{Location, Resources, Table, TableOptions};

pub(crate) const NULL: &str = "<null>";

pub(crate) fn day(number: u64) -> NaiveDate {
    NaiveDate::from_ymd_opt(2024, 1, 1).unwrap() + Days::new(number)
}

pub(crate) fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        let cell = |values: &arrow::array::ArrayRef| {
            if values.is_null(row) {
                NULL.into()
            } else {
                array_value_to_string(values, row).unwrap()
            }
        };
        batch.columns().iter().map(cell).collect()
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|index| row(batch, index)))
        .collect()
}

pub(crate) async fn sorted(frame: DataFrame) -> Vec<Vec<String>> {
    let mut rows = cells(&frame.collect().await.unwrap());
    rows.sort();
    rows
}

pub(crate) async fn history(table: &Table) -> Vec<Vec<String>> {
    sorted(table.versions(None, None).await.unwrap()).await
}

/// One thread, so that storage operations come in one order.
pub(crate) fn files_of(rows: usize) -> Resources {
    let mut resources = Resources::default();
    (resources.file_rows, resources.threads) = (Some(rows), Some(1));
    resources
}

pub(crate) async fn in_memory(options: TableOptions) -> Table {
    Table::open_or_create(
        Location::in_store(Arc::new(InMemory::new()), "memory://tests/t"),
        options,
    )
    .await
    .unwrap()
}
