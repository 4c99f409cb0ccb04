//! Finds the header of delimited text, and with it the delimiter; or names the fields of text that has none.

use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use super::records::{Escaping, Records};
use crate::error::{Error, Result};
use crate::input::files::InputFile;
use crate::input::options::{InputFormat, ReadOptions};
use crate::input::raw::ExpectedColumns;
use crate::input::text::HEAD_BYTES;
use crate::model::is_among;
use crate::model::settings::MAX_COLUMNS;

const DELIMITERS: &[u8] = b",;\t|";
const MOST_TITLE_LINES: usize = 100;
pub(super) const NOT_UTF8: &str = "is not UTF-8 text; name its encoding, as in [`encoding`] gbk";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub names: Vec<String>,
    /// The place and line at which the rows start.
    pub body_starts: (u64, u64),
    /// The fields as they are written; empty if there is no such line.
    pub fields: Vec<Vec<u8>>,
    /// Fields without a name, as spreadsheets leave at the end of each line.
    pub unnamed: Vec<usize>,
}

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
    let is_optional = options.is_postgres();
    if !options.no_header && !matches!(dialect.format, InputFormat::Hive | InputFormat::Mysql) {
        let title_lines = if dialect.is_generic() {
            MOST_TITLE_LINES
        } else {
            0
        };
        match find(head, title_lines, dialect, expected, &file.folder_names()) {
            Some(header) => return Ok(header),
            None if is_optional => {}
            None => return Err(explain_absence(file, head, dialect, expected)),
        }
    }
    if file.name.to_lowercase().contains(".tsv") {
        dialect.delimiter.get_or_insert(b'\t');
    }
    if expected.fields.is_empty() {
        let example = "[`columns`] 'id bigint, name string'";
        return Err(file.refusal(format!(
            "has no header, so a new table needs [`columns`], as in {example}"
        )));
    }
    let mut records = Records::new(head, dialect.delimiter(), dialect.escaping, 1);
    let count = if records.advance().unwrap_or(false) {
        records.fields
    } else {
        0
    };
    Ok(Header {
        names: expected.positional(count, file)?,
        body_starts: (0, 1),
        fields: Vec::new(),
        unnamed: Vec::new(),
    })
}

/// The first line that holds the key columns.
fn find(
    head: &[u8],
    title_lines: usize,
    dialect: &mut Dialect,
    expected: &ExpectedColumns,
    in_folders: &[&str],
) -> Option<Header> {
    let line_starts =
        std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', head).map(|end| end + 1));
    let mut candidates = line_starts
        .filter(|start| !matches!(head.get(*start), Some(b'\n' | b'\r')))
        .take(title_lines + 1);
    let delimiters = dialect
        .delimiter
        .map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let (start, delimiter, records) = candidates.find_map(|start| {
        let line = 1 + memchr::memchr_iter(b'\n', &head[..start]).count() as u64;
        let with_key = |delimiter: &u8| {
            let mut records = Records::new(&head[start..], *delimiter, dialect.escaping, line);
            records.advance().ok()?.then_some(())?;
            let holds = |key: &String| {
                expected.names_of(key).any(|key| {
                    is_among(key, records.iter().map(clean)) || is_among(key, in_folders)
                })
            };
            expected
                .key
                .iter()
                .all(holds)
                .then_some((start, *delimiter, records))
        };
        // Of equals `max_by_key` takes the last, and the comma should win.
        delimiters
            .iter()
            .rev()
            .filter_map(with_key)
            .max_by_key(|(.., records)| records.fields)
    })?;
    if records.iter().any(|field| str::from_utf8(field).is_err()) {
        return None;
    }
    dialect.delimiter = Some(delimiter);
    let is_spaced = |index| records.field(index).starts_with(b" ") && !records.is_quoted(index);
    let is_spaced = dialect.escaping == Escaping::Quotes
        && records.fields > 1
        && (1..records.fields).all(is_spaced);
    let mut records = records;
    if is_spaced {
        dialect.escaping = Escaping::SpacedQuotes;
        records = Records::new(&head[start..], delimiter, dialect.escaping, records.line);
        records.advance().ok()?;
    }
    let mut header = Header {
        names: Vec::new(),
        body_starts: (start as u64 + records.passed, records.next_line()),
        fields: records.iter().map(<[u8]>::to_vec).collect(),
        unnamed: Vec::new(),
    };
    for (index, name) in records.iter().map(clean).enumerate() {
        if !name.is_empty() {
            header.names.push(name);
        } else if is_among(&unnamed(index), &expected.excluded) {
            header.names.push(unnamed(index));
        } else {
            header.unnamed.push(index);
        }
    }
    Some(header)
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
    let plural = if expected.key.len() == 1 { "" } else { "s" };
    let key = expected.key.join(", ");
    file.refusal(format!(
        "has no header line with the key column{plural} {key}{searched}; it starts with '{shown}'. \
         Check [`key`] and [`delimiter`], or pass [`no_header`]"
    ))
}

/// What the options call a column that has no name.
pub(super) fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

fn clean(field: &[u8]) -> String {
    let name = String::from_utf8_lossy(field);
    let name =
        name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}'));
    // A quote after a space did not open the field.
    name.strip_prefix('"')
        .and_then(|name| name.strip_suffix('"'))
        .unwrap_or(name)
        .to_owned()
}
