//! Rows on their way out, as files.

pub(crate) mod export;
pub(crate) mod writer;
