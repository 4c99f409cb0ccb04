//! What `alter` is told.

use crate::model::compat::Compat;

/// Changes to a table's columns, which land in one commit.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Alteration {
    /// Each old name with its new one. An input that has only the old name still loads.
    pub rename: Vec<(String, String)>,
    /// Columns to add, as in `CREATE TABLE`. A load may lack them.
    pub add: Option<String>,
    /// A SQL value that the added column has in all of history, and wherever a load lacks it.
    pub default: Option<String>,
    /// Columns with their new types, as in `CREATE TABLE`. All of history is converted, exactly or not at all.
    pub r#type: Option<String>,
    /// SQL over that one column, whose result is converted in place of its values.
    pub using: Option<String>,
    /// How the text that is converted spells dates, as in [`ReadOptions`](crate::ReadOptions).
    pub date_format: Option<String>,
    /// Whether it spells numbers as `12,30`.
    pub decimal_comma: bool,
    /// The character that groups thousands in it.
    pub thousands: Option<char>,
    /// The column that dates changes from now on; empty for none.
    pub time: Option<String>,
    /// Columns to remove from all of history. Versions that differed only there become one.
    pub drop: Vec<String>,
    /// Columns that were never to open a version. Versions that differed only there become one.
    pub ignore: Vec<String>,
    /// Ignored or latest columns that are compared from now on.
    pub track: Vec<String>,
    /// Which readers the data files must suit. A change writes every one of them again.
    pub compat: Option<Compat>,
    /// Clears what [`LoadOptions::remember`](crate::LoadOptions::remember) kept.
    pub forget_options: bool,
    /// Keep the files that it replaces for so long, for readers that are still at them.
    pub retain: Option<std::time::Duration>,
}

impl Alteration {
    pub(crate) fn loses_detail(&self) -> bool {
        !self.drop.is_empty() || !self.ignore.is_empty() || self.r#type.is_some()
    }
}
