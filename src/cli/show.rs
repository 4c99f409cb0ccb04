//! `show`.

use clap::Args;
use datafusion::logical_expr::ident;

use super::asked::Asked;
use super::console::Console;
use super::narrow::{self, Narrow};
use crate::{Result, Time};

#[derive(Args)]
pub(super) struct Show {
    #[command(flatten)]
    table: Asked,
    /// The time to show [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
    /// Add each row's start and end
    #[arg(long)]
    versions: bool,
    #[command(flatten)]
    narrow: Narrow,
}

impl Show {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.table.open(console).await?;
        let at = self.at.unwrap_or_else(|| chrono::Utc::now().into());
        let mut rows = table.versions_at(at).await?;
        if !console.host.as_ref().is_some_and(|host| host.in_any_order) {
            rows = narrow::by_key_and_time(&table, rows)?;
        }
        let mut rows = self.narrow.apply(rows)?;
        let source = table.layout()?.source;
        // A table that has no columns yet still has its start and end to show.
        if !self.versions && !self.narrow.selects() && !source.fields().is_empty() {
            rows = rows.select(source.fields().iter().map(|field| ident(field.name())))?;
        }
        console.frame(rows).await
    }
}
