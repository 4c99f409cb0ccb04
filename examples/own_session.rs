//! Puts a zipper table into a DataFusion session of your own, beside a plain file.
//!
//! `cargo run --example own_session`

use zipper::datafusion::prelude::{CsvReadOptions, SessionContext};
use zipper::{Input, LoadOptions, ReadOptions, Table, TableOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut shops = Table::open_or_create(folder.path(), TableOptions::keyed_by(["id"])).await?;
    for (date, copy) in Input::files(["data/shops"], ReadOptions::default())
        .by_date()
        .await?
    {
        shops.snapshot(copy, &LoadOptions::at(date)).await?;
    }

    let context = SessionContext::new();
    context
        .register_csv("orders", "data/orders.csv", CsvReadOptions::new())
        .await?;
    shops.register(&context, "shops").await?;
    context
        .sql("SELECT * FROM as_of(shops, '2017-01-02') ORDER BY id")
        .await?
        .show()
        .await?;

    // DataFusion's own parser rejects FOR SYSTEM_TIME, so this goes through `zipper::sql`.
    let join = "SELECT o.no, s.shop_name FROM orders o JOIN shops FOR SYSTEM_TIME AS OF o.placed s ON s.id = o.shop";
    zipper::sql(&context, join).await?.show().await?;
    Ok(())
}
