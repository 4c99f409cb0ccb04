//! Finds the header of delimited text, and with it the delimiter.

use serde::{Deserialize, Serialize};

use super::records::{Escaping, Records};
use crate::error::Result;
use crate::input::files::InputFile;
use crate::input::options::{InputFormat, ReadOptions};
use crate::input::raw::ExpectedColumns;
use crate::input::text::{HEAD_BYTES, LineEnds};
use crate::model::is_among;
use crate::model::settings::MAX_COLUMNS;

const DELIMITERS: &[u8] = b",;\t|";
const HIVE_DELIMITER: u8 = 1;
const MOST_TITLE_LINES: usize = 100;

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

/// The dialect and the column names of the text that starts with `head`.
pub(super) fn read(
    file: &InputFile,
    head: &[u8],
    options: &ReadOptions,
    expected: &ExpectedColumns,
) -> Result<(Dialect, Vec<String>)> {
    let format = options.format;
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let looks_like_hive =
        format.is_none() && options.delimiter.is_none() && first_line.contains(&HIVE_DELIMITER);
    let format = if looks_like_hive {
        Some(InputFormat::Hive)
    } else {
        format
    };
    let (delimiter, escaping, null) = match format {
        Some(InputFormat::Hive) => (Some(HIVE_DELIMITER), Escaping::None, Some("\\N")),
        Some(InputFormat::Mysql) => (Some(b'\t'), Escaping::Backslashes, None),
        Some(InputFormat::Tsv) => (Some(b'\t'), Escaping::Quotes, Some("")),
        _ => (None, Escaping::Quotes, Some("")),
    };
    let delimiter = options.delimiter.or(delimiter);
    let by_name = if file.name.to_lowercase().contains(".tsv") {
        b'\t'
    } else {
        b','
    };
    let null = options.null.clone().or(null.map(str::to_owned));
    let mut dialect = Dialect {
        delimiter: delimiter.unwrap_or(by_name),
        escaping,
        null,
        body_starts: (0, 1),
        header: vec![],
        unnamed: vec![],
    };
    if options.no_header || escaping != Escaping::Quotes {
        let names = positional_names(file, head, &dialect, expected)?;
        return Ok((dialect, names));
    }
    if head.trim_ascii().is_empty() {
        return Err(file.refusal("is empty: it does not even have a header"));
    }

    let line_starts =
        std::iter::once(0).chain(memchr::memchr2_iter(b'\n', b'\r', head).map(|end| end + 1));
    for start in line_starts
        .filter(|start| !matches!(head.get(*start), Some(b'\n' | b'\r')))
        .take(MOST_TITLE_LINES + 1)
    {
        let line = 1 + memchr::memchr_iter(b'\n', &head[..start]).count() as u64;
        let with_key = |delimiter: &u8| {
            let mut records = Records::new(&head[start..], *delimiter, escaping, line);
            let holds =
                |records: &Records<_>, key: &String| is_among(key, records.iter().map(clean));
            (records.advance().ok()? && expected.key.iter().all(|key| holds(&records, key)))
                .then_some((*delimiter, records))
        };
        let delimiters = if delimiter.is_some() {
            delimiter.as_slice()
        } else {
            DELIMITERS
        };
        // Of equals `max_by_key` takes the last, and the comma should win.
        let Some((delimiter, records)) = delimiters
            .iter()
            .rev()
            .filter_map(with_key)
            .max_by_key(|(_, records)| records.fields)
        else {
            continue;
        };
        if records.iter().any(|field| str::from_utf8(field).is_err()) {
            break;
        }
        (dialect.delimiter, dialect.body_starts) = (
            delimiter,
            (start as u64 + records.passed, records.next_line()),
        );
        dialect.header = records.iter().map(<[u8]>::to_vec).collect();
        let mut names = Vec::new();
        for (index, name) in records.iter().map(clean).enumerate() {
            match Some(name)
                .filter(|name| !name.is_empty())
                .or(Some(unnamed(index)).filter(|name| is_among(name, &expected.excluded)))
            {
                Some(name) => names.push(name),
                None => dialect.unnamed.push(index),
            }
        }
        return Ok((dialect, names));
    }

    let invalid = str::from_utf8(head)
        .err()
        .filter(|error| error.error_len().is_some())
        .map(|error| error.valid_up_to());
    if let Some(at) = invalid.or(memchr::memchr(0, first_line)) {
        let line = 1 + memchr::memchr_iter(b'\n', &head[..at]).count();
        return Err(file.refusal_at(
            line as u64,
            "is not UTF-8 text; name its encoding, as in [`encoding`] gbk",
        ));
    }
    if memchr::memchr_iter(dialect.delimiter, first_line).count() >= MAX_COLUMNS {
        return Err(file.refusal_at(
            1,
            format!("has more fields than the limit of {MAX_COLUMNS} columns"),
        ));
    }
    let shown: String = String::from_utf8_lossy(first_line)
        .trim()
        .chars()
        .take(120)
        .collect();
    let is_longer = head.len() == HEAD_BYTES
        || memchr::memchr2_iter(b'\n', b'\r', head).count() > MOST_TITLE_LINES;
    let searched = if is_longer {
        format!(
            " within the limit of {MOST_TITLE_LINES} title lines and {} MiB",
            HEAD_BYTES >> 20
        )
    } else {
        String::new()
    };
    Err(file.refusal(format!( "has no header line with the key column{} {}{searched}; it starts with '{shown}'. Check [`key`] and [`delimiter`], or pass [`no_header`]",
        if expected.key.len() == 1 { "" } else { "s" },
        expected.key.join(", "))))
}

/// What `--exclude` calls a column that has no name.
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

fn positional_names(
    file: &InputFile,
    head: &[u8],
    dialect: &Dialect,
    expected: &ExpectedColumns,
) -> Result<Vec<String>> {
    if expected.fields.is_empty() {
        return Err(file.refusal("has no header, so a new table needs [`columns`], as in [`columns`] 'id bigint, name string'"));
    }
    let mut records = Records::new(head, dialect.delimiter, dialect.escaping, 1);
    let count = if records.advance().unwrap_or(false) {
        records.fields
    } else {
        0
    };
    let spare = Some(count.saturating_sub(expected.fields.len()))
        .filter(|spare| *spare <= expected.spare_fields.len())
        .unwrap_or(0);
    // A line from before `--evolve` added columns is shorter.
    let known = if (expected.least_fields..expected.fields.len()).contains(&count) {
        count
    } else {
        expected.fields.len()
    };
    Ok(expected.fields[..known]
        .iter()
        .chain(&expected.spare_fields[..spare])
        .cloned()
        .collect())
}
