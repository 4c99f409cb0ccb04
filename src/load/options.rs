//! What a load is told, and what it tells.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result, refusal};
use crate::input::recipe::Recipe;
use crate::model::expression::Expression;
use crate::model::fold::Counts;
use crate::model::time::Time;

/// How many rows a snapshot or an increment may delete before it is taken for a broken export.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaxDeletes {
    /// A number of rows.
    Rows(u64),
    /// A percentage of the rows that were valid at the snapshot's time.
    Percent(f64),
}

impl FromStr for MaxDeletes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let limit = match text.trim().strip_suffix('%') {
            Some(share) => share
                .trim()
                .parse()
                .ok()
                .filter(|share| (0.0..=100.0).contains(share))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| {
            refusal!("'{text}' is neither a number of rows nor a percentage such as 20%")
        })
    }
}

/// Options that hold for one load. Conditions and expressions are DataFusion SQL over the input's columns.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The time of a snapshot, or of changes that have none of their own. By default, now.
    pub at: Option<Time>,
    /// Columns to mend or add, each with its expression, in order.
    pub set: Vec<(String, String)>,
    /// Only rows that meet this condition are loaded.
    pub filter: Option<String>,
    /// Rows that meet this condition are deletes.
    pub deleted_when: Option<String>,
    /// Columns that expressions may read, but that are not stored.
    pub exclude: Vec<String>,
    /// By default a snapshot is refused if it is empty, or lacks both over 10% and over 100 of the rows.
    pub max_deletes: Option<MaxDeletes>,
    /// Accept times that are more than a day ahead.
    pub allow_future: bool,
    /// Withdraw the other loads of the same kind and `at`.
    pub replace: bool,
    /// Let `replace` withdraw more than one load.
    pub replace_several: bool,
    /// Accept columns that came or went, and widen types.
    pub evolve: bool,
    /// In an import, end each overlapping version at the next start and drop exact copies.
    pub repair: bool,
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
    /// Keep the files that this load replaces for so long, for readers that are still at them.
    pub retain: Option<Duration>,
}

impl LoadOptions {
    /// Default options for a load at this time.
    pub fn at(time: impl Into<Time>) -> Self {
        Self {
            at: Some(time.into()),
            ..Self::default()
        }
    }

    pub(crate) fn recipe(&self) -> Result<Recipe> {
        let condition = |option, text: &Option<String>| {
            text.as_deref()
                .map(|text| Expression::new(option, text))
                .transpose()
        };
        Ok(Recipe {
            sets: self
                .set
                .iter()
                .map(|(name, text)| Ok((name.clone(), Expression::new("[`set`]", text)?)))
                .collect::<Result<_>>()?,
            filter: condition("[`filter`]", &self.filter)?,
            deleted_when: condition("[`deleted_when`]", &self.deleted_when)?,
            excluded: self.exclude.clone(),
            ..Recipe::default()
        })
    }
}

/// What a load did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The load's number; for a skipped one, that of the load that it repeats.
    pub load: u64,
    /// Whether it repeats a load that is still in force, and was skipped.
    pub skipped: bool,
    /// Rows whose key did not exist at their time.
    pub inserted: u64,
    /// Rows whose values differed from those at their time.
    pub updated: u64,
    /// Keys that were ended.
    pub deleted: u64,
    /// Rows that changed nothing, or that a later change of the same day overrode.
    pub unchanged: u64,
    /// Rows that changed history before their key's latest version.
    pub late: u64,
    /// The loads that it replaced.
    pub replaced: Vec<u64>,
    /// Things worth telling whoever ran it.
    pub notes: Vec<String>,
}

impl LoadReport {
    pub(crate) fn new(load: u64, counts: Counts) -> Self {
        let Counts {
            inserted,
            updated,
            deleted,
            unchanged,
            late,
        } = counts;
        Self {
            load,
            inserted,
            updated,
            deleted,
            unchanged,
            late,
            ..Self::default()
        }
    }
}

/// What `undo`, `rollback`, `erase`, `expire` or `compact` did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revision {
    /// The loads that were withdrawn or cut short.
    pub loads: Vec<u64>,
    /// Versions that came back.
    pub added: u64,
    /// Versions that went.
    pub removed: u64,
    /// Versions whose end moved.
    pub changed: u64,
    /// Things worth telling whoever ran it.
    pub notes: Vec<String>,
}
