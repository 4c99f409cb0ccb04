//! `verify`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use clap::Args;

use super::asked::Asked;
use super::console::Console;
use super::flags::{ReadFlags, RowFlags};
use super::grid::printable;
use crate::{Input, LoadOptions, Result, Time};

#[derive(Args)]
pub(super) struct Verify {
    #[command(flatten)]
    table: Asked,
    /// Compare the table with a full copy of the source, instead of checking its files
    #[arg(long, value_name = "INPUT", num_args = 1..)]
    against: Vec<PathBuf>,
    /// The time of that copy [default: now]
    #[arg(long, value_name = "TIME", requires = "against")]
    at: Option<Time>,
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    read: ReadFlags,
}

impl Verify {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        if self.against.is_empty()
            && let Some(lake) = self.table.lake(console).await?
        {
            return super::lake::print(&lake.verify().await?, &[], console);
        }
        let table = self.table.open(console).await?;
        let found = if self.against.is_empty() {
            table.verify().await?
        } else {
            table
                .verify_against(
                    Input::files(&self.against, self.read.options()),
                    &LoadOptions {
                        at: self.at,
                        ..self.rows.options()
                    },
                )
                .await?
        };
        let printed = match (console.is_table(), found.faults.is_empty()) {
            (true, true) => console.text("ok\n"),
            (true, false) => console.text(
                &found
                    .faults
                    .iter()
                    .map(|fault| printable(fault) + "\n")
                    .collect::<String>(),
            ),
            (false, _) => console.batch(&RecordBatch::try_from_iter([(
                "fault",
                Arc::new(StringArray::from(found.faults.clone())) as ArrayRef,
            )])?),
        };
        console.is_whole = printed.is_ok();
        console.notes(&found.notes);
        // A closed pipe must not turn a failed check into success.
        table.check_passed(&found).and(printed)
    }
}
