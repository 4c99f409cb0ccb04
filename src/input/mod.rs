//! Any input to Arrow batches.
//!
//! [`reader`] opens an [`Input`] and hands each file to the module of its format. Readers of text give
//! columns of text. Turning those into the table's types is the job of [`convert`] alone, so that every
//! format is held to the same rules.

mod change_log;
pub(crate) mod convert;
mod decoder;
mod delimited;
pub(crate) mod files;
pub(crate) mod guess;
mod hive;
mod ipc;
mod json;
mod json_value;
pub(crate) mod keys;
mod options;
mod orc;
mod origin;
mod parquet;
pub(crate) mod raw;
pub(crate) mod reader;
pub(crate) mod recipe;
mod stream;
mod text;

pub use self::options::{InputFormat, ReadOptions};
pub use self::origin::Input;
