//! A table as it was known before its later loads.
//!
//! They are withdrawn as a deferred `undo` would do it, but in a dry run's storage, whose new files
//! are temporary. So every question works as it does while loads wait, and the table is untouched.

use std::sync::Arc;

use super::{Head, PastTable, Table, blocking};
use crate::error::{Result, refuse};
use crate::model::as_loaded::{AsLoaded, Moment};
use crate::revise::withdraw;
use crate::store::workspace::{Placement, Workspace};

impl Table {
    /// The table as if no later load had been made, which can be asked but not changed.
    ///
    /// With it come notes on what was in force then, and has been withdrawn or erased since.
    pub async fn as_loaded(&self, when: AsLoaded) -> Result<(Self, Vec<String>)> {
        if self.resources.remote.is_some() {
            refuse!("[`as_loaded`] keeps its work on this machine, so leave out [`cluster`]");
        }
        let present = match &self.head {
            Head::Past(past) => past.present.clone(),
            _ => self.clone(),
        };
        let moment = when.place(&present.state().ledger, &present.state().settings.clock)?;
        let table = blocking(move || present.at_moment(moment)).await?;
        let notes = moment.notes(&table.state().ledger);
        Ok((table, notes))
    }

    /// It starts again from a newer commit if it went wrong and a writer may be why.
    pub(super) fn at_moment(mut self, moment: Moment) -> Result<Self> {
        loop {
            let mut workspace = Workspace::reading(&self.storage.for_dry_run(), &self.resources);
            workspace.placement = Placement::Deferred;
            match withdraw::without_later_loads(&workspace, self.state(), moment.loads) {
                Err(error) => self = self.newer()?.ok_or(error)?,
                Ok(state) => {
                    let present = self.clone();
                    return Ok(Self {
                        storage: workspace.storage,
                        head: Head::Past(Arc::new(PastTable {
                            present,
                            moment,
                            state,
                        })),
                        ..self
                    });
                }
            }
        }
    }

    pub(super) fn check_present(&self, work: &str) -> Result<()> {
        if matches!(self.head, Head::Past(_)) {
            refuse!("{work} is for the table as it is now, so leave out [`as_loaded`]");
        }
        Ok(())
    }
}
