//! `history`. On a terminal, one key's is drawn as a timeline.

use clap::Args;

use super::asked::Asked;
use super::console::{Console, TERMINAL_ROWS};
use super::flags::SelectionFlags;
use super::{screen, timeline};
use crate::{Result, Selection, Time};

#[derive(Args)]
pub(super) struct HistoryFlags {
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
    selection: SelectionFlags,
}

impl HistoryFlags {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.table.open(console).await?;
        let (layout, selection) = (table.layout()?, self.selection.options());
        let key = (!self.key.is_empty()).then(|| table.key_from(&self.key));
        let versions = match key.transpose()? {
            Some(key) if selection == Selection::default() => {
                table.history_of(key, self.from, self.to).await?
            }
            key => {
                let versions = table.history(key, self.from, self.to).await?;
                return console.frame(selection.apply(versions)?).await;
            }
        };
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
