//! JSON Lines and change logs, as columns of text. Numbers keep their digits, and lists and objects
//! stay JSON until their column's type is known.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, StringBuilder};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::change_log::{self, Event};
use super::delimited::BATCH_BYTES;
use super::guess::Guess;
use super::reader::{Body, Emit, Events, ExpectedColumns, Piece, Places, Raw, RawColumn, Reader};
use super::text::Text;
use super::{InputFormat, MAX_ROW_BYTES, ReadOptions};
use crate::error::{Result, refusal, refuse};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;
use crate::model::settings::{MAX_COLUMNS, check_distinct};
use crate::model::types::Type;

/// An object's members in order, with their values unparsed.
#[derive(Clone, Debug, Default)]
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    /// A member that is there and not null.
    pub(super) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0
            .iter()
            .find(|(key, value)| key == name && value.get() != "null")
            .map(|(_, value)| *value)
    }

    pub(super) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.get(name)?).ok()?
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .map(|entry| entry.map(|(Name(name), value)| (name, value)))
                    .collect::<Result<_, _>>()
                    .map(Object)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = error.to_string();
        refusal!(
            "{} at column {}; each line must be one JSON object",
            message.split(" at line ").next().unwrap_or(&message),
            error.column()
        )
    })
}

/// A string's content, any other value's JSON, and `None` for null.
pub(super) fn text(value: &RawValue) -> Result<Option<Cow<'_, str>>> {
    let json = value.get();
    Ok(
        match json
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(content) if !content.contains('\\') => Some(content.into()),
            Some(_) => Some(parse::<String>(json)?.into()),
            None => (json != "null").then_some(json.into()),
        },
    )
}

#[derive(Clone, Debug)]
pub(super) enum Cell<'a> {
    Json(&'a RawValue),
    /// A value whose producer says what type it has.
    Typed(Option<Cow<'a, str>>, Type),
}

impl Cell<'_> {
    pub(super) fn text(&self) -> Result<Option<Cow<'_, str>>> {
        match self {
            Self::Json(value) => text(value),
            Self::Typed(text, _) => Ok(text.as_deref().map(Cow::from)),
        }
    }
}

pub(super) type Cells<'a> = Vec<(Cow<'a, str>, Cell<'a>)>;

pub(super) fn cells(object: Object<'_>) -> Cells<'_> {
    object
        .0
        .into_iter()
        .map(|(name, value)| (name, Cell::Json(value)))
        .collect()
}

pub(super) struct Lines<'a> {
    pub context: &'a Context,
    pub text: &'a Text,
    pub format: InputFormat,
    pub options: &'a ReadOptions,
    pub expected: &'a ExpectedColumns,
}

/// Finds a column by name; at once if it is where it was in the row before.
#[derive(Default)]
struct Names {
    names: Vec<String>,
    by_lowercase: HashMap<String, usize>,
}

impl Names {
    fn place(&mut self, name: &str, expected: usize) -> Result<usize> {
        if self.names.get(expected).is_some_and(|known| known == name) {
            return Ok(expected);
        }
        let place = *self
            .by_lowercase
            .entry(name.trim().to_lowercase())
            .or_insert(self.names.len());
        if place == self.names.len() {
            self.names.push(name.trim().into());
        }
        if place >= MAX_COLUMNS {
            refuse!("there are more than {MAX_COLUMNS} columns, which is the limit");
        }
        Ok(place)
    }
}

/// JSON has no header, so its columns and their types come from a first pass over all of it.
pub(super) fn open(
    context: &Context,
    text: Text,
    format: InputFormat,
    options: &ReadOptions,
    expected: &ExpectedColumns,
) -> Result<Reader> {
    let (mut names, mut guesses, mut last_rows, mut row) =
        (Names::default(), Vec::<Guess>::new(), Vec::new(), 0_u64);
    let lines = Lines {
        context,
        text: &text,
        format,
        options,
        expected,
    };
    let table = lines.each_row(
        &Piece {
            span: 0..u64::MAX,
            first: 1,
        },
        |line, cells, _| {
            row += 1;
            let mut observe =
                |(expected, (name, cell)): (usize, &(Cow<'_, str>, Cell<'_>))| -> Result<()> {
                    let column = names.place(name, expected)?;
                    guesses.resize_with(names.names.len(), Guess::default);
                    last_rows.resize(names.names.len(), 0);
                    if std::mem::replace(&mut last_rows[column], row) == row {
                        check_distinct(cells.iter().map(|(name, _)| name.trim()))?;
                    }
                    match cell {
                        Cell::Json(value) => guesses[column]
                            .observe_json(value, options, 0)
                            .map_err(|error| error.within(format!("column '{name}'")))?,
                        Cell::Typed(_, kind) => guesses[column].observe_type(kind),
                    }
                    Ok(())
                };
            cells
                .iter()
                .enumerate()
                .try_for_each(&mut observe)
                .map_err(|error| error.within(lines.place(line)))?;
            Ok(ControlFlow::Continue(()))
        },
    )?;
    let columns = names
        .names
        .into_iter()
        .zip(guesses)
        .map(|(name, guess)| RawColumn {
            name,
            guess: Some(guess),
            is_spelled: true,
        });
    Ok(Reader {
        name: text.file.name.clone(),
        columns: columns.collect(),
        body: Body::Json(text, format),
        table,
    })
}

impl Lines<'_> {
    fn place(&self, line: u64) -> String {
        format!("{} line {line}", self.text.file.name)
    }

    /// Visits every row with its line. Returns the source table that a change log speaks of.
    fn each_row(
        &self,
        piece: &Piece,
        mut visit: impl FnMut(u64, &Cells<'_>, Option<&Event>) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Vec<String>>> {
        let (mut text, mut bytes) = (self.text.open(self.context, &piece.span)?, Vec::new());
        let mut log = change_log::Decoder::new(self.format, self.options, self.expected)?;
        for line in piece.first.. {
            bytes.clear();
            match text
                .by_ref()
                .take(MAX_ROW_BYTES as u64 + 1)
                .read_until(b'\n', &mut bytes)
                .map_err(|error| self.text.file.unreadable(error))?
            {
                0 => break,
                length if length > MAX_ROW_BYTES => {
                    refuse!(
                        "{} is longer than the limit of {} MiB",
                        self.place(line),
                        MAX_ROW_BYTES >> 20
                    )
                }
                _ => {}
            }
            let json = str::from_utf8(&bytes).map_err(|_| {
                refusal!(
                    "{} is not UTF-8 text; name its encoding with [`encoding`]",
                    self.place(line)
                )
            })?;
            let rows = match json.trim() {
                "" => continue,
                json if self.format.is_change_log() => log.rows(json),
                json => parse(json).map(|object| vec![(cells(object), None)]),
            };
            for (cells, event) in rows.map_err(|error| error.within(self.place(line)))? {
                if visit(line, &cells, event.as_ref())?.is_break() {
                    return Ok(None);
                }
            }
        }
        Ok(log.table)
    }

    pub(super) fn read(&self, columns: &[RawColumn], piece: &Piece, emit: Emit<'_>) -> Result<()> {
        let mut names = Names::default();
        columns
            .iter()
            .try_for_each(|column| names.place(&column.name, usize::MAX).map(drop))?;
        let mut batch = Batch::new(columns.len());
        self.each_row(piece, |line, cells, event| {
            for (expected, (name, cell)) in cells.iter().enumerate() {
                let Some(column) = batch.columns.get_mut(names.place(name, expected)?) else {
                    refuse!("{} changed while it was being read", self.text.file.name);
                };
                let text = cell
                    .text()
                    .map_err(|error| error.within(self.place(line)))?;
                batch.bytes += text.as_deref().map_or(0, str::len);
                column.append_option(text);
            }
            batch.end_row(line, event);
            if batch.lines.len() < BLOCK_ROWS && batch.bytes < BATCH_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            emit(std::mem::replace(&mut batch, Batch::new(columns.len())).finish())
        })?;
        if batch.lines.is_empty() {
            Ok(())
        } else {
            emit(batch.finish()).map(drop)
        }
    }
}

#[derive(Default)]
struct Batch {
    columns: Vec<StringBuilder>,
    lines: Vec<u64>,
    bytes: usize,
    instants: Vec<i64>,
    deleted: BooleanBuilder,
    positions: BinaryBuilder,
}

impl Batch {
    fn new(width: usize) -> Self {
        Self {
            columns: (0..width)
                .map(|_| StringBuilder::with_capacity(0, 0))
                .collect(),
            ..Self::default()
        }
    }

    fn end_row(&mut self, line: u64, event: Option<&Event>) {
        self.lines.push(line);
        self.bytes += 4 * self.columns.len();
        self.columns
            .iter_mut()
            .filter(|column| column.len() < self.lines.len())
            .for_each(StringBuilder::append_null);
        if let Some(event) = event {
            self.instants.push(event.instant);
            self.deleted.append_value(event.is_delete);
            self.positions.append_value(&event.position);
        }
    }

    fn finish(mut self) -> Raw {
        let events = Events {
            deleted: self.deleted.finish(),
            positions: self.positions.finish(),
            instants: self.instants,
        };
        Raw {
            columns: self
                .columns
                .iter_mut()
                .map(|column| Arc::new(column.finish()) as ArrayRef)
                .collect(),
            places: Places::Lines(self.lines),
            events: Some(events).filter(|events| !events.instants.is_empty()),
        }
    }
}
