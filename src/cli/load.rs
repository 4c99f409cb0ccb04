//! `snapshot`, `apply`, `import` and `init`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use clap::Args;

use super::console::Console;
use super::flags::{ReadFlags, RowFlags, TableFlags, Target};
use crate::error::listed;
use crate::model::ledger::Kind;
use crate::{Input, LoadOptions, LoadReport, MaxDeletes, Result, Table, Time};

#[derive(Args)]
pub(super) struct Load {
    #[command(flatten)]
    target: Target,
    /// Files, folders, globs, s3:// URLs, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The time of a snapshot, or of changes that have none of their own [default: today, or now at timestamp grain; for an import, its latest start or end]
    #[arg(long, value_name = "TIME")]
    at: Option<Time>,
    /// One load for each date in the inputs' paths, such as 2024-04-07.csv or dt=20240407/, oldest first
    #[arg(long, conflicts_with = "at")]
    dated: bool,
    /// How many rows a snapshot or an increment may delete [default: a snapshot may not be empty, nor lack both over 10% and over 100 rows]
    #[arg(long, value_name = "N|P%")]
    max_deletes: Option<MaxDeletes>,
    /// Accept times that are more than a day ahead
    #[arg(long)]
    allow_future: bool,
    /// Withdraw the other loads of the same kind and --at
    #[arg(long)]
    replace: bool,
    /// Let --replace withdraw several loads of one date
    #[arg(long, short)]
    yes: bool,
    /// Accept columns that came or went, and widen types without loss
    #[arg(long)]
    evolve: bool,
    /// Report what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep replaced files this long, such as 2h, for readers that follow the Delta log
    #[arg(long, value_name = "DURATION")]
    retain: Option<humantime::Duration>,
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    read: ReadFlags,
}

#[derive(Args)]
pub(super) struct Import {
    /// End each overlapping version at the next start, and drop exact copies
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub load: Load,
}

impl Load {
    pub(super) async fn run(self, kind: Kind, repair: bool, console: &mut Console) -> Result<()> {
        if kind == Kind::Import && (self.dated || self.replace) {
            crate::error::refuse!(
                "an import is one load that starts a table, so it takes neither --dated nor --replace"
            );
        }
        let mut table = Table::open_or_create(&self.target.table, self.table.options())
            .await?
            .with_resources(console.resources.clone());
        let input = Input::files(&self.inputs, self.read.options());
        let loads = if self.dated {
            input
                .by_date()
                .await?
                .into_iter()
                .map(|(date, input)| (Some(date), input))
                .collect()
        } else {
            vec![(self.at, input)]
        };
        let Self {
            max_deletes,
            allow_future,
            replace,
            yes: replace_several,
            evolve,
            dry_run,
            retain,
            ..
        } = self;
        let mut options = LoadOptions {
            max_deletes,
            allow_future,
            replace,
            replace_several,
            evolve,
            repair,
            dry_run,
            retain: retain.map(Into::into),
            ..self.rows.options()
        };

        let (mut reports, mut outcome, is_series) = (Vec::new(), Ok(()), loads.len() > 1);
        for (at, input) in loads {
            options.at = at;
            let existed = table.exists();
            let report = match kind {
                Kind::Snapshot => table.snapshot(input, &options).await,
                Kind::Import => table.import(input, &options).await,
                _ => table.apply(input, &options).await,
            };
            match report {
                Ok(report) => {
                    console.notes(
                        (!existed && table.exists())
                            .then(|| format!("created the table {}", self.target.table.display())),
                    );
                    console.notes(notes(&report, dry_run));
                    reports.push(report);
                }
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
        }
        if reports.is_empty() {
            return outcome;
        }
        let each = if is_series {
            "; each date is measured against the table as it is now"
        } else {
            ""
        };
        console.notes(dry_run.then(|| format!("dry run: nothing was changed{each}")));
        // The dates before a refused one have landed, and are reported.
        let printed = console.batch(&rows(&reports)?);
        console.is_whole = printed.is_ok();
        outcome.and(printed)
    }
}

fn notes(report: &LoadReport, is_dry_run: bool) -> impl Iterator<Item = String> {
    let skipped = report.skipped.then(|| {
        format!(
            "skipped: this repeats load {}, which is already in the table",
            report.load
        )
    });
    let verb = if is_dry_run {
        "would replace"
    } else {
        "replaced"
    };
    let replaced =
        (!report.replaced.is_empty()).then(|| format!("{verb} load {}", listed(&report.replaced)));
    skipped
        .into_iter()
        .chain(replaced)
        .chain(report.notes.clone())
}

fn rows(reports: &[LoadReport]) -> Result<RecordBatch> {
    let column = |pick: fn(&LoadReport) -> u64| {
        Arc::new(UInt64Array::from_iter_values(reports.iter().map(pick))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("load", column(|report| report.load)),
        ("inserted", column(|report| report.inserted)),
        ("updated", column(|report| report.updated)),
        ("deleted", column(|report| report.deleted)),
        ("unchanged", column(|report| report.unchanged)),
        ("late", column(|report| report.late)),
    ])?)
}

#[derive(Args)]
pub(super) struct Init {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    table: TableFlags,
}

impl Init {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let table = Table::open_or_create(&self.target.table, self.table.options()).await?;
        let (existed, shown) = (table.exists(), self.target.table.display());
        table.init().await?;
        console.notes([if existed {
            format!("the table {shown} exists already, with these options")
        } else {
            format!("created the table {shown}")
        }]);
        Ok(())
    }
}
