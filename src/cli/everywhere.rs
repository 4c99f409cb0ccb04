//! The flags that every command takes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::error::{refusal, refuse};
use crate::{Resources, Result};

const LEAST_MEMORY: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
    Parquet,
    Hive,
}

#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub(super) struct Everywhere {
    /// How rows are written [default: table, or what --output ends in; parquet for export]
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<Format>,
    /// Write the result to a file
    #[arg(long, short, global = true, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// In CSV, keep cells such as =1+1 as text and mark the file as UTF-8
    #[arg(long, global = true)]
    pub spreadsheet: bool,
    /// Spill to TMPDIR beyond this, such as 2GiB [default: half of the machine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// Worker threads, at most one for each 64MiB of memory [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<std::num::NonZeroUsize>,
    /// The rows that a data file should hold [default: 1048576]
    #[arg(long, global = true, value_name = "N")]
    pub file_rows: Option<std::num::NonZeroUsize>,
    /// Run a load or an sql query on the Ballista scheduler at this address
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub cluster: Option<String>,
    /// Why a write is made; `zipper log` shows it beside the user's name
    #[arg(long, global = true, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Print no progress and no notes
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

/// A size such as `2GiB`, in bytes.
pub fn memory(text: &str) -> Result<u64> {
    let size = text
        .parse::<bytesize::ByteSize>()
        .map_err(|_| refusal!("write a size such as 512MiB or 2GiB"))?
        .as_u64();
    if size < LEAST_MEMORY * 9 / 10 {
        refuse!("it must be at least 64MiB")
    } else {
        Ok(size)
    }
}

#[cfg(feature = "cluster")]
pub(super) fn on_cluster(resources: Resources, scheduler: &str) -> Result<Resources> {
    Ok(resources.on_cluster(scheduler))
}

#[cfg(not(feature = "cluster"))]
pub(super) fn on_cluster(_: Resources, _: &str) -> Result<Resources> {
    Err(refusal!(
        "this zipper was built without a cluster; install it with --features cluster"
    ))
}
