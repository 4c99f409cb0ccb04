//! What a `follow` is told.

use std::time::Duration;

/// Options for [`Table::follow`](crate::Table::follow) and [`Lake::follow`](crate::Lake::follow).
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct FollowOptions {
    /// End once it has caught up.
    pub once: bool,
    /// How often to read the log and commit, deferred. Every minute by default.
    pub every: Option<Duration>,
    /// How often to publish, as it also does when it ends. Every ten minutes by default.
    pub publish_every: Option<Duration>,
    /// Columns that are not read.
    pub exclude: Vec<String>,
    /// Accept columns that came or went, and widen types.
    pub evolve: bool,
    /// Keep the files that it replaces for so long, for readers that are still at them.
    pub retain: Option<Duration>,
}

impl FollowOptions {
    pub(crate) fn every(&self) -> Duration {
        self.every.unwrap_or(Duration::from_secs(60))
    }

    pub(crate) fn publish_every(&self) -> Duration {
        self.publish_every.unwrap_or(Duration::from_secs(600))
    }
}
