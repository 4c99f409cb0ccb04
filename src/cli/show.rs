//! `show`.

use clap::Args;

use super::asked::Asked;
use super::console::Console;
use super::flags::SelectionFlags;
use crate::{Result, ShowOptions, Time};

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
    selection: SelectionFlags,
}

impl Show {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.table.open(console).await?;
        let options = ShowOptions {
            at: self.at,
            versions: self.versions,
            unsorted: false,
            selection: self.selection.options(),
        };
        console.frame(table.show(&options).await?).await
    }
}
