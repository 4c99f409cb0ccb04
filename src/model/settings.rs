//! What is fixed when a table is created.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};

use super::clock::{Clock, Grain, OpenEnd, Zone};
use super::compat::Compat;
use super::types::{Column, Type};
use super::{column_list, is_among, same_name};
use crate::error::{Result, refusal, refuse};

pub(crate) const MAX_COLUMNS: usize = 10_000;

/// How a table keeps history. Fixed at creation; whatever is left unset takes its default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TableOptions {
    /// The columns that identify a row. By default, the primary key of the database's table that is loaded first.
    pub key: Vec<String>,
    /// The column that says when a change happened.
    pub time: Option<String>,
    /// The column that orders changes made at the same time.
    pub sequence: Option<String>,
    /// Columns that are stored, but whose change opens no version.
    pub ignore: Vec<String>,
    /// Columns whose change opens no version, and which a version shows from its newest row.
    pub latest: Vec<String>,
    /// The columns, as in `CREATE TABLE`: `id bigint, name string`. By default the first load gives them.
    pub columns: Option<String>,
    /// How finely time is kept; [`Grain::Day`] by default.
    pub grain: Option<Grain>,
    /// The zone in which days turn, and of times written without an offset; UTC by default.
    pub timezone: Option<String>,
    /// The name of the start column; `start_time` by default.
    pub start_column: Option<String>,
    /// The name of the end column; `end_time` by default.
    pub end_column: Option<String>,
    /// What an open version's end holds.
    #[serde(deserialize_with = "super::from_text::some")]
    pub open_end: Option<OpenEnd>,
    /// Whether the stored end is the last valid day, not the first invalid one; `false` by default.
    pub end_inclusive: Option<bool>,
    /// Which readers the data files must suit; [`Compat::None`] by default.
    pub compat: Option<Compat>,
}

impl TableOptions {
    /// Default options for a table with this key.
    pub fn keyed_by(key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            key: key.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub key: Vec<String>,
    pub time: Option<String>,
    pub sequence: Option<String>,
    pub ignore: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latest: Vec<String>,
    pub start_column: String,
    pub end_column: String,
    pub clock: Clock,
    #[serde(default, skip_serializing_if = "Compat::is_none")]
    pub compat: Compat,
    /// Seeds the row hash. Below 2^53, so that any JSON reader keeps it exact.
    pub seed: u64,
    /// Empty until `--columns` or the first load gives them.
    pub columns: Vec<Column>,
    /// Each name that `alter` took from a column, with the one that it has now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<(String, String)>,
    /// The columns that `alter` dropped, in that order, with the place that each had then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<(String, usize)>,
}

impl Settings {
    pub(crate) fn new(options: &TableOptions, seed: u64) -> Result<Self> {
        let settings = Self {
            key: options.key.clone(),
            time: options.time.clone(),
            sequence: options.sequence.clone(),
            ignore: options.ignore.clone(),
            latest: options.latest.clone(),
            former_names: Vec::new(),
            dropped: Vec::new(),
            start_column: options
                .start_column
                .clone()
                .unwrap_or_else(|| "start_time".into()),
            end_column: options
                .end_column
                .clone()
                .unwrap_or_else(|| "end_time".into()),
            clock: Clock {
                grain: options.grain.unwrap_or_default(),
                zone: Zone::try_from(options.timezone.clone().unwrap_or_else(|| "UTC".into()))?,
                open_end: options.open_end.unwrap_or_default(),
                end_inclusive: options.end_inclusive.unwrap_or(false),
            },
            compat: options.compat.unwrap_or_default(),
            seed: seed >> 11,
            columns: options
                .columns
                .as_deref()
                .map(column_list::parse)
                .transpose()?
                .unwrap_or_default(),
        };
        settings.check()?;
        Ok(settings)
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns
            .iter()
            .find(|column| same_name(&column.name, name))
    }

    pub(crate) fn is_key(&self, name: &str) -> bool {
        is_among(name, &self.key)
    }

    pub(crate) fn is_compared(&self, name: &str) -> bool {
        let unversioned = self.ignore.iter().chain(&self.latest);
        !is_among(
            name,
            self.key.iter().chain(&self.sequence).chain(unversioned),
        )
    }

    pub(crate) fn column_names(&self) -> String {
        self.columns
            .iter()
            .map(|column| column.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub(crate) fn check(&self) -> Result<()> {
        if same_name(&self.start_column, &self.end_column) {
            refuse!(
                "[`start_column`] and [`end_column`] are both '{}'",
                self.end_column
            );
        }
        if [&self.start_column, &self.end_column]
            .into_iter()
            .chain(&self.key)
            .any(|name| name.trim().is_empty())
        {
            refuse!("[`key`], [`start_column`] and [`end_column`] cannot name an empty column");
        }
        check_distinct(self.key.iter().map(String::as_str))
            .map_err(|error| error.within("[`key`]"))?;
        if let Some(name) = self.ignore.iter().find(|name| self.is_key(name)) {
            refuse!("the key column '{name}' cannot be in [`ignore`]");
        }
        let is_taken = |name: &&String| self.is_key(name) || is_among(name, &self.ignore);
        if let Some(name) = self.latest.iter().find(is_taken) {
            refuse!(
                "the column '{name}' cannot be in [`latest`] as well as in [`key`] or [`ignore`]"
            );
        }
        check_distinct(self.columns.iter().map(|column| column.name.as_str()))?;
        self.columns
            .iter()
            .try_for_each(|column| self.check_name(&column.name))?;
        for name in [&self.start_column, &self.end_column] {
            check_not_reserved(name)?;
        }
        if self.columns.is_empty() {
            return Ok(());
        }
        for name in &self.key {
            match self.column(name) {
                None => refuse!(
                    "the [`key`] column '{name}' is not among the columns: {}",
                    self.column_names()
                ),
                Some(column) if column.kind.is_nested() => {
                    refuse!(
                        "the [`key`] column '{name}' is a {}, not a scalar",
                        column.kind
                    )
                }
                Some(_) => {}
            }
        }
        if let Some(name) = self.latest.iter().find(|name| self.column(name).is_none()) {
            refuse!(
                "the [`latest`] column '{name}' is not among the columns: {}",
                self.column_names()
            );
        }
        // The time column need not be stored, and ignoring it does no harm.
        if let Some(name) = self
            .ignore
            .iter()
            .find(|name| self.column(name).is_none() && !is_among(name, &self.time))
        {
            refuse!(
                "the [`ignore`] column '{name}' is not among the columns: {}",
                self.column_names()
            );
        }
        Ok(())
    }

    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        for (own, option) in [
            (&self.start_column, "[`start_column`]"),
            (&self.end_column, "[`end_column`]"),
        ] {
            if same_name(name, own) {
                refuse!(
                    "the source column '{name}' is named like the table's own; create the table with another {option}, \
                     leave it out with [`exclude`], or use `zipper import` if the input is a history"
                );
            }
        }
        check_not_reserved(name)
    }

    /// Refuses options that differ from the table's. A load that `evolves` may name columns that are
    /// still to come as ignored or latest, and the settings that it returns have them.
    pub(crate) fn repeated(&self, options: &TableOptions, evolves: bool) -> Result<Self> {
        let options = &self.updated(options);
        let name = |option: &str, given: &Option<String>, own: Option<&String>| match given {
            Some(given) if !is_among(given, own) => {
                differs(option, given, own.map_or("not set", String::as_str))
            }
            _ => Ok(()),
        };
        let is_same_key = options.key.len() == self.key.len()
            && self.key.iter().all(|name| is_among(name, &options.key));
        if !options.key.is_empty() && !is_same_key {
            differs("[`key`]", &options.key.join(","), &self.key.join(","))?;
        }
        name("[`time`]", &options.time, self.time.as_ref())?;
        name("[`sequence`]", &options.sequence, self.sequence.as_ref())?;
        name(
            "[`start_column`]",
            &options.start_column,
            Some(&self.start_column),
        )?;
        name(
            "[`end_column`]",
            &options.end_column,
            Some(&self.end_column),
        )?;
        name(
            "[`timezone`]",
            &options.timezone,
            Some(&self.clock.zone.name().to_owned()),
        )?;
        same_choice("[`grain`]", options.grain, self.clock.grain)?;
        same_choice("[`open_end`]", options.open_end, self.clock.open_end)?;
        same_choice(
            "[`end_inclusive`]",
            options.end_inclusive,
            self.clock.end_inclusive,
        )?;
        if let Some(given) = options.compat.filter(|given| *given != self.compat) {
            refuse!(
                "[`compat`] is {given} here, but the table's is {}; leave it out, or change the table with `zipper alter`",
                self.compat
            );
        }

        let mut settings = self.clone();
        for (option, given, own) in [
            ("[`ignore`]", &options.ignore, &mut settings.ignore),
            ("[`latest`]", &options.latest, &mut settings.latest),
        ] {
            // A line written before a column came, or before an `alter`, cannot name it.
            let is_original = |column: &Column| column.since.is_none() && !column.is_altered;
            let is_forgotten =
                |name: &String| !is_among(name, given) && self.column(name).is_none_or(is_original);
            let added = given.iter().filter(|name| !is_among(name, &*own));
            let added: Vec<_> = added.cloned().collect();
            let adds_stored = added.iter().any(|name| self.column(name).is_some());
            if !given.is_empty() && (own.iter().any(is_forgotten) || adds_stored) {
                let advice = "leave it out, or use `zipper alter`";
                let [given, own] = [given, &*own].map(|names| names.join(","));
                let own = if own.is_empty() { "not set" } else { &own };
                refuse!("{option} is {given} here, but the table's is {own}; {advice}");
            }
            if let (Some(name), false) = (added.first(), evolves) {
                refuse!(
                    "{option} has '{name}' here, but the table's has not; it is fixed at creation, except for a column that [`evolve`] adds"
                );
            }
            own.extend(added);
        }
        Ok(settings)
    }

    /// Refuses a `--columns` list that neither is the table's nor was before the table evolved.
    pub(crate) fn check_repeated_columns(&self, list: &str, may_lack: bool) -> Result<()> {
        let given = self.given_columns(list)?;
        for column in &given {
            let fits = |own: &Column| {
                [Some(&own.kind), own.former.as_ref()]
                    .into_iter()
                    .flatten()
                    .any(|k| k.widen(&column.kind).as_ref() == Some(k))
            };
            match self.column(&column.name) {
                // Release 0.1 read a bare `numeric` as Hive does.
                Some(own)
                    if own.kind == Type::Decimal(10, 0) && column.kind == Type::ANY_NUMERIC => {}
                Some(own) if own.kind == column.kind || (own.since.is_some() && fits(own)) => {}
                Some(own) => refuse!(
                    "[`columns`] makes '{}' {}, but the table has it as {}; [`evolve`] widens a type, and `zipper alter` converts it",
                    own.name,
                    column.kind,
                    own.kind
                ),
                None => refuse!(
                    "[`columns`] has '{}', which the table lacks; if it is a new name, use `zipper alter` with [`rename`], and if a new column, [`evolve`]",
                    column.name
                ),
            }
        }
        let is_original = |own: &&Column| own.since.is_none_or(|since| since == i64::MIN);
        match self
            .columns
            .iter()
            .filter(is_original)
            .find(|own| !may_lack && !is_among(&own.name, given.iter().map(|c| &c.name)))
        {
            Some(own) => {
                refuse!(
                    "[`columns`] lacks the table's column '{}'; pass [`partial`] or [`keys_only`] to keep its values, or [`evolve`] to make it NULL in these rows",
                    own.name
                )
            }
            None => Ok(()),
        }
    }
}

fn check_not_reserved(name: &str) -> Result<()> {
    if name.to_lowercase().starts_with("zipper_") {
        refuse!(
            "the column name '{name}' is reserved, as is every zipper_ name; rename it with [`set`] or drop it with [`exclude`]"
        );
    }
    Ok(())
}

pub(crate) fn check_distinct<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for name in names {
        match seen.insert(name.to_lowercase(), name) {
            Some(first) if first == name => {
                return Err(
                    refusal!("the column '{name}' appears twice; rename one").in_column(name)
                );
            }
            Some(first) => {
                return Err(refusal!(
                    "the columns '{first}' and '{name}' differ only in case; rename one"
                )
                .in_column(name));
            }
            None if seen.len() > MAX_COLUMNS => {
                refuse!("there are more than {MAX_COLUMNS} columns, which is the limit")
            }
            None => {}
        }
    }
    Ok(())
}

fn same_choice<T: PartialEq + Debug>(option: &str, given: Option<T>, own: T) -> Result<()> {
    let show = |value: &T| {
        format!("{value:?}")
            .to_lowercase()
            .trim_start_matches("date(")
            .trim_end_matches(')')
            .to_owned()
    };
    given
        .filter(|given| *given != own)
        .map_or(Ok(()), |given| differs(option, &show(&given), &show(&own)))
}

fn differs(option: &str, given: &str, own: &str) -> Result<()> {
    let own = if own.is_empty() { "not set" } else { own };
    let advice = match option {
        "[`time`]" => "leave it out, or change it with `zipper alter`",
        _ => "it is fixed at creation, so leave it out or start a new table",
    };
    refuse!("{option} is {given} here, but the table's is {own}; {advice}")
}
