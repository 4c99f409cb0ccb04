//! What a load is told, and what it tells.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result, refusal, refuse};
use crate::exec::explain::Explain;
use crate::input::recipe::Recipe;
use crate::model::expression::Expression;
use crate::model::fold::Counts;
use crate::model::keys::KeyText;
use crate::model::ledger::Kind;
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

/// How many rows a load may update before it is taken for an export whose formatting changed.
pub type MaxUpdates = MaxDeletes;

impl MaxDeletes {
    pub(crate) fn is_exceeded(self, rows: u64, of_rows: u64) -> bool {
        match self {
            Self::Rows(most) => rows > most,
            Self::Percent(most) => most < 100.0 && rows as f64 * 100.0 > most * of_rows as f64,
        }
    }
}

/// Which columns a partial row does not hold, and so leaves as they were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Partial {
    /// Those that the input lacks, that a JSON object or a row image leaves out, or that hold
    /// Debezium's unavailable-value placeholder.
    Absent,
    /// Those, and the ones that are NULL.
    Nulls,
}

impl FromStr for Partial {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "absent" => Ok(Self::Absent),
            "nulls" => Ok(Self::Nulls),
            _ => Err(refusal!("'{text}' is neither absent nor nulls")),
        }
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
    /// By default there is no limit.
    pub max_updates: Option<MaxUpdates>,
    /// Changes leave the columns that they do not hold as they were.
    pub partial: Option<Partial>,
    /// A snapshot deletes the keys that it lacks, and says nothing else.
    pub keys_only: bool,
    /// A snapshot speaks only of the rows that meet this condition on the table's columns.
    pub scope: Option<String>,
    /// Keep the options for reading files and mending rows as this command's defaults for the table.
    pub remember: bool,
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
    /// Commit without rewriting any data file. This library sees the load at once, and outside
    /// readers once it is published, by [`Table::publish`](crate::Table::publish) or any write that
    /// is not deferred.
    pub defer: bool,
    /// Describe the load's plan in [`LoadReport::plan`].
    pub explain: Option<Explain>,
    /// Whether the rows were read from the source just now. Such a load follows the others of its time,
    /// and neither repeats nor rivals them.
    pub(crate) is_live: bool,
}

impl LoadOptions {
    /// Default options for a load at this time.
    pub fn at(time: impl Into<Time>) -> Self {
        Self {
            at: Some(time.into()),
            ..Self::default()
        }
    }

    /// Adds a column and its expression to [`Self::set`].
    #[must_use]
    pub fn with_set(mut self, column: impl Into<String>, expression: impl Into<String>) -> Self {
        self.set.push((column.into(), expression.into()));
        self
    }

    /// Sets [`Self::filter`].
    #[must_use]
    pub fn with_filter(mut self, filter: impl Into<String>) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// Sets [`Self::deleted_when`].
    #[must_use]
    pub fn with_deleted_when(mut self, deleted_when: impl Into<String>) -> Self {
        self.deleted_when = Some(deleted_when.into());
        self
    }

    /// Sets [`Self::exclude`].
    #[must_use]
    pub fn with_exclude(mut self, exclude: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exclude = exclude.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`Self::max_deletes`].
    #[must_use]
    pub fn with_max_deletes(mut self, max_deletes: MaxDeletes) -> Self {
        self.max_deletes = Some(max_deletes);
        self
    }

    /// Sets [`Self::max_updates`].
    #[must_use]
    pub fn with_max_updates(mut self, max_updates: MaxUpdates) -> Self {
        self.max_updates = Some(max_updates);
        self
    }

    /// Sets [`Self::partial`].
    #[must_use]
    pub fn with_partial(mut self, partial: Partial) -> Self {
        self.partial = Some(partial);
        self
    }

    /// Sets [`Self::keys_only`].
    #[must_use]
    pub fn with_keys_only(mut self, keys_only: bool) -> Self {
        self.keys_only = keys_only;
        self
    }

    /// Sets [`Self::scope`].
    #[must_use]
    pub fn with_scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Sets [`Self::remember`].
    #[must_use]
    pub fn with_remember(mut self, remember: bool) -> Self {
        self.remember = remember;
        self
    }

    /// Sets [`Self::retain`].
    #[must_use]
    pub fn with_retain(mut self, retain: Duration) -> Self {
        self.retain = Some(retain);
        self
    }

    /// Sets [`Self::explain`].
    #[must_use]
    pub fn with_explain(mut self, explain: Explain) -> Self {
        self.explain = Some(explain);
        self
    }

    /// Sets [`Self::allow_future`].
    #[must_use]
    pub fn with_allow_future(mut self, allow_future: bool) -> Self {
        self.allow_future = allow_future;
        self
    }

    /// Sets [`Self::replace`].
    #[must_use]
    pub fn with_replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// Sets [`Self::replace_several`].
    #[must_use]
    pub fn with_replace_several(mut self, replace_several: bool) -> Self {
        self.replace_several = replace_several;
        self
    }

    /// Sets [`Self::evolve`].
    #[must_use]
    pub fn with_evolve(mut self, evolve: bool) -> Self {
        self.evolve = evolve;
        self
    }

    /// Sets [`Self::repair`].
    #[must_use]
    pub fn with_repair(mut self, repair: bool) -> Self {
        self.repair = repair;
        self
    }

    /// Sets [`Self::dry_run`].
    #[must_use]
    pub fn with_dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Sets [`Self::defer`].
    #[must_use]
    pub fn with_defer(mut self, defer: bool) -> Self {
        self.defer = defer;
        self
    }

    /// Refuses the options that are for another kind of load.
    pub(crate) fn check_for(&self, kind: Kind) -> Result<()> {
        let misplaced = [
            ("partial", self.partial.is_some() && kind != Kind::Apply),
            ("keys_only", self.keys_only && kind != Kind::Snapshot),
            ("scope", self.scope.is_some() && kind != Kind::Snapshot),
            (
                "max_updates",
                self.max_updates.is_some() && kind == Kind::Import,
            ),
            ("remember", self.remember && kind == Kind::Import),
        ];
        if let Some((option, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            refuse!("[`{option}`] is not for `{kind}`");
        }
        if self.keys_only && self.evolve {
            refuse!("[`keys_only`] says nothing of columns, so leave out [`evolve`]");
        }
        Ok(())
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
            is_partial: self.partial.is_some(),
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
    /// The plan, a line for each operator, if [`LoadOptions::explain`] asked for it.
    pub plan: Option<String>,
    pub(crate) missing: MissingKeys,
}

/// The keys that a live snapshot of keys has, and the table lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MissingKeys {
    pub count: u64,
    /// Fewer than `count` if there are very many.
    pub keys: Vec<KeyText>,
}

impl LoadReport {
    pub(crate) fn skipped(repeats: u64) -> Self {
        Self {
            load: repeats,
            skipped: true,
            ..Self::default()
        }
    }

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

/// What `undo`, `rollback`, `erase`, `expire`, `alter`, `publish` or `compact` did, or would do.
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

impl Revision {
    /// One that changed no version.
    pub(crate) fn noting(note: impl Into<String>) -> Self {
        Self {
            notes: vec![note.into()],
            ..Self::default()
        }
    }
}
