//! Signs that plain CSV or TSV is really a database's own format, or has a row that is no record.

use std::io::BufRead;

use arrow::array::StringArray;

use super::dialect::Dialect;
use super::records::Records;
use crate::input::convert::is_total;
use crate::input::notes::{Notepad, Topic};

pub(super) struct Marks<'a> {
    file: &'a str,
    dialect: &'a Dialect,
    notepad: &'a Notepad,
    /// For each field, whether it was seen empty without quotes, and with them.
    empties: Vec<[bool; 2]>,
}

impl<'a> Marks<'a> {
    pub(super) fn new(
        file: &'a str,
        dialect: &'a Dialect,
        notepad: &'a Notepad,
        fields: usize,
    ) -> Self {
        Self {
            file,
            dialect,
            notepad,
            empties: vec![[false; 2]; fields],
        }
    }

    fn note(&self, topic: Topic, what: &str) {
        if self.dialect.is_generic() {
            self.notepad.note(topic, format!("{} {what}", self.file));
        }
    }

    #[inline]
    pub(super) fn see_null(&mut self, field: usize, is_quoted: bool) {
        self.empties[field][usize::from(is_quoted)] = true;
    }

    /// Looks at a record of TSV that has quotes, for a field that holds what would be whole rows.
    pub(super) fn see_quoted(&self, records: &Records<impl BufRead>) {
        let delimiter = self.dialect.delimiter();
        let swallows = |field: &[u8]| {
            field.contains(&b'\n')
                && memchr::memchr_iter(delimiter, field).count() + 1 >= records.fields.max(2)
        };
        if records.iter().any(swallows) {
            let what = format!(
                "line {} has a quote that swallows the lines after it; if quotes are only text there, \
                 pass [`format`] mysql-batch or postgres",
                records.line
            );
            self.note(Topic::SwallowedLines, &what);
        }
    }

    /// Looks at a batch whose last row is on `last_line`.
    pub(super) fn see_batch(&self, columns: &[&StringArray], last_line: u64) {
        let holds = |texts: &StringArray, mark: &str| {
            memchr::memmem::find(texts.value_data(), mark.as_bytes()).is_some()
        };
        let equals = |texts: &StringArray, mark| {
            holds(texts, mark) && texts.iter().any(|text| text == Some(mark))
        };
        let has_tabs = self.dialect.delimiter() == b'\t';
        for texts in columns {
            let has_backslash = memchr::memchr(b'\\', texts.value_data()).is_some();
            if has_backslash && equals(texts, "\\N") {
                self.note(Topic::EscapedNull, "holds \\N, which is kept as text; if it stands for NULL, pass [`format`] postgres or mysql, or [`null`]");
            }
            let has_escapes = || {
                has_backslash
                    && ["\\t", "\\n", "\\\\"]
                        .iter()
                        .any(|escape| holds(texts, escape))
            };
            if has_tabs && (has_escapes() || equals(texts, "NULL")) {
                self.note(Topic::Escapes, "holds backslash escapes or the word NULL, which are kept as text; if a database wrote it, pass [`format`] mysql-batch or postgres");
            }
        }
        if self.dialect.null.as_deref() == Some("") && self.empties.contains(&[true; 2]) {
            self.note(Topic::EmptyFields, "has empty fields with and without quotes, and both are read as NULL; [`format`] postgres-csv keeps \"\" as empty text");
        }
        let label = columns.iter().find_map(|texts| texts.iter().next_back()?);
        if let Some(label) = label.filter(|label| is_total(label)) {
            let what = format!(
                "line {last_line} looks like a total row ('{label}'); if it is one, drop it with [`filter`]"
            );
            self.note(Topic::TotalRow, &what);
        }
    }
}
