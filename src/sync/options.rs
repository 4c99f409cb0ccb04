//! What a `sync` is told.

use std::time::Duration;

use crate::load::options::LoadOptions;

/// Options for one run of [`Table::sync`](crate::Table::sync).
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct SyncOptions {
    /// What the run's loads are told. [`LoadOptions::at`] is the time of the run.
    pub load: LoadOptions,
    /// Compare every row, whatever the server or the time column says of which have changed.
    pub full: bool,
    /// Read only the rows whose time has moved, and so miss an update that leaves it alone.
    pub trust_time: bool,
    /// How far before the watermark to read, an hour by default. It implies `trust_time`.
    pub overlap: Option<Duration>,
    /// Skip the scan of the keys, which finds deletes and slow transactions. It implies `trust_time`.
    pub no_deletes: bool,
}
