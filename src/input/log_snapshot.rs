//! Where a snapshot begins and ends in a change log.

use serde::{Deserialize, Serialize};

/// An end of a snapshot in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Edge {
    First,
    Last,
}

/// The line with which a snapshot begins or ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SnapshotEdge {
    pub(super) time: i64,
    /// The bytes of a [`LogPlace`](crate::model::log_place::LogPlace).
    pub(super) place: Vec<u8>,
    pub(super) edge: Edge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LogSnapshot {
    /// `None` if an earlier load has its first rows.
    pub(super) first: Option<SnapshotEdge>,
    pub(super) last: SnapshotEdge,
}
