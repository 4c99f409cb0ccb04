//! Signs that plain CSV or TSV may mean something else. Each leads to a refusal that names an option.

use std::io::{self, BufRead};

use arrow::array::StringArray;

use super::records::Records;
use crate::input::convert::may_be_grouped_by_point;
use crate::model::number::Number;

/// Whether a field is one of the databases' ways to write NULL.
#[inline]
pub(crate) fn is_null_mark(field: &[u8]) -> bool {
    matches!(field, b"\\N" | b"NULL")
}

/// Whether a record's quotes span lines that each look like a row: they have a row's delimiters, which no
/// space follows as it would in prose, and start with a number if the first does.
pub(super) fn swallows_rows(written: &[u8], delimiter: u8, width: usize) -> bool {
    let lines = || {
        let lines = written.split(|byte| matches!(byte, b'\n' | b'\r'));
        lines.filter(|line| !line.is_empty())
    };
    let starts_with_number = |line: &[u8]| {
        let first = line.iter().take_while(|byte| **byte != delimiter);
        first.filter(|byte| **byte != b'"').all(u8::is_ascii_digit)
    };
    let is_row = |line: &[u8]| {
        memchr::memchr_iter(delimiter, line).count() + 1 == width
            && !line.windows(2).any(|pair| pair == [delimiter, b' '])
            && (starts_with_number(line) || !starts_with_number(written))
    };
    width > 1 && lines().count() > 1 && lines().all(is_row)
}

/// The first row whose backslashes all make escapes that a database would write.
pub(super) fn first_with_escapes(texts: &StringArray) -> Option<usize> {
    memchr::memchr(b'\\', texts.value_data())?;
    let has_escapes = |text: &str| {
        let starts_with_name = |part: &str| part.starts_with(['t', 'n', 'r']);
        let mut after_backslashes = text.split("\\\\").flat_map(|part| part.split('\\').skip(1));
        text.contains('\\') && after_backslashes.all(starts_with_name)
    };
    texts.iter().position(|text| text.is_some_and(has_escapes))
}

/// For each of the fields at `places`, the line and the text of its first value such as `1.200`, unless
/// another value shows that the point is a decimal one.
pub(super) fn unsettled_points(
    mut records: Records<impl BufRead>,
    places: &[usize],
) -> io::Result<Vec<Option<(u64, String)>>> {
    let mut firsts = vec![None; places.len()];
    let mut open: Vec<_> = places.iter().copied().enumerate().collect();
    while !open.is_empty() && records.advance()? {
        open.retain(|&(column, place)| {
            let field = (place < records.fields()).then(|| records.field(place));
            let field = field.filter(|field| field.contains(&b'.'));
            let Some(Ok(text)) = field.map(|field| str::from_utf8(field.trim_ascii())) else {
                return true;
            };
            if may_be_grouped_by_point(text) {
                firsts[column].get_or_insert_with(|| (records.line, text.to_owned()));
            } else if Number::read(text).is_some_and(|number| number.scale > 0) {
                firsts[column] = None;
                return false;
            }
            true
        });
    }
    Ok(firsts)
}
