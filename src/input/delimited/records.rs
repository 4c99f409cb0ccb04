//! Splits delimited text into records and fields.

use std::io::{self, BufRead};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use serde::{Deserialize, Serialize};

use crate::input::files::invalid_line;
use crate::input::text::MAX_ROW_BYTES;
use crate::model::settings::MAX_COLUMNS;

/// How a field holds a delimiter or a line end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Escaping {
    Quotes,
    /// As `Quotes`, with a space after each delimiter that is no part of the field.
    SpacedQuotes,
    Backslashes(Backslashes),
    None,
}

/// A backslash makes the next byte literal, or names a control character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Backslashes {
    pub database: Database,
    /// Whether a field may stand in quotes, inside which the delimiter is not escaped.
    pub is_enclosed: bool,
    /// Whether a carriage return before the line feed is part of the line end, and not of the last value.
    pub is_crlf: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Database {
    Mysql,
    Postgres,
}

/// Where a byte stands in a record. The parser drops a stray quote without a word, and with it
/// perhaps the line ends up to the next one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    FieldStart,
    Bare,
    Quoted,
    Closed,
    /// Only spaces since the closing quote.
    Padded,
    Stray,
}

impl Quoting {
    fn after(self, byte: u8, delimiter: u8) -> Self {
        match (self, byte) {
            (Self::FieldStart | Self::Closed, b'"') => Self::Quoted,
            (Self::Quoted, b'"') => Self::Closed,
            (Self::Quoted | Self::Stray, _) => self,
            _ if byte == delimiter => Self::FieldStart,
            (Self::Closed | Self::Padded, _) if byte.is_ascii_whitespace() => Self::Padded,
            (Self::Closed | Self::Padded, _) => Self::Stray,
            _ => Self::Bare,
        }
    }
}

/// A bit for each of up to 64 bytes that is `wanted`, found eight at a time. A search for each would
/// cost more than the short field that it passes.
#[inline]
fn places_of(wanted: u8, bytes: &[u8]) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7F; 8]);
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let (words, rest) = bytes.as_chunks::<8>();
    let of_rest = rest
        .iter()
        .rfold(0, |found, byte| (found << 1) | u64::from(*byte == wanted));
    words.iter().rfold(of_rest, |found, word| {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]);
        let zeros = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        (found << 8) | ((zeros >> 7).wrapping_mul(GATHER) >> 56)
    })
}

pub(super) struct Records<R> {
    text: R,
    csv: Reader,
    delimiter: u8,
    escaping: Escaping,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The bytes between one field's end and the next one's start.
    gap: usize,
    /// With backslashes, the fields that were `\N`: unescaped, they would look like the letter.
    nulls: Vec<usize>,
    /// The fields that stood in quotes, in order.
    quoted: Vec<usize>,
    pub fields: usize,
    /// Whether text follows a closing quote in this record.
    pub has_stray_quote: bool,
    /// The line on which the record starts.
    pub line: u64,
    /// The bytes read so far.
    pub passed: u64,
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(text: R, delimiter: u8, escaping: Escaping, first_line: u64) -> Self {
        let mut csv = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(escaping == Escaping::Quotes)
            .build();
        csv.set_line(first_line);
        Self {
            text,
            csv,
            delimiter,
            escaping,
            bytes: vec![0; 1024],
            ends: vec![0; 64],
            gap: 0,
            nulls: vec![],
            quoted: vec![],
            fields: 0,
            has_stray_quote: false,
            line: first_line,
            passed: 0,
        }
    }

    #[inline]
    pub(super) fn field(&self, index: usize) -> &[u8] {
        &self.bytes[index
            .checked_sub(1)
            .map_or(0, |before| self.ends[before] + self.gap)..self.ends[index]]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.fields).map(|index| self.field(index))
    }

    #[inline]
    pub(super) fn is_escaped_null(&self, index: usize) -> bool {
        self.nulls.contains(&index)
    }

    #[inline]
    pub(super) fn is_quoted(&self, index: usize) -> bool {
        self.quoted.binary_search(&index).is_ok()
    }

    #[inline]
    pub(super) fn has_quotes(&self) -> bool {
        !self.quoted.is_empty()
    }

    pub(super) fn next_line(&self) -> u64 {
        self.csv.line()
    }

    /// Moves to the next record; `false` at the end.
    pub(super) fn advance(&mut self) -> io::Result<bool> {
        // Empty lines are passed here, so that `line` is where the record really starts.
        loop {
            match self.text.fill_buf()?.first() {
                None => return Ok(false),
                Some(b'\n') => self.csv.set_line(self.csv.line() + 1),
                Some(b'\r') if !matches!(self.escaping, Escaping::Backslashes(rules) if !rules.is_crlf) =>
                    {}
                Some(_) => break,
            }
            self.text.consume(1);
            self.passed += 1;
        }
        (self.line, self.fields, self.gap, self.has_stray_quote) = (self.csv.line(), 0, 0, false);
        self.quoted.clear();
        match self.escaping {
            Escaping::Backslashes(rules) => self.read_escaped(rules)?,
            Escaping::SpacedQuotes => self.read_spaced()?,
            Escaping::Quotes | Escaping::None => {
                if !self.read_bare()? {
                    self.read_quoted()?;
                }
            }
        }
        Ok(true)
    }

    /// A shortcut for a line that is whole in the buffer and has no quote. It leaves the line end.
    fn read_bare(&mut self) -> io::Result<bool> {
        let buffered = self.text.fill_buf()?;
        let is_bare = |end: &usize| buffered[*end] != b'"' && *end <= self.bytes.len();
        let Some(length) = memchr::memchr3(b'\n', b'\r', b'"', buffered).filter(is_bare) else {
            return Ok(false);
        };
        let mut fields = 0;
        for (block, bytes) in buffered[..length].chunks(64).enumerate() {
            let mut found = places_of(self.delimiter, bytes);
            if fields + found.count_ones() as usize >= self.ends.len() {
                return Ok(false);
            }
            while found != 0 {
                self.ends[fields] = block * 64 + found.trailing_zeros() as usize;
                (fields, found) = (fields + 1, found & (found - 1));
            }
        }
        self.ends[fields] = length;
        self.bytes[..length].copy_from_slice(&buffered[..length]);
        self.text.consume(length);
        (self.fields, self.gap, self.passed) = (fields + 1, 1, self.passed + length as u64);
        Ok(true)
    }

    fn read_quoted(&mut self) -> io::Result<()> {
        let (mut length, mut quoting) = (0, Quoting::FieldStart);
        loop {
            let buffered = self.text.fill_buf()?;
            // At the end of its input the parser would accept an open quote; a line feed finds it out.
            let is_end = buffered.is_empty();
            let input = if is_end { b"\n" } else { buffered };
            let (result, read, written, ended) = self.csv.read_record(
                input,
                &mut self.bytes[length..],
                &mut self.ends[self.fields..],
            );
            let is_whole_and_bare = length + self.fields == 0
                && result == ReadRecordResult::Record
                && read == written + ended;
            if self.escaping == Escaping::Quotes
                && !(is_whole_and_bare && quoting == Quoting::FieldStart)
            {
                let mut field = self.fields;
                for &byte in &input[..read] {
                    if quoting == Quoting::FieldStart && byte == b'"' {
                        self.quoted.push(field);
                    }
                    quoting = quoting.after(byte, self.delimiter);
                    field += usize::from(quoting == Quoting::FieldStart);
                }
            }
            self.has_stray_quote = quoting == Quoting::Stray;
            if !is_end {
                self.text.consume(read);
                self.passed += read as u64;
            }
            (length, self.fields) = (length + written, self.fields + ended);
            match result {
                ReadRecordResult::Record | ReadRecordResult::End => return Ok(()),
                ReadRecordResult::InputEmpty if is_end => {
                    return Err(self.fault("opens a quote that is never closed"));
                }
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.grow_bytes()?,
                ReadRecordResult::OutputEndsFull => self.grow_ends()?,
            }
        }
    }

    #[inline]
    fn take_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        let next = self
            .text
            .fill_buf()?
            .first()
            .copied()
            .filter(|byte| is_wanted(*byte));
        if let Some(byte) = next {
            self.text.consume(1);
            self.passed += 1;
            self.csv
                .set_line(self.csv.line() + u64::from(byte == b'\n'));
        }
        Ok(next)
    }

    #[inline]
    fn put(&mut self, length: &mut usize, byte: u8) -> io::Result<()> {
        if *length == self.bytes.len() {
            self.grow_bytes()?;
        }
        self.bytes[*length] = byte;
        *length += 1;
        Ok(())
    }

    fn end_field(&mut self, length: usize) -> io::Result<()> {
        if self.fields == self.ends.len() {
            self.grow_ends()?;
        }
        self.ends[self.fields] = length;
        self.fields += 1;
        Ok(())
    }

    /// The parser lets a quote open a field only right after the delimiter.
    fn read_spaced(&mut self) -> io::Result<()> {
        let mut length = 0;
        let mut quoting = Quoting::FieldStart;
        loop {
            let Some(byte) = self.take_if(|_| true)? else {
                return match quoting {
                    Quoting::Quoted => Err(self.fault("opens a quote that is never closed")),
                    _ => self.end_field(length),
                };
            };
            if quoting != Quoting::Quoted && matches!(byte, b'\n' | b'\r') {
                return self.end_field(length);
            }
            let next = quoting.after(byte, self.delimiter);
            match (std::mem::replace(&mut quoting, next), next) {
                (_, Quoting::FieldStart) => {
                    self.end_field(length)?;
                    self.take_if(|byte| byte == b' ')?;
                }
                (Quoting::FieldStart, Quoting::Quoted) => self.quoted.push(self.fields),
                (_, Quoting::Closed | Quoting::Padded) => {}
                (_, Quoting::Stray) => self.has_stray_quote = true,
                _ => self.put(&mut length, byte)?,
            }
        }
    }

    /// As MySQL's `LOAD DATA` and PostgreSQL's `COPY` read.
    fn read_escaped(&mut self, rules: Backslashes) -> io::Result<()> {
        let mut length = 0;
        self.nulls.clear();
        loop {
            let start = length;
            let mut is_null = false;
            let mut is_open = rules.is_enclosed && self.take_if(|byte| byte == b'"')?.is_some();
            let is_quoted = is_open;
            self.quoted.extend(is_quoted.then_some(self.fields));
            let is_last = loop {
                let byte = match self.take_if(|_| true)? {
                    None if is_open => return Err(self.fault("opens a quote that is never closed")),
                    None => break true,
                    Some(b'\\') => {
                        let name = self
                            .take_if(|_| true)?
                            .ok_or_else(|| self.fault("ends in the middle of an escape"))?;
                        is_null = name == b'N' && length == start;
                        self.unescape(name, rules.database)?
                    }
                    Some(b'"') if is_open => match self.take_if(|byte| byte == b'"')? {
                        Some(doubled) => doubled,
                        None => {
                            is_open = false;
                            continue;
                        }
                    },
                    Some(byte) if is_open => byte,
                    Some(b'\n') => break true,
                    Some(b'\r')
                        if rules.is_crlf && self.take_if(|byte| byte == b'\n')?.is_some() =>
                    {
                        break true;
                    }
                    Some(byte) if byte == self.delimiter => break false,
                    Some(byte) => byte,
                };
                self.has_stray_quote |= is_quoted && !is_open;
                self.put(&mut length, byte)?;
            };
            self.nulls
                .extend((is_null && length == start + 1).then_some(self.fields));
            self.end_field(length)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// The byte that a backslash and `name` stand for.
    fn unescape(&mut self, name: u8, database: Database) -> io::Result<u8> {
        let digit = |byte: u8, radix| char::from(byte).to_digit(radix);
        let mut number = |first: Option<u32>, radix| {
            let mut value = first;
            for _ in 0..2 {
                let next = self.take_if(|byte| digit(byte, radix).is_some())?;
                if let Some(next) = next.and_then(|byte| digit(byte, radix)) {
                    value = Some(value.unwrap_or(0) * radix + next);
                }
            }
            Ok(value.map_or(name, |value| value as u8))
        };
        Ok(match (name, database) {
            (b'b', _) => 0x08,
            (b'n', _) => b'\n',
            (b'r', _) => b'\r',
            (b't', _) => b'\t',
            (b'0', Database::Mysql) => 0,
            (b'Z', Database::Mysql) => 0x1A,
            (b'v', Database::Postgres) => 0x0B,
            (b'f', Database::Postgres) => 0x0C,
            (b'0'..=b'7', Database::Postgres) => return number(digit(name, 8), 8),
            (b'x', Database::Postgres) => return number(None, 16),
            _ => name,
        })
    }

    fn grow_bytes(&mut self) -> io::Result<()> {
        if self.bytes.len() >= MAX_ROW_BYTES {
            return Err(self.fault(&format!(
                "is longer than the limit of {} MiB; is a quote left open?",
                MAX_ROW_BYTES >> 20
            )));
        }
        self.bytes.resize(self.bytes.len() * 2, 0);
        Ok(())
    }

    fn grow_ends(&mut self) -> io::Result<()> {
        if self.ends.len() > MAX_COLUMNS {
            return Err(self.fault(&format!(
                "has more fields than the limit of {MAX_COLUMNS} columns"
            )));
        }
        self.ends.resize(self.ends.len() * 2, 0);
        Ok(())
    }

    fn fault(&self, what: &str) -> io::Error {
        invalid_line(self.line, what)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, delimiter: u8, escaping: Escaping) -> io::Result<Vec<String>> {
        let (mut records, mut all) = (
            Records::new(
                io::BufReader::with_capacity(3, text.as_bytes()),
                delimiter,
                escaping,
                1,
            ),
            vec![],
        );
        while records.advance()? {
            let show = |i| {
                if records.is_escaped_null(i) {
                    "∅".into()
                } else {
                    String::from_utf8_lossy(records.field(i))
                }
            };
            all.push(format!(
                "{}:{}",
                records.line,
                (0..records.fields).map(show).collect::<Vec<_>>().join("|")
            ));
        }
        Ok(all)
    }

    #[test]
    fn records_know_their_first_line() {
        assert_eq!(
            read("a,\"b\r\n\"\"c\"\r\n\r\nd,e\"f", b',', Escaping::Quotes).unwrap(),
            ["1:a|b\r\n\"c", "4:d|e\"f"]
        );
    }

    #[test]
    fn the_shortcut_splits_as_the_parser_does() {
        let long: String = (0..20)
            .map(|length| format!("{}北¬,", "-".repeat(length)))
            .collect();
        let text = format!(
            "a,,b\r\n,\n\"q,\",x\r\nc\rd,e\n{long}\n{}\nlast,",
            ",".repeat(100)
        );
        let (mut records, mut all) = (
            Records::new(text.as_bytes(), b',', Escaping::Quotes, 1),
            vec![],
        );
        while records.advance().unwrap() {
            let fields: Vec<_> = records.iter().map(String::from_utf8_lossy).collect();
            all.push(format!("{}:{}", records.line, fields.join("|")));
        }
        assert_eq!(all[..5], ["1:a||b", "2:|", "3:q,|x", "4:c", "4:d|e"]);
        assert_eq!(all, read(&text, b',', Escaping::Quotes).unwrap());
    }

    #[test]
    fn an_open_quote_is_refused_even_in_the_last_field() {
        assert!(
            read("a,b\nc,\"d\ne,f\n", b',', Escaping::Quotes)
                .unwrap_err()
                .to_string()
                .starts_with("line 2 opens a quote")
        );
    }

    #[test]
    fn text_after_a_closing_quote_is_noticed() {
        let text = "\"a\"\"b\",\"\"\r\n5\" disk,\"x\" \n\"Big\" Joe,1\n1,\"open\n2,\"x\nplain,1\n";
        let mut records = Records::new(
            io::BufReader::with_capacity(3, text.as_bytes()),
            b',',
            Escaping::Quotes,
            1,
        );
        let strays: Vec<_> = std::iter::from_fn(|| {
            records
                .advance()
                .unwrap()
                .then_some(records.has_stray_quote)
        })
        .collect();
        assert_eq!(strays, [false, false, true, true, false]);
    }

    #[test]
    fn mysql_escapes_are_undone() {
        let text = "1\ta\\\nb\\\tc\\\\\t\\N\r\n2\t\\\\N\t\\No\\0\n";
        assert_eq!(
            read(
                text,
                b'\t',
                Escaping::Backslashes(Backslashes {
                    database: Database::Mysql,
                    is_enclosed: false,
                    is_crlf: true
                })
            )
            .unwrap(),
            ["1:1|a\nb\tc\\|∅", "3:2|\\N|No\0"]
        );
    }
}
