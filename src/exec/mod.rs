//! Running plans: the threads, memory and progress of one command.

pub(crate) mod context;
pub(crate) mod explain;
pub(crate) mod remote;
pub(crate) mod resources;
pub(crate) mod rows;
pub(crate) mod shortcut;
