//! What `alter` is told.

use crate::model::compat::Compat;

/// Changes to a table's columns, which land in one commit.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Alteration {
    /// Each old name with its new one. An input that has only the old name still loads.
    pub rename: Vec<(String, String)>,
    /// Columns to add, as in `CREATE TABLE`. A load may lack them.
    pub add: Option<String>,
    /// A SQL value that the added column has in all of history, and wherever a load lacks it.
    pub default: Option<String>,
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
        !self.drop.is_empty() || !self.ignore.is_empty()
    }
}
