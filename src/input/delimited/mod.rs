//! CSV, TSV, Hive text and `mysqldump --tab`, as columns of text.

mod header;
mod records;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, StringArray};
use serde::{Deserialize, Serialize};

use self::header::Dialect;
use self::records::Records;
use super::options::ReadOptions;
use super::raw::{BATCH_BYTES, Emit, ExpectedColumns, Piece, Places, Raw, RawColumn};
use super::text::Text;
use crate::error::{Result, refusal};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Delimited {
    pub text: Text,
    dialect: Dialect,
}

impl Delimited {
    /// Opens text that starts with `head`.
    pub(super) fn open(
        text: Text,
        head: &[u8],
        options: &ReadOptions,
        expected: &ExpectedColumns,
    ) -> Result<(Self, Vec<RawColumn>)> {
        let (dialect, names) = header::read(&text.file, head, options, expected)?;
        let column = |name| RawColumn {
            name,
            guess: None,
            is_spelled: true,
        };
        Ok((
            Self { text, dialect },
            names.into_iter().map(column).collect(),
        ))
    }

    pub(super) fn pieces(&self, context: &Context) -> Result<Vec<Piece>> {
        self.text
            .pieces(context, self.dialect.body_starts, self.dialect.line_ends())
    }

    pub(super) fn read(
        &self,
        context: &Context,
        columns: &[RawColumn],
        piece: &Piece,
        emit: Emit<'_>,
    ) -> Result<()> {
        let (file, dialect) = (&self.text.file, &self.dialect);
        let text = self.text.open(context, &piece.span)?;
        let mut records = Records::new(text, dialect.delimiter, dialect.escaping, piece.first);
        let expected = columns.len() + dialect.unnamed.len();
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
                    return Err(file.refusal_at(line, "has text after a closing quote; double the quotes inside a quoted field, or if \
                     nothing is quoted pass [`format`] hive with [`delimiter`] and [`columns`]"));
                }
                if records.fields != expected {
                    let columns = if dialect.header.is_empty() {
                        "the table has"
                    } else {
                        "the header has"
                    };
                    return Err(file.refusal_at(line, format!("has {} field{}, but {columns} {expected}; mend the line, or check [`delimiter`] and the quotes", 
                    records.fields,
                    if records.fields == 1 { "" } else { "s" }
                )));
                }
                if expected > 1 && records.iter().eq(dialect.header.iter().map(Vec::as_slice)) {
                    return Err(file.refusal_at(
                        line,
                        "repeats the header; pass the files one by one instead of joining them",
                    ));
                }
                if let Some(&index) = dialect
                    .unnamed
                    .iter()
                    .find(|index| !records.field(**index).trim_ascii().is_empty())
                {
                    return Err(file.refusal_at(line, format!("has a value in a column without a name; name it, or pass [`exclude`] {}", 
                    header::unnamed(index)
                )));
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
            let finish = |(mut builder, column): (BinaryBuilder, &RawColumn)| {
                let bytes = builder.finish();
                StringArray::try_from_binary(bytes.clone()).map(|texts| Arc::new(texts) as ArrayRef).map_err(|_| {
                let row = bytes
                    .iter()
                    .position(|field| field.is_some_and(|field| str::from_utf8(field).is_err()))
                    .unwrap_or(0);
let error = refusal!("{} line {}, column '{}': this is not UTF-8 text; name its encoding, as in [`encoding`] gbk", file.name, lines[row], column.name);
error.in_file(&file.name).at_line(lines[row]).in_column(&column.name)
            })
            };
            let columns = builders
                .into_iter()
                .zip(columns)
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
}
