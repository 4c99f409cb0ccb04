//! Loads the results of DataFusion queries, and gets the history back as a `DataFrame`.
//!
//! `cargo run --example load_dataframe`

use zipper::datafusion::prelude::{CsvReadOptions, SessionContext, col, lit};
use zipper::{LoadOptions, Table, TableOptions, Time};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, context) = (tempfile::tempdir()?, SessionContext::new());
    let mut options = TableOptions::keyed_by(["sid"]);
    options.time = Some("update_time".into());
    let mut members = Table::open_or_create(folder.path(), options).await?;

    let full = context
        .read_csv("data/members/full.csv", CsvReadOptions::new())
        .await?;
    members
        .snapshot(full, &LoadOptions::at("2024-04-06".parse::<Time>()?))
        .await?;

    let increment = context
        .read_csv("data/members/increment.csv", CsvReadOptions::new())
        .await?;
    let of_the_day = increment.filter(col("update_time").eq(lit("2024-04-07")))?;
    let report = members.apply(of_the_day, &LoadOptions::default()).await?;
    println!("{} inserted, {} updated", report.inserted, report.updated);

    members
        .versions(None, None)
        .await?
        .sort_by(vec![col("sid"), col("start_time")])?
        .show()
        .await?;
    Ok(())
}
