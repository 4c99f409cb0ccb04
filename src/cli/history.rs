//! `history`. On a terminal, one key's is drawn as a timeline.

use clap::Args;

use super::asked::Asked;
use super::console::{Console, TERMINAL_ROWS};
use super::flags;
use super::narrow::{self, Narrow};
use super::{screen, timeline};
use crate::sql::session;
use crate::{Result, Time};

#[derive(Args)]
pub(super) struct History {
    #[command(flatten)]
    table: Asked,
    /// One key, a value for each of its columns [default: every key]
    #[arg(value_name = "KEY_VALUE", allow_negative_numbers = true)]
    key: Vec<String>,
    /// Only the versions valid at this time or later
    #[arg(long, value_name = "TIME")]
    from: Option<Time>,
    /// Only the versions valid at this time or earlier
    #[arg(long, value_name = "TIME")]
    to: Option<Time>,
    #[command(flatten)]
    narrow: Narrow,
}

impl History {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.table.open(console).await?;
        if self.key.is_empty() {
            let versions =
                narrow::by_key_and_time(&table, table.versions(self.from, self.to).await?)?;
            return console.frame(self.narrow.apply(versions)?).await;
        }
        let layout = table.layout()?;
        let key = flags::key(&table, &self.key)?;
        let versions = table.history_of(key, self.from, self.to).await?;
        if self.narrow.is_given() {
            let session = session::new(&console.resources, layout.clock().zone.name())?;
            let versions = narrow::by_key_and_time(&table, session.read_batch(versions)?)?;
            return console.frame(self.narrow.apply(versions)?).await;
        }
        if !console.is_for_eyes() || versions.num_rows() == 0 {
            return console.batch(&versions);
        }
        let shown = versions.slice(0, versions.num_rows().min(TERMINAL_ROWS));
        let width = screen::width();
        console.screen(timeline::draw(&layout, &shown, width)?.grid(width))?;
        if versions.num_rows() > TERMINAL_ROWS {
            console.note_cut();
        }
        Ok(())
    }
}
