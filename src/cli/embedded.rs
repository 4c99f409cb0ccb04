//! The commands for a program that runs them within itself, as the Python package does. So there is one
//! definition of each option and each result.

use std::ffi::OsString;

use arrow::array::RecordBatch;
use clap::{Arg, ArgAction, CommandFactory, Parser};

use super::console::{self, Console};
use super::grid;
pub use super::host::{Event, Host, Query, Rows};
use super::screen::Screen;
use super::{Arguments, Command, secrets};
use crate::error::refusal;
use crate::{Error, Location, Result, Table};

/// One option of a command.
pub struct Flag {
    /// Without its dashes.
    pub name: String,
    /// Such as `COLS`; `None` for a switch.
    pub value: Option<String>,
    /// Whether it means something without a value.
    pub stands_alone: bool,
    /// Whether it may be given several times.
    pub repeats: bool,
    /// What it does.
    pub help: String,
}

impl Flag {
    fn of(argument: &Arg) -> Option<Self> {
        let takes_value = argument.get_action().takes_values();
        let value = argument.get_value_names().and_then(<[_]>::first);
        let is_optional = argument.get_num_args().is_some_and(|n| n.min_values() == 0);
        Some(Self {
            name: argument.get_long()?.into(),
            value: takes_value.then(|| value.map(ToString::to_string).unwrap_or_default()),
            stands_alone: !takes_value || is_optional,
            repeats: matches!(argument.get_action(), ArgAction::Append),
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

/// Runs the command in `words`, which start with its name. It changes nothing of the process.
pub async fn run(words: Vec<OsString>, host: Host) -> Result<()> {
    let Arguments {
        command,
        everywhere,
    } = Arguments::try_parse_from(["zipper".into()].into_iter().chain(words)).map_err(misuse)?;
    let cancellation = host.cancellation.clone();
    let mut console = Console::hosted(everywhere, host)?;
    // DataFusion stops when it is dropped. Any other command watches the token, and tidies up first.
    if matches!(command, Command::Sql(_)) {
        let outcome = cancellation.run_until_cancelled(command.run(&mut console));
        return outcome.await.ok_or_else(Error::cancelled)?;
    }
    command.run(&mut console).await
}

/// The first paragraph; the others are about typing a command.
fn misuse(error: clap::Error) -> Error {
    let text = secrets::hide(&error.to_string());
    let first = text.split("\n\n").next().unwrap_or_default();
    let lines: Vec<_> = first.lines().map(str::trim).collect();
    refusal!("{}", lines.join(" ").trim_start_matches("error: "))
}

/// The key columns of the table at a location, if there is one.
pub async fn key_of(location: Location) -> Result<Option<Vec<String>>> {
    let table = Table::open_if_there(location).await?;
    Ok(table.map(|table| table.key().to_vec()))
}

/// Whether the library has started threads that outlast the caller's runtime.
pub fn has_lasting_threads() -> bool {
    crate::storage::has_hdfs_threads()
}

/// An error's message, with options named by their flags.
pub fn message(error: &Error) -> String {
    crate::spell_options(&error.to_string(), console::flag)
}

/// Rows as a terminal shows them, and the number of columns for which there was no room.
pub fn drawn(rows: &RecordBatch, width: usize) -> Result<(String, usize)> {
    let fitted = Screen::of(rows)?.fit(width);
    let plain = ::console::strip_ansi_codes(&fitted.text);
    Ok((plain.into_owned(), fitted.left_out))
}

/// Each row's values as text.
pub fn cells(rows: &RecordBatch) -> Result<Vec<Vec<String>>> {
    grid::cells(rows)
}
