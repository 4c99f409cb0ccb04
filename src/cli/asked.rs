//! The table that a reading command asks, and `--as-loaded`.

use clap::Args;

use super::console::Console;
use super::flags::Target;
use crate::{AsLoaded, Result, Table};

#[derive(Args)]
pub(super) struct AsLoadedFlag {
    /// Answer as if no later load had been made: what was known after that load, or at that time
    #[arg(long, value_name = "LOAD|TIME")]
    pub as_loaded: Option<AsLoaded>,
}

impl AsLoadedFlag {
    /// The table as it was asked for, and the notes on it.
    pub(super) async fn apply(&self, table: Table) -> Result<(Table, Vec<String>)> {
        match self.as_loaded {
            Some(when) => table.as_loaded(when).await,
            None => Ok((table, Vec::new())),
        }
    }
}

#[derive(Args)]
pub(super) struct Asked {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    when: AsLoadedFlag,
}

impl Asked {
    pub(super) async fn open(&self, console: &Console) -> Result<Table> {
        let (table, notes) = self.when.apply(self.target.open(console).await?).await?;
        console.notes(notes);
        Ok(table)
    }
}
