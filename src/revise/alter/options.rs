//! What `alter` is told.

use crate::model::compat::Compat;

/// Changes to a table's columns, which land in one commit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
}

impl Alteration {
    /// Adds a pair of names to [`Self::rename`].
    #[must_use]
    pub fn with_rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.rename.push((old.into(), new.into()));
        self
    }

    /// Sets [`Self::add`].
    #[must_use]
    pub fn with_add(mut self, columns: impl Into<String>) -> Self {
        self.add = Some(columns.into());
        self
    }

    /// Sets [`Self::default`](field@Self::default).
    #[must_use]
    pub fn with_default(mut self, value: impl Into<String>) -> Self {
        self.default = Some(value.into());
        self
    }

    /// Sets [`Self::drop`].
    #[must_use]
    pub fn with_drop(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.drop = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`Self::ignore`].
    #[must_use]
    pub fn with_ignore(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ignore = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`Self::track`].
    #[must_use]
    pub fn with_track(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.track = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`Self::compat`].
    #[must_use]
    pub fn with_compat(mut self, compat: Compat) -> Self {
        self.compat = Some(compat);
        self
    }

    /// Sets [`Self::forget_options`].
    #[must_use]
    pub fn with_forget_options(mut self, forget_options: bool) -> Self {
        self.forget_options = forget_options;
        self
    }

    pub(crate) fn loses_detail(&self) -> bool {
        !self.drop.is_empty() || !self.ignore.is_empty()
    }
}
