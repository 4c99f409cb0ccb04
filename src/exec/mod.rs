//! Running plans: the threads, memory and progress of one command.

pub(crate) mod context;
pub(crate) mod explain;
pub(crate) mod resources;
pub(crate) mod rows;
