//! `history`. On a terminal, one key's is drawn as a timeline.

use arrow::array::RecordBatch;
use clap::Args;
use console::style;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::ident;

use super::console::{Console, TERMINAL_ROWS};
use super::flags::{self, Target};
use super::grid::{self, Grid};
use crate::model::clock::{OPEN, Tick};
use crate::model::layout::Layout;
use crate::{Result, Table, Time};

const LANE_WIDTH: usize = 24;

#[derive(Args)]
pub(super) struct History {
    #[command(flatten)]
    target: Target,
    /// One key, a value for each of its columns [default: every key]
    #[arg(value_name = "KEY_VALUE", allow_negative_numbers = true)]
    key: Vec<String>,
    /// Only the versions valid at this time or later
    #[arg(long, value_name = "TIME")]
    from: Option<Time>,
    /// Only the versions valid at this time or earlier
    #[arg(long, value_name = "TIME")]
    to: Option<Time>,
}

impl History {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = self.target.open(console).await?;
        if self.key.is_empty() {
            return console
                .frame(by_key_and_time(
                    &table,
                    table.versions(self.from, self.to).await?,
                )?)
                .await;
        }
        let versions = table
            .history_of(flags::key(&table, &self.key)?, self.from, self.to)
            .await?;
        if !console.is_for_eyes() || versions.num_rows() == 0 {
            return console.batch(&versions);
        }
        console.text(&timeline(
            &table.layout()?,
            &versions.slice(0, versions.num_rows().min(TERMINAL_ROWS)),
        )?)?;
        if versions.num_rows() > TERMINAL_ROWS {
            console.note_cut();
        }
        Ok(())
    }
}

/// Sorts by the key, and by the start and end if the frame has them.
pub(super) fn by_key_and_time(table: &Table, frame: DataFrame) -> Result<DataFrame> {
    let layout = table.layout()?;
    let fields = layout
        .key_columns
        .iter()
        .copied()
        .chain([layout.start(), layout.end()])
        .map(|column| layout.history.field(column).name());
    let order: Vec<_> = fields
        .filter(|name| frame.schema().has_column_with_unqualified_name(name))
        .map(ident)
        .collect();
    Ok(frame.sort_by(order)?)
}

/// A line a version or gap, with a bar for its time and a star on each value that changed.
fn timeline(layout: &Layout, versions: &RecordBatch) -> Result<String> {
    let (clock, cells) = (layout.clock(), grid::cells(versions, true)?);
    let (starts, ends) = (
        clock.ticks(versions.column(layout.start())),
        clock.ends(versions.column(layout.end())),
    );
    let (first, last) = (
        starts[0],
        starts
            .iter()
            .chain(&ends)
            .copied()
            .filter(|tick| *tick != OPEN)
            .max()
            .unwrap_or(starts[0]),
    );
    // The last fifth is for the open version.
    let place = |tick: Tick| {
        if tick == OPEN {
            LANE_WIDTH
        } else {
            ((tick - first) as f64 / (last - first).max(1) as f64 * LANE_WIDTH as f64 * 0.8)
                as usize
        }
    };
    let bar = |start: Tick, end: Tick, fill: &str| {
        let bar = if start == end {
            "|".into()
        } else {
            fill.repeat((place(end) - place(start)).max(1))
        };
        format!(
            "{}{bar}{}",
            " ".repeat(place(start)),
            if end == OPEN { ">" } else { "" }
        )
    };
    let values: Vec<_> = (0..layout.width())
        .filter(|column| !layout.key_columns.contains(column))
        .collect();
    let mut lines = Vec::new();
    for (row, own) in cells.iter().enumerate() {
        let before = row
            .checked_sub(1)
            .filter(|before| ends[*before] >= starts[row]);
        let cell = |&column: &usize| match before {
            Some(before)
                if versions.column(column).slice(before, 1)
                    != versions.column(column).slice(row, 1) =>
            {
                style(format!("*{}", own[column]))
                    .yellow()
                    .bold()
                    .to_string()
            }
            _ => own[column].clone(),
        };
        let head = [
            style(bar(starts[row], ends[row], "█")).green().to_string(),
            own[layout.start()].clone(),
            own[layout.end()].clone(),
        ];
        lines.push(head.into_iter().chain(values.iter().map(cell)).collect());
        let (reach, next) = (
            ends[..=row].iter().copied().max().unwrap_or(OPEN),
            starts.get(row + 1).copied(),
        );
        if let Some(next) = next.filter(|next| reach < *next) {
            lines.push(
                [bar(reach, next, "·"), clock.show(reach), "(deleted)".into()]
                    .map(|cell| style(cell).dim().to_string())
                    .into(),
            );
        }
    }
    let names = [layout.start(), layout.end()]
        .into_iter()
        .chain(values)
        .map(|column| grid::printable(layout.history.field(column).name()));
    let key = grid::printable(&layout.codec.describe(&layout.key_arrays(versions), 0));
    Ok(Grid::of([key].into_iter().chain(names).collect(), lines, true).whole())
}
