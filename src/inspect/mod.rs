//! What `status`, `log` and `verify` report.

pub(crate) mod chains;
pub(crate) mod ddl;
pub(crate) mod log;
pub(crate) mod status;
pub(crate) mod verify;
