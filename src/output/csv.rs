//! CSV with a header.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::delimited::Delimited;
use super::text;
use crate::error::Result;

pub(super) struct Csv {
    null: String,
    for_spreadsheet: bool,
    /// Whether it has held empty text, which reads back as NULL.
    pub has_blurred_null: bool,
}

impl Csv {
    pub(super) fn new(null: String, for_spreadsheet: bool) -> Self {
        Self {
            null,
            for_spreadsheet,
            has_blurred_null: false,
        }
    }

    pub(super) fn header(&self, schema: &Schema) -> Vec<u8> {
        // Without the mark, Excel reads UTF-8 as the local code page.
        let mut bytes = Vec::from(if self.for_spreadsheet { "\u{FEFF}" } else { "" });
        for (column, field) in schema.fields().iter().enumerate() {
            bytes.extend((column > 0).then_some(b','));
            push(&mut bytes, field.name(), self.for_spreadsheet);
        }
        bytes.push(b'\n');
        bytes
    }

    pub(super) fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let format = Delimited {
            delimiter: b',',
            null: &self.null,
            // An empty line would be no row at all.
            empty_line: "\"\"",
            options: text::options(),
        };
        format.lines(batch, |bytes, field, text| {
            self.has_blurred_null |= text.is_empty() && self.null.is_empty();
            let guards_formulas = self.for_spreadsheet && !field.data_type().is_numeric();
            push(bytes, text, guards_formulas);
            Ok(())
        })
    }
}

fn push(bytes: &mut Vec<u8>, text: &str, guards_formulas: bool) {
    let is_formula = guards_formulas && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula || text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        let guard = if is_formula { "'" } else { "" };
        bytes.extend(format!("\"{guard}{}\"", text.replace('"', "\"\"")).bytes());
    } else {
        bytes.extend(text.bytes());
    }
}
