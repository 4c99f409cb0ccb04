//! Drafts, the log, the state and the sweep: how a write becomes the table.

pub(crate) mod delta;
pub(crate) mod draft;
pub(crate) mod durable;
pub(crate) mod erased;
pub(crate) mod log;
pub(crate) mod state;
pub(crate) mod sweep;
