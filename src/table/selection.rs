//! The questions that people read: their rows are sorted, and can be narrowed.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::ident;
use serde::Deserialize;

use super::Table;
use crate::error::{Result, refusal, refuse};
use crate::model::expression::Expression;
use crate::model::same_name;
use crate::model::time::Time;

/// Which rows and columns of an answer are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// Only the rows that meet this SQL condition.
    pub filter: Option<String>,
    /// Only these columns, in this order.
    pub select: Vec<String>,
    /// Only so many rows.
    pub limit: Option<u32>,
}

/// Options for [`Table::show`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ShowOptions {
    /// The time to show. By default, now.
    pub at: Option<Time>,
    /// Add each row's start and end.
    pub versions: bool,
    /// Leave the rows in no order, which lets them stream.
    pub unsorted: bool,
    /// The rows and columns that are wanted.
    pub selection: Selection,
}

impl Selection {
    /// Narrows a frame. Its rows keep their order.
    pub fn apply(&self, mut frame: DataFrame) -> Result<DataFrame> {
        if let Some(filter) = &self.filter {
            let (state, _) = frame.clone().into_parts();
            let condition = Expression::new("[`filter`]", filter)?.plan(&state, frame.schema())?;
            frame = frame.filter(condition)?;
        }
        if let Some(limit) = self.limit {
            frame = frame.limit(0, Some(limit as usize))?;
        }
        if self.select.is_empty() {
            return Ok(frame);
        }
        let known = frame.schema().fields().iter();
        let known: Vec<_> = known.map(|field| field.name().clone()).collect();
        let mut columns = Vec::new();
        for name in &self.select {
            let column = known.iter().find(|known| same_name(known, name)).map(ident);
            let column = column.ok_or_else(|| {
                let known = known.join(", ");
                refusal!("[`select`]: there is no column '{name}', only {known}").in_column(name)
            })?;
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        Ok(frame.select(columns)?)
    }
}

impl Table {
    /// The rows valid at a time, by key.
    pub async fn show(&self, options: &ShowOptions) -> Result<DataFrame> {
        let at = options.at.unwrap_or_else(|| chrono::Utc::now().into());
        let mut rows = self.versions_at(at).await?;
        if !options.unsorted {
            rows = self.by_key_and_time(rows)?;
        }
        let (rows, source) = (options.selection.apply(rows)?, self.layout()?.source);
        // A table that has no columns yet still has its start and end to show.
        if options.versions || !options.selection.select.is_empty() || source.fields().is_empty() {
            return Ok(rows);
        }
        Ok(rows.select(source.fields().iter().map(|field| ident(field.name())))?)
    }

    /// As [`Table::versions`], by key and time: those of the one key in `key`, or else all.
    pub async fn history(
        &self,
        key: Option<RecordBatch>,
        from: Option<Time>,
        to: Option<Time>,
    ) -> Result<DataFrame> {
        self.by_key_and_time(match key {
            Some(key) => self
                .context()?
                .read_batch(self.history_of(key, from, to).await?)?,
            None => self.versions(from, to).await?,
        })
    }

    /// One key as a row, from the text of each of its columns.
    pub fn key_from(&self, values: &[String]) -> Result<RecordBatch> {
        if values.len() != self.key().len() {
            refuse!(
                "the key is ({}), so give one value for each of its columns, not {}",
                self.key().join(", "),
                values.len()
            );
        }
        let column = |value: &String| Arc::new(StringArray::from(vec![value.as_str()])) as ArrayRef;
        let columns = self.key().iter().zip(values.iter().map(column));
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    fn by_key_and_time(&self, versions: DataFrame) -> Result<DataFrame> {
        let layout = self.layout()?;
        let columns = layout
            .key_columns
            .iter()
            .copied()
            .chain([layout.start(), layout.end()]);
        let names = columns.map(|column| layout.history.field(column).name());
        Ok(versions.sort_by(names.map(ident).collect())?)
    }
}
