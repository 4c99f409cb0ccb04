//! `show`.

use clap::Args;
use datafusion::logical_expr::ident;

use super::console::Console;
use super::flags::Target;
use crate::model::expression::Expression;
use crate::{Result, Time};

#[derive(Args)]
pub(super) struct Show {
    #[command(flatten)]
    target: Target,
    /// The time to show [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
    /// Only the rows that meet this condition
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
    /// Add each row's start and end
    #[arg(long)]
    versions: bool,
}

impl Show {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.target.open(console).await?;
        let at = self.at.unwrap_or_else(|| chrono::Utc::now().into());
        let mut frame = table.versions_at(at).await?;
        if let Some(filter) = &self.filter {
            let condition = Expression::new("--where", filter)?
                .plan(&frame.clone().into_parts().0, frame.schema())?;
            frame = frame.filter(condition)?;
        }
        let columns: Vec<_> = frame
            .schema()
            .fields()
            .iter()
            .map(|field| ident(field.name()))
            .collect();
        // A table that has no columns yet still has its start and end to show.
        let shown = if self.versions || columns.len() == 2 {
            columns.len()
        } else {
            columns.len() - 2
        };
        console
            .frame(super::history::by_key_and_time(
                &table,
                frame.select(columns[..shown].to_vec())?,
            )?)
            .await
    }
}
