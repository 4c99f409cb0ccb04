//! What the Python package shares with the command line: the options' help, the reading of sizes and
//! durations, and the drawing of rows.

use arrow::array::RecordBatch;
use clap::{Arg, CommandFactory};
pub use humantime::parse_duration as duration;

use super::Arguments;
pub use super::everywhere::memory;
pub use super::flags::delimiter;
pub use super::grid::cells;
use super::screen::Screen;
use crate::Result;

/// One option of a command.
pub struct Flag {
    /// Without its dashes.
    pub name: String,
    /// Such as `COLS`; `None` for a switch.
    pub value: Option<String>,
    /// What it does.
    pub help: String,
}

impl Flag {
    fn of(argument: &Arg) -> Option<Self> {
        let takes_value = argument.get_action().takes_values();
        let value = argument.get_value_names().and_then(<[_]>::first);
        Some(Self {
            name: argument.get_long()?.into(),
            value: takes_value.then(|| value.map(ToString::to_string).unwrap_or_default()),
            help: argument.get_help()?.to_string(),
        })
    }
}

/// Each command's name and options.
pub fn commands() -> Vec<(String, Vec<Flag>)> {
    let root = Arguments::command();
    let describe = |command: &clap::Command| {
        let arguments = command.get_arguments().chain(root.get_arguments());
        let flags = arguments.filter_map(Flag::of).collect();
        (command.get_name().to_owned(), flags)
    };
    root.get_subcommands().map(describe).collect()
}

/// Whether the library has started threads that outlast the caller's runtime.
pub fn has_lasting_threads() -> bool {
    crate::storage::has_hdfs_threads()
}

/// Rows as a terminal shows them, and the number of columns for which there was no room.
pub fn drawn(rows: &RecordBatch, width: usize) -> Result<(String, usize)> {
    let fitted = Screen::of(rows)?.fit(width);
    let plain = ::console::strip_ansi_codes(&fitted.text);
    Ok((plain.into_owned(), fitted.left_out))
}
