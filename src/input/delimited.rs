//! CSV, TSV, Hive text and `mysqldump --tab`, as columns of text.

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, StringArray};
use serde::{Deserialize, Serialize};

use super::files::InputFile;
use super::header;
use super::reader::{Emit, Places, Raw, Reader};
use super::records::{Escaping, Records};
use super::text::LineEnds;
use crate::error::{Result, refusal, refuse};
use crate::exec::rows::BLOCK_ROWS;

pub(super) const BATCH_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub escaping: Escaping,
    pub null: Option<String>,
    /// The place and line at which the rows start.
    pub body_starts: (u64, u64),
    /// Empty if there is none.
    pub header: Vec<Vec<u8>>,
    /// Fields without a name, as spreadsheets leave at the end of each line.
    pub unnamed: Vec<usize>,
}

impl Dialect {
    pub(super) fn line_ends(&self) -> LineEnds {
        match self.escaping {
            Escaping::Quotes => LineEnds::OutsideQuotes {
                delimiter: self.delimiter,
            },
            Escaping::Backslashes => LineEnds::UnlessEscaped,
            Escaping::None => LineEnds::Always,
        }
    }
}

pub(super) fn read(
    reader: &Reader,
    text: impl BufRead,
    file: &InputFile,
    dialect: &Dialect,
    first_line: u64,
    emit: Emit<'_>,
) -> Result<()> {
    let mut records = Records::new(text, dialect.delimiter, dialect.escaping, first_line);
    let expected = reader.columns.len() + dialect.unnamed.len();
    let named: Vec<_> = (0..expected)
        .filter(|index| !dialect.unnamed.contains(index))
        .collect();
    let null = dialect.null.as_deref().map(str::as_bytes);
    let mut sizes = vec![(0, 0); named.len()];
    loop {
        let mut builders: Vec<_> = sizes
            .iter()
            .map(|&(rows, bytes)| BinaryBuilder::with_capacity(rows, bytes + bytes / 16))
            .collect();
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while lines.len() < BLOCK_ROWS
            && bytes < BATCH_BYTES
            && records.advance().map_err(|error| file.unreadable(error))?
        {
            if records
                .iter()
                .all(|field| field.trim_ascii().is_empty() || field == b"\x1A")
            {
                continue;
            }
            let line = records.line;
            if records.has_stray_quote {
                refuse!(
                    "{} line {line} has text after a closing quote; double the quotes inside a quoted field, or if \
                     nothing is quoted pass [`format`] hive with [`delimiter`] and [`columns`]",
                    file.name
                );
            }
            if records.fields != expected {
                let columns = if dialect.header.is_empty() {
                    "the table has"
                } else {
                    "the header has"
                };
                refuse!(
                    "{} line {line} has {} field{}, but {columns} {expected}; mend the line, or check [`delimiter`] and the quotes",
                    file.name,
                    records.fields,
                    if records.fields == 1 { "" } else { "s" }
                );
            }
            if expected > 1 && records.iter().eq(dialect.header.iter().map(Vec::as_slice)) {
                refuse!(
                    "{} line {line} repeats the header; pass the files one by one instead of joining them",
                    file.name
                );
            }
            if let Some(&index) = dialect
                .unnamed
                .iter()
                .find(|index| !records.field(**index).trim_ascii().is_empty())
            {
                refuse!(
                    "{} line {line} has a value in a column without a name; name it, or pass [`exclude`] {}",
                    file.name,
                    header::unnamed(index)
                );
            }
            for (builder, &index) in builders.iter_mut().zip(&named) {
                let field = records.field(index);
                bytes += field.len() + 4;
                if Some(field) == null || records.is_escaped_null(index) {
                    builder.append_null()
                } else {
                    builder.append_value(field)
                }
            }
            lines.push(line);
        }
        if lines.is_empty() {
            return Ok(());
        }
        sizes = builders
            .iter()
            .map(|builder| (lines.len(), builder.values_slice().len()))
            .collect();
        let finish = |(mut builder, column): (BinaryBuilder, &super::reader::RawColumn)| {
            let bytes = builder.finish();
            StringArray::try_from_binary(bytes.clone()).map(|texts| Arc::new(texts) as ArrayRef).map_err(|_| {
                let row = bytes
                    .iter()
                    .position(|field| field.is_some_and(|field| str::from_utf8(field).is_err()))
                    .unwrap_or(0);
                refusal!(
                    "{} line {}, column '{}': this is not UTF-8 text; name its encoding, as in [`encoding`] gbk",
                    file.name,
                    lines[row],
                    column.name
                )
            })
        };
        let columns = builders
            .into_iter()
            .zip(&reader.columns)
            .map(finish)
            .collect::<Result<_>>()?;
        if emit(Raw {
            columns,
            places: Places::Lines(lines),
            events: None,
        })?
        .is_break()
        {
            return Ok(());
        }
    }
}
