//! CSV, TSV, and the text that Hive, MySQL and PostgreSQL write, as columns of text.

mod dialect;
mod header;
mod marks;
mod records;

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BinaryBuilder, StringArray};
use serde::{Deserialize, Serialize};

use self::dialect::Dialect;
use self::header::{Header, NOT_UTF8};
use self::marks::Marks;
use self::records::Records;
use super::guess::Guess;
use super::notes::{Notepad, Topic};
use super::options::{InputFormat, ReadOptions};
use super::raw::{BATCH_BYTES, Emit, ExpectedColumns, Piece, Places, Raw, RawColumn};
use super::text::Text;
use crate::error::{Result, counted, refusal};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;
use crate::model::types::{Subtype, Type};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Delimited {
    pub text: Text,
    dialect: Dialect,
    header: Header,
    /// One for each name.
    contents: Vec<Content>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Content {
    Text,
    /// MySQL writes a binary column's bytes as they are.
    Bytes,
    /// `mysqldump` writes a `TIMESTAMP` in UTC, and does not say so.
    UtcTime,
}

impl Delimited {
    /// Opens text that starts with `head`.
    pub(super) fn open(
        text: Text,
        head: &[u8],
        options: &ReadOptions,
        expected: &ExpectedColumns,
        notepad: &Notepad,
    ) -> Result<(Self, Vec<RawColumn>)> {
        let mut dialect = Dialect::new(&text.file.name, head, options, notepad);
        let header = header::read(&text.file, head, &mut dialect, options, expected)?;
        let is_in_utc = dialect.format == InputFormat::Mysql && expected.is_zoned;
        let column = |name: &String| match expected.stored(name) {
            Some(stored) if stored.kind == Type::Binary && options.is_mysql() => (
                RawColumn::typed(name.clone(), Guess::typed(Type::Binary)),
                Content::Bytes,
            ),
            Some(stored) if stored.subtype == Some(Subtype::Timestamp) && is_in_utc => {
                let note = format!(
                    "'{name}' is read as UTC, in which mysqldump writes a TIMESTAMP; a DATETIME must be declared as one"
                );
                notepad.note(Topic::Utc, note);
                (RawColumn::spelled(name.clone()), Content::UtcTime)
            }
            _ => (RawColumn::spelled(name.clone()), Content::Text),
        };
        let (columns, contents) = header.names.iter().map(column).unzip();
        Ok((
            Self {
                text,
                dialect,
                header,
                contents,
            },
            columns,
        ))
    }

    pub(super) fn pieces(&self, context: &Context) -> Result<Vec<Piece>> {
        self.text
            .pieces(context, self.header.body_starts, self.dialect.line_ends())
    }

    fn width(&self) -> usize {
        self.header.names.len() + self.header.unnamed.len()
    }

    pub(super) fn read(
        &self,
        context: &Context,
        piece: &Piece,
        notepad: &Notepad,
        emit: Emit<'_>,
    ) -> Result<()> {
        let file = &self.text.file;
        let text = self.text.open(context, &piece.span)?;
        let mut records = Records::new(
            text,
            self.dialect.delimiter(),
            self.dialect.escaping,
            piece.first,
        );
        let mut marks = Marks::new(&file.name, &self.dialect, notepad, self.width());
        let named: Vec<_> = (0..self.width())
            .filter(|index| !self.header.unnamed.contains(index))
            .collect();
        let null = self.dialect.null.as_deref().map(str::as_bytes);
        let quotes_keep_text = self.dialect.format == InputFormat::PostgresCsv;
        // Each batch is sized by the one before.
        let mut sizes = vec![(0, 0); named.len()];
        loop {
            let mut builders: Vec<_> = sizes
                .iter()
                .map(|&(rows, bytes)| BinaryBuilder::with_capacity(rows, bytes + bytes / 16))
                .collect();
            let mut lines = Vec::new();
            let mut bytes = 0;
            while lines.len() < BLOCK_ROWS
                && bytes < BATCH_BYTES
                && records.advance().map_err(|error| file.unreadable(error))?
            {
                if self.is_filler(&records) {
                    continue;
                }
                self.check(&records)?;
                if records.has_quotes() && self.dialect.delimiter() == b'\t' {
                    marks.see_quoted(&records);
                }
                for (builder, &index) in builders.iter_mut().zip(&named) {
                    let field = records.field(index);
                    bytes += field.len() + 4;
                    if Some(field) == null && !(quotes_keep_text && records.is_quoted(index)) {
                        marks.see_null(index, records.is_quoted(index));
                        builder.append_null();
                    } else if records.is_escaped_null(index) {
                        builder.append_null();
                    } else {
                        builder.append_value(field);
                    }
                }
                lines.push(records.line);
            }
            let Some(&last_line) = lines.last() else {
                return Ok(());
            };
            sizes = builders
                .iter()
                .map(|builder| (lines.len(), builder.values_slice().len()))
                .collect();
            let finish = |(column, builder): (usize, &mut BinaryBuilder)| {
                self.column(column, builder.finish(), &lines)
            };
            let columns: Vec<_> = builders
                .iter_mut()
                .enumerate()
                .map(finish)
                .collect::<Result<_>>()?;
            let texts: Vec<_> = columns
                .iter()
                .filter_map(|column| column.as_string_opt())
                .collect();
            marks.see_batch(&texts, last_line);
            if emit(Raw {
                columns,
                places: Places::Lines(lines),
                events: None,
                omitted: Vec::new(),
            })?
            .is_break()
            {
                return Ok(());
            }
        }
    }

    /// Whether a record is a blank row, or the `\.` with which PostgreSQL ends its data.
    #[inline]
    fn is_filler(&self, records: &Records<impl BufRead>) -> bool {
        let is_blank = |field: &[u8]| field.trim_ascii().is_empty() || field == b"\x1A";
        let is_end =
            |mark: &[u8]| records.fields == 1 && !records.has_quotes() && records.field(0) == mark;
        match self.dialect.format {
            InputFormat::Postgres => {
                self.width() > 1
                    && (is_end(b".") || (records.fields == 1 && is_blank(records.field(0))))
            }
            InputFormat::PostgresCsv => {
                is_end(b"\\.") || (!records.has_quotes() && records.iter().all(is_blank))
            }
            _ => records.iter().all(is_blank),
        }
    }

    #[inline]
    fn check(&self, records: &Records<impl BufRead>) -> Result<()> {
        let Header {
            fields, unnamed, ..
        } = &self.header;
        let width = self.width();
        let what = if records.has_stray_quote {
            "has text after a closing quote; double the quotes inside a quoted field, or if nothing is quoted \
             pass [`format`] mysql-batch, postgres or hive".to_owned()
        } else if records.fields != width {
            let alone = match records.fields {
                1 => format!(" ('{:.40}')", String::from_utf8_lossy(records.field(0))),
                _ => String::new(),
            };
            format!(
                "has {}{alone}, but the {} has {width}; mend the line, or check [`delimiter`] and the quotes",
                counted(records.fields, "field"),
                if fields.is_empty() { "table" } else { "header" },
            )
        } else if width > 1 && records.iter().eq(fields.iter().map(Vec::as_slice)) {
            "repeats the header; pass the files one by one instead of joining them".to_owned()
        } else if let Some(&index) = unnamed
            .iter()
            .find(|index| !records.field(**index).trim_ascii().is_empty())
        {
            let name = header::unnamed(index);
            format!("has a value in a column without a name; name it, or pass [`exclude`] {name}")
        } else {
            return Ok(());
        };
        Err(self.text.file.refusal_at(records.line, what))
    }

    fn column(&self, column: usize, bytes: BinaryArray, lines: &[u64]) -> Result<ArrayRef> {
        if self.contents[column] == Content::Bytes {
            return Ok(Arc::new(bytes));
        }
        let Ok(texts) = StringArray::try_from_binary(bytes.clone()) else {
            let is_invalid =
                |field: Option<&[u8]>| field.is_some_and(|field| str::from_utf8(field).is_err());
            let line = lines[bytes.iter().position(is_invalid).unwrap_or(0)];
            let file = &self.text.file.name;
            let name = &self.header.names[column];
            let error = refusal!("{file} line {line}, column '{name}': this {NOT_UTF8}");
            return Err(error.in_file(file).at_line(line).in_column(name));
        };
        if self.contents[column] == Content::Text {
            return Ok(Arc::new(texts));
        }
        // A zero date stays as it is, for the user to mend.
        let is_time = |text: &str| text.contains(':') && !text.starts_with("0000");
        let in_utc = |text: &str| format!("{text}{}", if is_time(text) { "Z" } else { "" });
        Ok(Arc::new(
            texts
                .iter()
                .map(|text| text.map(in_utc))
                .collect::<StringArray>(),
        ))
    }
}
