//! Which columns a load's updates changed, going by a sample, for the refusal of too many.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use super::values::RangeValues;
use crate::error::Result;
use crate::model::fact::Row;
use crate::model::layout::Layout;

pub(super) const SAMPLED_IN_A_RANGE: usize = 200;
const MOST_COLUMNS_NAMED: usize = 3;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UpdateSample {
    rows: u64,
    /// By name, the rows in which a column changed, and one of those changes.
    columns: BTreeMap<String, (u64, String)>,
}

impl UpdateSample {
    /// Each update comes with the row of `keys` that has its key.
    pub(super) fn take(
        layout: &Layout,
        values: &mut RangeValues<'_>,
        keys: &[ArrayRef],
        updates: &[(usize, [Row; 2])],
    ) -> Result<Self> {
        let compared = &layout.compared_columns;
        let [old, new] = [0, 1].map(|side| {
            let places: Vec<_> = updates.iter().map(|(_, rows)| rows[side].place).collect();
            values.fetch(&places, compared)?;
            values.gather(&places, compared)
        });
        let mut columns = BTreeMap::new();
        for ((column, old), new) in compared.iter().zip(old?).zip(new?) {
            let hashes =
                |values| layout.hash_values(std::slice::from_ref(column), [values], updates.len());
            let (before, after) = (hashes(&old)?, hashes(&new)?);
            let mut changed = (0..updates.len()).filter(|row| before[*row] != after[*row]);
            if let Some(row) = changed.next() {
                let key = layout.codec.describe(keys, updates[row].0);
                let example = format!("{} to {} for {key}", shown(&old, row)?, shown(&new, row)?);
                let name = layout.settings.columns[*column].name.clone();
                columns.insert(name, (1 + changed.count() as u64, example));
            }
        }
        let rows = updates.len() as u64;
        Ok(Self { rows, columns })
    }

    pub(super) fn extend(&mut self, next: Self) {
        self.rows += next.rows;
        for (name, (count, example)) in next.columns {
            self.columns.entry(name).or_insert((0, example)).0 += count;
        }
    }

    /// The columns that changed most, each with words about it.
    pub(crate) fn most_changed(&self) -> Vec<(&str, String)> {
        let mut columns: Vec<_> = self.columns.iter().collect();
        columns.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        let most = columns.into_iter().take(MOST_COLUMNS_NAMED);
        most.map(|(name, (count, example))| {
            let words = format!(
                "'{name}' changed in {count} of {} that were sampled, as from {example}",
                self.rows
            );
            (name.as_str(), words)
        })
        .collect()
    }
}

fn shown(values: &ArrayRef, row: usize) -> Result<String> {
    Ok(match values.is_null(row) {
        true => "NULL".into(),
        false => format!("'{:.80}'", array_value_to_string(values, row)?),
    })
}
