//! The nightly job on a live database.

use std::time::Instant;

use super::Table;
use crate::error::Result;
use crate::input::Input;
use crate::load::options::LoadReport;
use crate::load::remember;
use crate::store::commit::command::Command;
use crate::store::commit::draft::Draft;
use crate::sync;
use crate::sync::options::SyncOptions;

impl Table {
    /// Brings the table level with `source`, a table or a query in a live database, in one commit.
    ///
    /// The first run is a snapshot, and so is every run if the table has no time column. The others read
    /// the rows that have changed, and find deletes from the keys alone. The report sums the run's loads,
    /// and has the number of the last; undoing any of them withdraws them all.
    ///
    /// ```no_run
    /// use zipper::{Input, ReadOptions, SyncOptions, Table, TableOptions};
    ///
    /// # async fn job() -> zipper::Result<()> {
    /// let what = ReadOptions::default().with_source_table("members");
    /// let source = Input::files(["postgres://etl@db/shop"], what);
    /// let options = TableOptions::default().with_time("update_time");
    /// let mut members = Table::open_or_create_for("members", options, &source).await?;
    /// members.sync(source, &SyncOptions::default()).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn sync(&mut self, mut source: Input, options: &SyncOptions) -> Result<LoadReport> {
        let began = Instant::now();
        let (mut options, repeated) = (options.clone(), self.options.clone());
        let manner = options.load.manner();
        let work = move |draft: &mut Draft| {
            let state = &mut draft.state;
            let remembers =
                remember::complete(state, Command::Sync, &mut source, &mut options.load)?;
            Ok(sync::run(draft, &source, &options, &repeated)?.or_commit(remembers))
        };
        let mut written = self.write(Command::Sync, manner, work).await?;
        let mut report = std::mem::take(&mut written.result);
        written.tell(&mut report, manner, began);
        Ok(report)
    }
}
