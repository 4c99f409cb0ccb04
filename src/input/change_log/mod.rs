//! Change logs as their producers write them. Each producer's file turns a line into a [`Message`];
//! what they have in common is decided here.

mod canal;
mod debezium;
mod maxwell;
mod message;

use glob::Pattern;
use serde::{Deserialize, Serialize};

use self::message::{Action, Images, Message};
use super::json_value::{self as json, Cells, Object};
use super::options::{InputFormat, ReadOptions};
use super::raw::ExpectedColumns;
use crate::error::{Result, refusal, refuse};
use crate::model::{is_among, same_name};

#[derive(Clone, Debug)]
pub(super) struct Event {
    pub instant: i64,
    pub is_delete: bool,
    /// The place in the log, as bytes that sort.
    pub position: Vec<u8>,
}

/// What a decoder must know of the load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LogOptions {
    format: InputFormat,
    source_table: Option<String>,
    key: Vec<String>,
    whole_row: Option<Vec<String>>,
}

impl LogOptions {
    pub(super) fn new(
        format: InputFormat,
        options: &ReadOptions,
        expected: &ExpectedColumns,
    ) -> Self {
        Self {
            format,
            source_table: options.source_table.clone(),
            key: expected.key.clone(),
            whole_row: expected.whole_row.clone(),
        }
    }
}

pub(super) struct Decoder<'a> {
    format: InputFormat,
    key: &'a [String],
    wanted_table: Option<Pattern>,
    /// The columns that a row must have: the table's, and those of the rows before it.
    whole_row: Option<Vec<String>>,
    debezium: debezium::Schemas,
    pub table: Option<Vec<String>>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(options: &'a LogOptions) -> Result<Self> {
        let wanted_table = options
            .source_table
            .as_deref()
            .map(Pattern::new)
            .transpose()
            .map_err(|error| refusal!("[`source_table`]: {error}"))?;
        Ok(Self {
            format: options.format,
            key: &options.key,
            wanted_table,
            whole_row: options.whole_row.clone(),
            debezium: Default::default(),
            table: None,
        })
    }

    pub(super) fn rows<'l>(&mut self, line: &'l str) -> Result<Vec<(Cells<'l>, Option<Event>)>> {
        // A tombstone only tells Kafka that it may forget a key.
        let Some(object) = json::parse::<Option<Object<'l>>>(line)? else {
            return Ok(vec![]);
        };
        let Message { table, action } = match self.format {
            InputFormat::Canal => canal::message(&object)?,
            InputFormat::Maxwell => maxwell::message(&object)?,
            _ => debezium::message(object, &mut self.debezium)?,
        };
        if matches!(action, Action::Nothing) || !self.is_wanted(table)? {
            return Ok(vec![]);
        }
        let Action::Change {
            instant,
            position,
            rows,
        } = action
        else {
            refuse!(
                "the table is truncated here, which says nothing of single keys; apply the lines before and after it, and a snapshot between"
            );
        };
        let event = |is_delete| {
            Some(Event {
                instant,
                is_delete,
                position: position.clone(),
            })
        };
        // All deletes go first: one statement may give a row the key that another just gave up.
        let (mut deletes, mut others) = (Vec::new(), Vec::new());
        for Images { before, after } in rows {
            match (before, after) {
                (Some(before), None) => deletes.push((before, event(true))),
                (None, None) => {
                    refuse!("the event holds no row; the source must log full row images")
                }
                (before, Some(after)) => {
                    self.check_whole(before.as_ref(), &after)?;
                    deletes.extend(
                        self.former_row(before, &after)?
                            .map(|row| (row, event(true))),
                    );
                    others.push((after, event(false)));
                }
            }
        }
        deletes.append(&mut others);
        Ok(deletes)
    }

    fn is_wanted(&mut self, table: Option<Vec<String>>) -> Result<bool> {
        match (&self.wanted_table, &self.table, table) {
            (Some(pattern), _, table) => {
                let (path, dots) = (
                    table.unwrap_or_default(),
                    pattern.as_str().matches('.').count(),
                );
                return Ok((0..path.len())
                    .rev()
                    .take(dots + 1)
                    .any(|first| pattern.matches(&path[first..].join("."))));
            }
            (None, Some(first), Some(table)) => check_one_table(first, &table)?,
            (None, None, table) => self.table = table,
            _ => {}
        }
        Ok(true)
    }

    /// A column that is left out would be read as NULL, and overwrite its value.
    fn check_whole(&mut self, before: Option<&Cells<'_>>, after: &Cells<'_>) -> Result<()> {
        let names = || after.iter().map(|(name, _)| name.as_ref());
        let mut must_have = before
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_ref())
            .chain(self.whole_row.iter().flatten().map(String::as_str));
        if self
            .whole_row
            .as_ref()
            .is_some_and(|known| names().eq(known))
            && before.is_none_or(|before| before.len() <= after.len())
        {
            return Ok(());
        }
        if let Some(name) = must_have.find(|name| !is_among(name, names())) {
            return Err(refusal!( "the row image leaves out the column '{name}'; log full rows (binlog_row_image=FULL), or if the column was dropped, load the lines from here on by themselves with [`evolve`]").in_column(name));
        }
        if let Some(known) = &mut self.whole_row {
            *known = names().map(str::to_owned).collect();
        }
        Ok(())
    }

    /// The row as it was, if the update changed its key.
    fn former_row<'l>(
        &self,
        before: Option<Cells<'l>>,
        after: &Cells<'l>,
    ) -> Result<Option<Cells<'l>>> {
        let (mut former, mut is_rekeyed) = (after.clone(), false);
        for (name, old) in before.into_iter().flatten() {
            if let Some((_, cell)) = former.iter_mut().find(|(other, _)| same_name(other, &name)) {
                let is_key = is_among(&name, self.key);
                // PostgreSQL sends NULL for the old value of a column outside its replica identity.
                if is_key && old.text()?.is_none() {
                    continue;
                }
                is_rekeyed |= is_key && old.text()? != cell.text()?;
                *cell = old;
            }
        }
        Ok(is_rekeyed.then_some(former))
    }
}

/// Refuses two paths that differ, and spells as much of them as tells them apart.
pub(super) fn check_one_table(first: &[String], other: &[String]) -> Result<()> {
    let Some(alike) = first
        .iter()
        .rev()
        .zip(other.iter().rev())
        .position(|(a, b)| a != b)
    else {
        return Ok(());
    };
    let [first, other] = [first, other].map(|path| path[path.len() - alike - 1..].join("."));
    let shards = if alike > 0 {
        ", or name the bare table there to join them as shards"
    } else {
        ""
    };
    refuse!(
        "the change log holds the tables {first} and {other}; pick one with [`source_table`]{shards}"
    )
}
