//! What a load did to its rows on their way in, kept so that the next load cannot forget it.

use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::settings::Settings;
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RowRules {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_when: Option<String>,
}

impl RowRules {
    /// Makes each name mean in `new` the column that it meant in `old`.
    pub(crate) fn follow(&mut self, old: &Settings, new: &Settings) -> Result<()> {
        let renamed = |name: &str| old.name_in(new, name);
        for (name, _) in &mut self.set {
            *name = renamed(name).map_or(name.clone(), Into::into);
        }
        let sets = self.set.iter_mut().map(|(_, text)| text);
        for text in sets.chain(&mut self.filter).chain(&mut self.deleted_when) {
            *text = Expression::new("a rule", text)?.respelled(renamed)?;
        }
        Ok(())
    }
}
