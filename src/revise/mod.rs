//! Changing a table without new rows: undo, rollback, erase, expire and compact.

pub(crate) mod alter;
pub(crate) mod compact;
pub(crate) mod forget;
pub(crate) mod withdraw;
