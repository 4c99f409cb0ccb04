//! What a `sync` is told.

use std::time::Duration;

use crate::load::options::LoadOptions;

/// Options for one run of [`Table::sync`](crate::Table::sync).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SyncOptions {
    /// What the run's loads are told. [`LoadOptions::at`] is the time of the run.
    pub load: LoadOptions,
    /// Read every row, as the first run does.
    pub full: bool,
    /// How far before the watermark to read, for transactions that commit late. An hour by default.
    pub overlap: Option<Duration>,
    /// Skip the scan of the keys, which finds deletes and the rows that the table lacks.
    pub no_deletes: bool,
}

impl SyncOptions {
    /// Sets [`Self::load`].
    #[must_use]
    pub fn with_load(mut self, load: LoadOptions) -> Self {
        self.load = load;
        self
    }

    /// Sets [`Self::full`].
    #[must_use]
    pub fn with_full(mut self, full: bool) -> Self {
        self.full = full;
        self
    }

    /// Sets [`Self::overlap`].
    #[must_use]
    pub fn with_overlap(mut self, overlap: Duration) -> Self {
        self.overlap = Some(overlap);
        self
    }

    /// Sets [`Self::no_deletes`].
    #[must_use]
    pub fn with_no_deletes(mut self, no_deletes: bool) -> Self {
        self.no_deletes = no_deletes;
        self
    }
}
