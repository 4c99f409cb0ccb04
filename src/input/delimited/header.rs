//! Finds the header of delimited text, and with it the delimiter; or names the fields of text that has none.

use super::dialect::Dialect;
use super::records::{Escaping, Records};
use crate::error::{Error, Result};
use crate::input::field_names::{FieldNames, MOST_TITLE_LINES, no_header_with};
use crate::input::files::InputFile;
use crate::input::options::{InputFormat, ReadOptions};
use crate::input::raw::ExpectedColumns;
use crate::input::text::HEAD_BYTES;
use crate::model::settings::MAX_COLUMNS;

const DELIMITERS: &[u8] = b",;\t|";
pub(super) const NOT_UTF8: &str = "is not UTF-8 text; name its encoding, as in [`encoding`] gbk";

/// The names, and the place and line at which the rows start.
type Header = (FieldNames, (u64, u64));

/// Reads the start of a file, and settles what its dialect left open.
pub(super) fn read(
    file: &InputFile,
    head: &[u8],
    dialect: &mut Dialect,
    options: &ReadOptions,
    expected: &ExpectedColumns,
) -> Result<Header> {
    let has_only_returns = !head.contains(&b'\n') && memchr::memchr_iter(b'\r', head).count() > 1;
    if has_only_returns && matches!(dialect.escaping, Escaping::Backslashes(_)) {
        return Err(
            file.refusal("has carriage returns for line ends, where this format has line feeds")
        );
    }
    if !options.no_header && !matches!(dialect.format, InputFormat::Hive | InputFormat::Mysql) {
        match find(file, head, dialect, expected) {
            Some(header) => return Ok(header),
            None if options.is_postgres() => {}
            None => return Err(explain_absence(file, head, dialect, expected)),
        }
    }
    if file.name.to_lowercase().contains(".tsv") {
        dialect.delimiter.get_or_insert(b'\t');
    }
    let mut records = Records::new(head, dialect.delimiter(), dialect.escaping, 1);
    let count = match records.advance() {
        Ok(true) => records.fields(),
        _ => 0,
    };
    dialect.quotes_all = records.quoted_fields() == count;
    Ok((FieldNames::positional(count, file, expected)?, (0, 1)))
}

/// The first line that holds the key columns.
fn find(
    file: &InputFile,
    head: &[u8],
    dialect: &mut Dialect,
    expected: &ExpectedColumns,
) -> Option<Header> {
    let title_lines = if dialect.is_generic() {
        MOST_TITLE_LINES
    } else {
        0
    };
    let line_starts =
        std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', head).map(|end| end + 1));
    let mut candidates = line_starts
        .filter(|start| !matches!(head.get(*start), Some(b'\n' | b'\r')))
        .take(title_lines + 1);
    let delimiters = dialect
        .delimiter
        .map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let read = |start: usize, mut dialect: Dialect| {
        let line = 1 + memchr::memchr_iter(b'\n', &head[..start]).count() as u64;
        let first = |dialect: &Dialect| {
            let mut records =
                Records::new(&head[start..], dialect.delimiter(), dialect.escaping, line);
            records.advance().ok()?.then_some(records)
        };
        let mut records = first(&dialect)?;
        let is_spaced = |index| records.field(index).starts_with(b" ") && !records.is_quoted(index);
        if let Escaping::Quotes(rules) = &mut dialect.escaping
            && records.fields() > 1
            && (1..records.fields()).all(is_spaced)
        {
            rules.is_spaced = true;
            records = first(&dialect)?;
        }
        dialect.quotes_all = records.quoted_fields() == records.fields();
        let names = FieldNames::of_header(records.iter(), file, expected)?;
        Some((
            dialect,
            names,
            (start as u64 + records.passed, records.next_line),
        ))
    };
    let (settled, names, body_starts) = candidates.find_map(|start| {
        // Of equals `max_by_key` takes the last, and the comma should win.
        let dialects = delimiters.iter().rev().map(|delimiter| Dialect {
            delimiter: Some(*delimiter),
            ..dialect.clone()
        });
        let headers = dialects.filter_map(|dialect| read(start, dialect));
        headers.max_by_key(|(_, names, _)| names.width())
    })?;
    *dialect = settled;
    Some((names, body_starts))
}

fn explain_absence(
    file: &InputFile,
    head: &[u8],
    dialect: &Dialect,
    expected: &ExpectedColumns,
) -> Error {
    if head.trim_ascii().is_empty() {
        return file.refusal("is empty: it does not even have a header");
    }
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let invalid = str::from_utf8(head)
        .err()
        .filter(|error| error.error_len().is_some());
    if let Some(at) = invalid
        .map(|error| error.valid_up_to())
        .or(memchr::memchr(0, first_line))
    {
        let line = 1 + memchr::memchr_iter(b'\n', &head[..at]).count();
        return file.refusal_at(line as u64, NOT_UTF8);
    }
    let most_delimiters = DELIMITERS
        .iter()
        .chain(&dialect.delimiter)
        .map(|delimiter| memchr::memchr_iter(*delimiter, first_line).count())
        .max();
    if most_delimiters >= Some(MAX_COLUMNS) {
        return file.refusal_at(
            1,
            format!("has more fields than the limit of {MAX_COLUMNS} columns"),
        );
    }
    let lines = memchr::memchr2_iter(b'\n', b'\r', head).count();
    let searched = if dialect.is_generic() && (head.len() == HEAD_BYTES || lines > MOST_TITLE_LINES)
    {
        format!(
            " within the limit of {MOST_TITLE_LINES} title lines and {} MiB",
            HEAD_BYTES >> 20
        )
    } else {
        String::new()
    };
    let shown: String = String::from_utf8_lossy(first_line)
        .trim()
        .chars()
        .take(120)
        .collect();
    file.refusal(format!(
        "{}{searched}; it starts with '{shown}'. Check [`key`] and [`delimiter`], or pass [`no_header`]",
        no_header_with(&expected.key)
    ))
}
