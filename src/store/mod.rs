//! Data files, the end-column splice, the journal and commits. `docs/format.md` describes the bytes.
//!
//! Everything here blocks, and runs on worker threads; object stores are reached through the
//! caller's Tokio runtime.

pub(crate) mod commit;
pub(crate) mod file;
pub(crate) mod names;
pub(crate) mod ranges;
pub(crate) mod shuffle;
pub(crate) mod sink;
pub(crate) mod workspace;
