//! Change logs as their producers write them. Each producer's file turns a line into a [`Message`];
//! what they have in common is decided here.

mod canal;
mod ddl;
mod debezium;
mod maxwell;
mod message;
mod swaps;

use glob::Pattern;
use serde::{Deserialize, Serialize};

use self::ddl::Removal;
use self::message::{Action, Change, Images, Message};
use self::swaps::{Image, Transaction};
use super::files::InputFile;
use super::json_value::{self as json, Cells, Object};
use super::options::{InputFormat, ReadOptions};
use super::raw::ExpectedColumns;
use crate::error::{Result, refusal, refuse};
use crate::model::sequence::{self, Origin};
use crate::model::types::Type;
use crate::model::{is_among, same_name};

#[derive(Clone, Debug)]
pub(super) struct Event {
    pub instant: i64,
    pub is_delete: bool,
    /// The place in the log, as bytes that sort, and then the [`Origin`].
    pub position: Vec<u8>,
}

/// What a decoder must know of the load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LogOptions {
    format: InputFormat,
    source_table: Option<String>,
    key: Vec<String>,
    whole_row: Option<Vec<String>>,
    /// Whether a row image may leave columns out.
    is_partial: bool,
    /// The columns that the table has as text.
    texts: Vec<String>,
    /// Whether the file has a transaction that can only be understood whole.
    pub swaps_keys: bool,
}

impl LogOptions {
    pub(super) fn new(
        format: InputFormat,
        options: &ReadOptions,
        expected: &ExpectedColumns,
    ) -> Self {
        let texts = expected
            .stored
            .iter()
            .filter(|column| column.kind == Type::String);
        Self {
            format,
            source_table: options.source_table.clone(),
            key: expected
                .key
                .iter()
                .flat_map(|key| expected.names_of(key))
                .cloned()
                .collect(),
            is_partial: expected.is_partial,
            whole_row: expected.whole_row.clone(),
            texts: texts.map(|column| column.name.clone()).collect(),
            swaps_keys: false,
        }
    }
}

pub(super) struct Decoder {
    options: LogOptions,
    wanted_table: Option<Pattern>,
    /// The columns that a row must have: the table's, and those of the rows before it.
    whole_row: Option<Vec<String>>,
    debezium: debezium::Schemas,
    canal: canal::Types,
    /// `None` if it is known that no rows swap keys.
    transaction: Option<Transaction>,
    /// With their lines. Whether they matter is clear once the whole log has been seen.
    removals: Vec<(u64, Removal)>,
    /// The tables whose changes were taken.
    tables: Vec<Vec<String>>,
}

impl Decoder {
    pub(super) fn new(options: LogOptions) -> Result<Self> {
        let pattern = options
            .source_table
            .as_deref()
            .map(Pattern::new)
            .transpose();
        Ok(Self {
            wanted_table: pattern.map_err(|error| refusal!("[`source_table`]: {error}"))?,
            whole_row: options.whole_row.clone(),
            debezium: debezium::Schemas::default(),
            canal: canal::Types::default(),
            transaction: options.swaps_keys.then(Transaction::default),
            removals: Vec::new(),
            tables: Vec::new(),
            options,
        })
    }

    /// A decoder for the first pass, which reads the whole file in order.
    pub(super) fn surveying(options: LogOptions) -> Result<Self> {
        Ok(Self {
            transaction: Some(Transaction::default()),
            ..Self::new(options)?
        })
    }

    /// Ends the first pass. Returns the options for later ones, and the one table that the log speaks of.
    pub(super) fn finish(mut self, file: &InputFile) -> Result<(LogOptions, Option<Vec<String>>)> {
        let matters = |removal: &Removal| match (&self.wanted_table, &removal.table) {
            (Some(pattern), Some(table)) => {
                let path: Vec<_> = removal.database.iter().chain([table]).cloned().collect();
                matches(pattern, &path) || self.tables.iter().any(|path| removal.hits(path))
            }
            _ => self.tables.is_empty() || self.tables.iter().any(|path| removal.hits(path)),
        };
        if let Some((line, removal)) = self.removals.iter().find(|(_, removal)| matters(removal)) {
            let error = refusal!(
                "the table {} here, which says nothing of single keys; apply the lines before and after it, \
                 and a snapshot between",
                removal.what
            );
            return Err(file.place(*line, error));
        }
        let table = self.tables.pop().filter(|_| self.wanted_table.is_none());
        Ok((self.options, table))
    }

    pub(super) fn rows<'l>(
        &mut self,
        json: &'l str,
        line: u64,
    ) -> Result<Vec<(Cells<'l>, Option<Event>)>> {
        // A tombstone only tells Kafka that it may forget a key.
        let Some(object) = json::parse::<Option<Object<'l>>>(json)? else {
            return Ok(vec![]);
        };
        let Message { table, action } = match self.options.format {
            InputFormat::Canal => canal::message(&object, &mut self.canal, &self.options.texts)?,
            InputFormat::Maxwell => maxwell::message(&object)?,
            _ => debezium::message(object, &mut self.debezium, self.options.is_partial)?,
        };
        match action {
            Action::Change(change) if self.is_wanted(table)? => return self.changed_rows(change),
            Action::Remove(removals) => self
                .removals
                .extend(removals.into_iter().map(|removal| (line, removal))),
            Action::Change(_) | Action::Nothing => {}
        }
        Ok(vec![])
    }

    fn changed_rows<'l>(&mut self, change: Change<'l>) -> Result<Vec<(Cells<'l>, Option<Event>)>> {
        let Change {
            instant,
            mut position,
            origin,
            transaction,
            rows,
        } = change;
        if let Some(origin) = origin {
            sequence::push_origin(&mut position, origin);
        }
        let event = |is_delete| {
            Some(Event {
                instant,
                is_delete,
                position: position.clone(),
            })
        };
        if let Some(current) = &mut self.transaction {
            current.enter(transaction.as_deref(), instant);
        }
        // All deletes go first: one statement may give a row the key that another just gave up.
        let mut deletes = Vec::new();
        let mut others = Vec::new();
        for Images { before, after } in rows {
            let Some(mut after) = after else {
                let before = before.ok_or_else(|| {
                    refusal!("the event holds no row; the source must log full row images")
                })?;
                if self.frees_key(&before, false)? {
                    deletes.push((before, event(true)));
                }
                continue;
            };
            if self.options.is_partial {
                self.add_key(before.as_ref(), &mut after);
            } else {
                self.check_whole(before.as_ref(), &after)?;
            }
            let former = self.former_row(before.as_ref(), &after)?;
            let is_move = former.is_some();
            if is_move && self.options.is_partial {
                self.check_moved_whole(&after)?;
            }
            if let (Some(former), Some(before)) = (former, &before) {
                // The others give only the columns that changed.
                let whole = if self.options.format == InputFormat::Debezium {
                    before
                } else {
                    &former
                };
                if self.frees_key(whole, true)? {
                    deletes.push((former, event(true)));
                }
            }
            others.push((after, before.is_none(), is_move));
        }
        for (after, is_insert, is_move) in others {
            if let Some(transaction) = self
                .transaction
                .as_mut()
                .filter(|_| origin == Some(Origin::Change))
            {
                let image = Image::new(&after, &self.options.key)?;
                if is_insert || is_move {
                    transaction.arrive(image, is_move);
                } else {
                    transaction.update(image);
                }
            }
            deletes.push((after, event(false)));
        }
        Ok(deletes)
    }

    /// Whether no other row holds the key that `before` gives up.
    fn frees_key(&mut self, before: &Cells<'_>, is_move: bool) -> Result<bool> {
        let Some(transaction) = &mut self.transaction else {
            return Ok(true);
        };
        let is_free = transaction.leave(Image::new(before, &self.options.key)?, is_move);
        self.options.swaps_keys |= !is_free;
        Ok(is_free)
    }

    fn is_wanted(&mut self, table: Option<Vec<String>>) -> Result<bool> {
        let Some(table) = table else {
            return Ok(self.wanted_table.is_none());
        };
        if self.tables.contains(&table) {
            return Ok(true);
        }
        match (&self.wanted_table, self.tables.first()) {
            (Some(pattern), _) if !matches(pattern, &table) => return Ok(false),
            (None, Some(first)) => check_one_table(first, &table)?,
            _ => {}
        }
        self.tables.push(table);
        Ok(true)
    }

    /// MySQL's minimal image of an update has a key that stays only in the row before.
    fn add_key<'l>(&self, before: Option<&Cells<'l>>, after: &mut Cells<'l>) {
        for (name, cell) in before.into_iter().flatten() {
            let is_there = is_among(name, after.iter().map(|(name, _)| name));
            if is_among(name, &self.options.key) && !is_there {
                after.push((name.clone(), cell.clone()));
            }
        }
    }

    /// What a row leaves out stays with its old key, and the new one would have NULL there.
    fn check_moved_whole(&self, after: &Cells<'_>) -> Result<()> {
        let mut whole = self.options.whole_row.iter().flatten();
        let Some(name) = whole.find(|name| !is_among(name, after.iter().map(|(name, _)| name)))
        else {
            return Ok(());
        };
        let error = refusal!(
            "the row takes another key and leaves out the column '{name}', whose value would be lost; \
             log full rows, or apply the whole row in place of this line"
        );
        Err(error.in_column(name))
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
            let error = refusal!(
                "the row image leaves out the column '{name}'; pass [`partial`] if it stays as it was, or if the \
                 column was dropped, load the lines from here on by themselves with [`evolve`]"
            );
            return Err(error.in_column(name));
        }
        if let Some(known) = &mut self.whole_row {
            *known = names().map(str::to_owned).collect();
        }
        Ok(())
    }

    /// The row as it was, if the update changed its key.
    fn former_row<'l>(
        &self,
        before: Option<&Cells<'l>>,
        after: &Cells<'l>,
    ) -> Result<Option<Cells<'l>>> {
        let (mut former, mut is_rekeyed) = (after.clone(), false);
        for (name, old) in before.into_iter().flatten() {
            if let Some((_, cell)) = former.iter_mut().find(|(other, _)| same_name(other, name)) {
                let is_key = is_among(name, &self.options.key);
                // PostgreSQL sends NULL for the old value of a column outside its replica identity.
                if is_key && old.text()?.is_none() {
                    continue;
                }
                is_rekeyed |= is_key && old.text()? != cell.text()?;
                *cell = old.clone();
            }
        }
        Ok(is_rekeyed.then_some(former))
    }
}

/// Whether the end of a table's path matches, with as many parts as the pattern has at most.
fn matches(pattern: &Pattern, path: &[String]) -> bool {
    let parts = pattern.as_str().matches('.').count() + 1;
    (0..path.len())
        .rev()
        .take(parts)
        .any(|first| pattern.matches(&path[first..].join(".")))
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
