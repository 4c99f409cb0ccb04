//! A lake: a folder of tables, with no file of its own. Its commands do each table in turn, and one that
//! fails keeps no other from its work.

mod filling;
mod folders;
mod follower;
mod following;
mod listing;
mod member_table;
mod report;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use tokio::runtime::Handle;

pub use self::filling::Tables;
pub use self::report::LakeReport;
use crate::error::{Result, refusal, refuse};
use crate::exec::resources::Resources;
use crate::load::options::Revision;
use crate::model::expression::Expression;
use crate::storage::Storage;
use crate::storage::location::Location;
use crate::table::{Mode, Table, blocking};

/// A folder of tables, such as those of one database.
#[derive(Clone)]
pub struct Lake {
    location: Location,
    resources: Resources,
}

impl Lake {
    /// Names a lake, which need not have any table yet.
    pub fn at(location: impl Into<Location>) -> Self {
        Self {
            location: location.into(),
            resources: Resources::default(),
        }
    }

    /// The lake at a place that is no table itself, and has tables directly in it.
    pub async fn open_if_there(location: impl Into<Location>) -> Result<Option<Self>> {
        let lake = Self::at(location);
        let is_lake = lake
            .folders()
            .await?
            .is_some_and(|folders| !folders.is_empty());
        Ok(is_lake.then_some(lake))
    }

    /// Sets what the work on each table may use.
    #[must_use]
    pub fn with_resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// The name and the place of each table, by name. A folder that is itself a table is a lake of one.
    pub async fn tables(&self) -> Result<Vec<(String, Location)>> {
        let Some(folders) = self.folders().await? else {
            let path = self.absolute()?;
            let folder = path
                .trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or_default();
            return Ok(vec![(folders::name_of(folder), self.location.clone())]);
        };
        let named = |folder: &String| (folders::name_of(folder), self.place(folder));
        let mut tables: Vec<_> = folders.iter().map(named).collect();
        tables.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(tables)
    }

    /// Each table's [status](Table::status) as a row. A table that is older than `fresh` fails.
    pub async fn status(&self, fresh: Option<Duration>) -> Result<LakeReport> {
        let mut report = LakeReport::default();
        for (name, table) in self.open_all(&mut report).await? {
            let status = table.status().await;
            report.add(
                &name,
                status.and_then(|status| Ok((status.row()?, Vec::new()))),
            );
            report.fail(&name, fresh.and_then(|most| table.check_fresh(most).err()));
        }
        Ok(report)
    }

    /// [Checks](Table::verify) each table, and gives its number of faults and the first of them.
    pub async fn verify(&self) -> Result<LakeReport> {
        let mut report = LakeReport::default();
        for (name, table) in self.open_all(&mut report).await? {
            let found = table.verify().await;
            let failure = found
                .as_ref()
                .ok()
                .and_then(|found| table.check_passed(found).err());
            let row = found.and_then(|found| {
                let first = Arc::new(StringArray::from(vec![found.faults.first().cloned()]));
                let row = [
                    ("faults", count(found.faults.len() as u64)),
                    ("fault", first as _),
                ];
                Ok((RecordBatch::try_from_iter(row)?, found.notes))
            });
            report.add(&name, row);
            report.fail(&name, failure);
        }
        Ok(report)
    }

    /// [Publishes](Table::publish) each table, and gives the number of its loads that were waiting.
    pub async fn publish(&self, retain: Option<Duration>) -> Result<LakeReport> {
        let mut report = LakeReport::default();
        for (name, mut table) in self.open_all(&mut report).await? {
            let waiting = table.state().waiting.map_or(0, |waiting| waiting.loads);
            let row = RecordBatch::try_from_iter([("published_loads", count(waiting))])?;
            report.add(
                &name,
                table.publish(retain).await.map(|_| (row, Vec::new())),
            );
        }
        Ok(report)
    }

    /// As [`Table::erase_where`], on each table that has the columns of `condition`.
    pub async fn erase_where(&self, condition: &str, mode: Mode) -> Result<LakeReport> {
        let names = Expression::new("[`filter`]", condition)?.columns()?;
        let mut report = LakeReport::default();
        let mut tables = self.open_all(&mut report).await?;
        tables.retain(|(_, table)| names.iter().all(|name| table.has_column(name)));
        if tables.is_empty() {
            report.check()?;
            refuse!(
                "no table in {} has every column of \"{condition}\"; text goes in single quotes",
                self.location
            );
        }
        for (name, mut table) in tables {
            let row = |Revision { removed, notes, .. }| {
                Ok((
                    RecordBatch::try_from_iter([("versions_removed", count(removed))])?,
                    notes,
                ))
            };
            report.add(
                &name,
                table.erase_where(condition, mode).await.and_then(row),
            );
        }
        Ok(report)
    }

    /// Those that cannot be opened are entered in `report`.
    async fn open_all(&self, report: &mut LakeReport) -> Result<Vec<(String, Table)>> {
        let (mut tables, all) = (Vec::new(), self.tables().await?);
        if all.is_empty() {
            return Err(refusal!("there are no tables in {}", self.location));
        }
        for (name, location) in all {
            match Table::open_if_there(location).await {
                Ok(table) => tables
                    .extend(table.map(|own| (name, own.with_resources(self.resources.clone())))),
                Err(error) => report.fail(&name, Some(error)),
            }
        }
        Ok(tables)
    }

    /// `None` if it is a table itself.
    async fn folders(&self) -> Result<Option<Vec<String>>> {
        let storage = Storage::new(&self.location, Handle::current())?;
        blocking(move || listing::tables(&storage)).await
    }

    fn absolute(&self) -> Result<String> {
        Storage::new(&self.location, Handle::current())?.absolute("")
    }

    fn place(&self, folder: &str) -> Location {
        let lake = self.location.to_string();
        self.location
            .with_text(&format!("{}/{folder}", lake.trim_end_matches('/')))
    }
}

fn count(count: u64) -> ArrayRef {
    Arc::new(UInt64Array::from(vec![count]))
}
