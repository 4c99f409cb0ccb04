//! Data files, the end-column splice, the journal and commits. `docs/format.md` describes the bytes.
//!
//! Everything here blocks, and runs on worker threads; object stores are reached through the
//! caller's Tokio runtime.

pub(crate) mod assemble;
pub(crate) mod data_file;
mod days;
pub(crate) mod delta;
pub(crate) mod draft;
pub(crate) mod durable;
pub(crate) mod encode;
pub(crate) mod erased;
pub(crate) mod journal;
pub(crate) mod location;
pub(crate) mod log;
pub(crate) mod names;
mod pages;
pub(crate) mod ranges;
pub(crate) mod resources;
pub(crate) mod rewrite;
pub(crate) mod rows;
pub(crate) mod scratch;
pub(crate) mod sink;
pub(crate) mod site;
pub(crate) mod state;
pub(crate) mod storage;
pub(crate) mod sweep;
mod texts;
