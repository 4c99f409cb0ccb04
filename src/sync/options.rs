//! What a `sync` is told.

use std::time::Duration;

use crate::load::options::LoadOptions;

/// Options for one run of [`Table::sync`](crate::Table::sync).
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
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
