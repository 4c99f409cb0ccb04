//! Rows as aligned text. Widths are those on the screen, so Chinese text lines up.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::ArrayFormatter;
use console::{measure_text_width, style, truncate_str};

use crate::Result;
use crate::output::text;

const TERMINAL_CELL_WIDTH: usize = 60;

pub(super) struct Grid {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
    is_number: Vec<bool>,
    is_terminal: bool,
}

/// Text with its control characters spelled out.
pub(super) fn printable(text: &str) -> String {
    if !text.contains(char::is_control) {
        return text.to_owned();
    }
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().collect()
            } else {
                String::from(c)
            }
        })
        .collect()
}

/// Each row's values as text.
pub(super) fn cells(batch: &RecordBatch, is_terminal: bool) -> Result<Vec<Vec<String>>> {
    let options = text::options().with_null("NULL");
    let formatters = batch
        .columns()
        .iter()
        .map(|values| ArrayFormatter::try_new(values, &options))
        .collect::<Result<Vec<_>, _>>()?;
    // A plan, for one, is a single long cell that is no use cut.
    let most = if is_terminal && batch.num_columns() > 2 {
        TERMINAL_CELL_WIDTH
    } else {
        usize::MAX
    };
    let cell = |formatter: &ArrayFormatter<'_>, row| {
        Ok(truncate_str(
            &printable(&formatter.value(row).try_to_string()?),
            most,
            "…",
        )
        .into_owned())
    };
    (0..batch.num_rows())
        .map(|row| {
            formatters
                .iter()
                .map(|formatter| cell(formatter, row))
                .collect()
        })
        .collect()
}

impl Grid {
    pub(super) fn new(schema: &Schema, batches: &[RecordBatch], is_terminal: bool) -> Result<Self> {
        let rows = batches
            .iter()
            .map(|batch| cells(batch, is_terminal))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let grid = Self::of(
            schema
                .fields()
                .iter()
                .map(|field| printable(field.name()))
                .collect(),
            rows,
            is_terminal,
        );
        Ok(Self {
            is_number: schema
                .fields()
                .iter()
                .map(|field| field.data_type().is_numeric())
                .collect(),
            ..grid
        })
    }

    /// Cells may be coloured.
    pub(super) fn of(header: Vec<String>, rows: Vec<Vec<String>>, is_terminal: bool) -> Self {
        let width = |column: usize| {
            rows.iter()
                .chain([&header])
                .filter_map(|row| row.get(column))
                .map(|cell| measure_text_width(cell))
                .max()
                .unwrap_or(0)
        };
        Self {
            widths: (0..header.len()).map(width).collect(),
            is_number: vec![false; header.len()],
            header,
            rows,
            is_terminal,
        }
    }

    pub(super) fn whole(&self) -> String {
        let header: Vec<_> = self
            .header
            .iter()
            .map(|name| {
                if self.is_terminal {
                    style(name).bold().to_string()
                } else {
                    name.clone()
                }
            })
            .collect();
        let rule: Vec<_> = self.widths.iter().map(|width| "-".repeat(*width)).collect();
        [&header, &rule]
            .into_iter()
            .chain(&self.rows)
            .map(|row| self.line(row))
            .collect()
    }

    /// Further rows, at the widths of the first.
    pub(super) fn more(&self, batch: &RecordBatch) -> Result<String> {
        Ok(cells(batch, self.is_terminal)?
            .iter()
            .map(|row| self.line(row))
            .collect())
    }

    fn line(&self, cells: &[String]) -> String {
        let pad = |(column, cell): (usize, &String)| {
            let padding = " ".repeat(self.widths[column].saturating_sub(measure_text_width(cell)));
            if self.is_number[column] {
                padding + cell
            } else {
                format!("{cell}{padding}")
            }
        };
        cells
            .iter()
            .enumerate()
            .map(pad)
            .collect::<Vec<_>>()
            .join("  ")
            .trim_end()
            .to_owned()
            + "\n"
    }
}
