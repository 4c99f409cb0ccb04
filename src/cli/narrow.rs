//! `--where`, `--select` and `--limit`, for the commands that print a table's rows.

use clap::Args;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::ident;

use super::flags;
use crate::Result;
use crate::error::refusal;
use crate::model::expression::Expression;
use crate::model::same_name;

#[derive(Args)]
pub(super) struct Narrow {
    /// Only the rows that meet this condition
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
    /// Only these columns, in this order
    #[arg(long, value_name = "COLS")]
    select: Vec<String>,
    /// Only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

impl Narrow {
    pub(super) fn selects(&self) -> bool {
        !self.select.is_empty()
    }

    pub(super) fn is_given(&self) -> bool {
        self.selects() || self.filter.is_some() || self.limit.is_some()
    }

    /// The rows keep their order.
    pub(super) fn apply(&self, mut frame: DataFrame) -> Result<DataFrame> {
        if let Some(filter) = &self.filter {
            let (state, _) = frame.clone().into_parts();
            let condition = Expression::new("--where", filter)?.plan(&state, frame.schema())?;
            frame = frame.filter(condition)?;
        }
        if let Some(limit) = self.limit {
            frame = frame.limit(0, Some(limit as usize))?;
        }
        if !self.selects() {
            return Ok(frame);
        }
        let known: Vec<_> = frame
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        let mut columns = Vec::new();
        for name in flags::names(&self.select) {
            let column = known
                .iter()
                .find(|known| same_name(known, &name))
                .map(ident);
            let column = column.ok_or_else(|| {
                refusal!(
                    "--select: there is no column '{name}', only {}",
                    known.join(", ")
                )
                .in_column(&name)
            })?;
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        Ok(frame.select(columns)?)
    }
}

/// Sorts by the key, the start and the end.
pub(super) fn by_key_and_time(table: &crate::Table, versions: DataFrame) -> Result<DataFrame> {
    let layout = table.layout()?;
    let columns = layout
        .key_columns
        .iter()
        .copied()
        .chain([layout.start(), layout.end()]);
    let names = columns.map(|column| layout.history.field(column).name());
    Ok(versions.sort_by(names.map(ident).collect())?)
}
