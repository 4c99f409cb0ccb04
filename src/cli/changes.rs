//! `changes` and `diff`. On a terminal, a diff shows old → new for just the columns that changed.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use clap::Args;
use console::style;
use datafusion::dataframe::DataFrame;

use super::console::{Console, TERMINAL_ROWS};
use super::flags::Target;
use super::grid::{self, Grid};
use crate::model::layout::Layout;
use crate::{Result, Time};

/// `_change` and `_changed` come before the row.
const ROW_STARTS_AT: usize = 2;

#[derive(Args)]
pub(super) struct Period {
    #[command(flatten)]
    target: Target,
    /// The first time, such as 2024-04-01
    from: Time,
    /// The last time, which is included
    to: Time,
}

impl Period {
    pub(super) async fn changes(self, console: &mut Console) -> Result<()> {
        let frame = self
            .target
            .open(console)
            .await?
            .changes(self.from, self.to)
            .await?;
        console.frame(frame).await
    }

    pub(super) async fn diff(self, console: &mut Console) -> Result<()> {
        let table = self.target.open(console).await?;
        let frame = table.diff(self.from, self.to).await?;
        if !console.is_for_eyes() {
            return console.frame(frame).await;
        }
        // The diff the other way has the same keys in the same order, with the old values.
        let (new, old) = (
            first_rows(console, frame).await?,
            first_rows(console, table.diff(self.to, self.from).await?).await?,
        );
        console.text(&side_by_side(&table.layout()?, &old, &new)?)?;
        match new.num_rows() {
            0 => console.notes(["nothing differs"]),
            rows if rows > TERMINAL_ROWS => console.note_cut(),
            _ => {}
        }
        Ok(())
    }
}

async fn first_rows(console: &Console, frame: DataFrame) -> Result<RecordBatch> {
    let schema = frame.schema().inner().clone();
    let batches = console.limited(frame)?.collect().await?;
    Ok(concat_batches(
        &batches.first().map_or(schema, RecordBatch::schema),
        &batches,
    )?)
}

fn side_by_side(layout: &Layout, old: &RecordBatch, new: &RecordBatch) -> Result<String> {
    let name = |column: usize| grid::printable(layout.source.field(column).name());
    let (changed, mut lines) = (cast(new.column(1), &DataType::Utf8)?, Vec::new());
    for (row, (was, is)) in grid::cells(old, true)?
        .iter()
        .zip(&grid::cells(new, true)?)
        .enumerate()
        .take(TERMINAL_ROWS)
    {
        let (change, was, is) = (is[0].as_str(), &was[ROW_STARTS_AT..], &is[ROW_STARTS_AT..]);
        let changed = format!(",{},", changed.as_string::<i32>().value(row));
        let values = (0..layout.width()).filter(|column| !layout.key_columns.contains(column));
        let (mark, details): (_, Vec<_>) = match change {
            "update" => {
                let values = values.filter(|column| {
                    changed.contains(&format!(",{},", layout.source.field(*column).name()))
                });
                (
                    style("~").yellow(),
                    values
                        .map(|column| {
                            format!(
                                "{}: {} → {}",
                                name(column),
                                style(&was[column]).red(),
                                style(&is[column]).green()
                            )
                        })
                        .collect(),
                )
            }
            other => (
                if other == "insert" {
                    style("+").green()
                } else {
                    style("-").red()
                },
                values
                    .map(|column| format!("{}: {}", name(column), is[column]))
                    .collect(),
            ),
        };
        let key = layout.key_columns.iter().map(|column| is[*column].clone());
        lines.push(
            [mark.to_string()]
                .into_iter()
                .chain(key)
                .chain([details.join(", ")])
                .collect(),
        );
    }
    let header = [String::new()]
        .into_iter()
        .chain(layout.key_columns.iter().map(|column| name(*column)))
        .chain(["values".into()]);
    Ok(Grid::of(header.collect(), lines, true).whole())
}
