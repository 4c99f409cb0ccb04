//! `snapshot`, `apply`, `import` and `init`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use clap::Args;

use super::console::Console;
use super::explain::ExplainFlag;
use super::flags::{ReadFlags, RowFlags, TableFlags, Target, unquoted};
use crate::error::listed;
use crate::model::ledger::Kind;
use crate::{
    Explain, Input, LoadOptions, LoadReport, MaxDeletes, MaxUpdates, Mode, Partial, Result, Table,
    Time,
};

#[derive(Args)]
struct Load {
    #[command(flatten)]
    target: Target,
    /// Files, folders, globs, s3:// or hdfs:// URLs, - for standard input, or a postgres:// or mysql:// URL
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
    /// Commit without rewriting any data file; other engines see it after `zipper publish`
    #[arg(long)]
    defer: bool,
    #[command(flatten)]
    explain: ExplainFlag,
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    rows: RowFlags,
    #[command(flatten)]
    read: ReadFlags,
}

// For the loads that come every night. A doc comment here would become the commands' own.
#[derive(Args)]
struct Nightly {
    /// How many rows a load may update; the refusal names the columns that changed most
    #[arg(long, value_name = "N|P%")]
    max_updates: Option<MaxUpdates>,
    /// Keep the options for reading files and mending rows as this command's defaults for the table
    #[arg(long)]
    remember: bool,
}

impl Nightly {
    fn options(self) -> LoadOptions {
        LoadOptions {
            max_updates: self.max_updates,
            remember: self.remember,
            ..LoadOptions::default()
        }
    }
}

#[derive(Args)]
pub(super) struct Snapshot {
    /// Delete the keys that the input lacks, and change nothing else
    #[arg(long)]
    keys_only: bool,
    /// The input has only the rows that meet this condition, so it deletes no others
    #[arg(long, value_name = "SQL")]
    scope: Option<String>,
    /// One snapshot for each date in this column, oldest first; the column is not stored
    #[arg(long, value_name = "COL", conflicts_with_all = ["at", "dated"])]
    dated_by: Option<String>,
    #[command(flatten)]
    nightly: Nightly,
    #[command(flatten)]
    load: Load,
}

impl Snapshot {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let own = LoadOptions {
            keys_only: self.keys_only,
            scope: self.scope,
            ..self.nightly.options()
        };
        let dated_by = self.dated_by.as_deref().map(unquoted);
        self.load.run(Kind::Snapshot, own, dated_by, console).await
    }
}

#[derive(Args)]
pub(super) struct Apply {
    /// Leave the columns that a row does not hold as they were; with =nulls, those that are NULL too
    #[arg(long, value_name = "nulls", num_args = 0..=1, require_equals = true, default_missing_value = "absent")]
    partial: Option<Partial>,
    #[command(flatten)]
    nightly: Nightly,
    #[command(flatten)]
    load: Load,
}

impl Apply {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let own = LoadOptions {
            partial: self.partial,
            ..self.nightly.options()
        };
        self.load.run(Kind::Apply, own, None, console).await
    }
}

#[derive(Args)]
pub(super) struct Import {
    /// End each overlapping version at the next start, and drop exact copies
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    load: Load,
}

impl Import {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        let own = LoadOptions::default().with_repair(self.repair);
        self.load.run(Kind::Import, own, None, console).await
    }
}

impl Load {
    /// `own` has the options that only this kind of load takes.
    async fn run(
        self,
        kind: Kind,
        own: LoadOptions,
        dated_by: Option<String>,
        console: &mut Console,
    ) -> Result<()> {
        if kind == Kind::Import && (self.dated || self.replace) {
            crate::error::refuse!(
                "an import is one load that starts a table, so it takes neither --dated nor --replace"
            );
        }
        let input = console.input(&self.inputs, self.read.options())?;
        let table = Table::open_or_create_for(&self.target.table, self.table.options(), &input)
            .await?
            .with_resources(console.resources.clone());
        let mut loads: Vec<_> = if self.dated {
            input
                .by_date()
                .await?
                .into_iter()
                .map(|(date, input)| (Some(date), input))
                .collect()
        } else {
            vec![(self.at, input)]
        };
        let options = LoadOptions {
            max_deletes: self.max_deletes,
            allow_future: self.allow_future,
            replace: self.replace,
            replace_several: self.yes,
            evolve: self.evolve,
            dry_run: self.dry_run,
            retain: self.retain.map(Into::into),
            defer: self.defer,
            explain: self.explain.wanted(),
            ..self.rows.added_to(own)
        };
        let mut series = Series {
            table,
            shown: self.target.table.display().to_string(),
            kind,
            options,
            dates: self
                .dated
                .then(|| loads.iter().filter_map(|(date, _)| *date).collect()),
            reports: Vec::new(),
        };
        let outcome = match dated_by
            .as_ref()
            .and_then(|column| Some((column, loads.pop()?)))
        {
            Some((column, (_, input))) => series.run_dated_by(column, input, console).await,
            None => series.run(loads, console).await,
        };
        if series.reports.is_empty() {
            return outcome;
        }
        // The dates before a refused one have landed, and are reported.
        let printed = series.print(console);
        console.is_whole = printed.is_ok();
        outcome.and(printed)
    }
}

/// The loads of one command.
struct Series {
    table: Table,
    shown: String,
    kind: Kind,
    options: LoadOptions,
    /// With `--dated`, the date of each load.
    dates: Option<Vec<Time>>,
    reports: Vec<LoadReport>,
}

impl Series {
    /// All but the last are deferred, so that the files are written once.
    async fn run(&mut self, loads: Vec<(Option<Time>, Input)>, console: &Console) -> Result<()> {
        let count = loads.len();
        for (at, input) in loads {
            let is_last = self.reports.len() + 1 == count;
            let existed = self.table.exists();
            let options = LoadOptions {
                at,
                defer: self.options.defer || (existed && !is_last),
                ..self.options.clone()
            };
            let report = match self.kind {
                Kind::Snapshot => self.table.snapshot(input, &options).await,
                Kind::Import => self.table.import(input, &options).await,
                _ => self.table.apply(input, &options).await,
            };
            let report = match report {
                Ok(report) => report,
                Err(error) => {
                    self.publish_landed(console).await;
                    return Err(error);
                }
            };
            let is_created = !existed && self.table.exists();
            console.notes(is_created.then(|| format!("created the table {}", self.shown)));
            console.notes(notes(&report, options.dry_run));
            self.reports.push(report);
        }
        Ok(())
    }

    async fn run_dated_by(&mut self, column: &str, input: Input, console: &Console) -> Result<()> {
        let existed = self.table.exists();
        let reports = self
            .table
            .snapshots_dated_by(column, input, &self.options)
            .await?;
        let dates;
        (dates, self.reports) = reports.into_iter().unzip();
        self.dates = Some(dates);
        let is_created = !existed && self.table.exists();
        console.notes(is_created.then(|| format!("created the table {}", self.shown)));
        console.notes(
            self.reports
                .iter()
                .flat_map(|report| notes(report, self.options.dry_run)),
        );
        Ok(())
    }

    async fn publish_landed(&mut self, console: &Console) {
        let LoadOptions {
            defer,
            dry_run,
            explain,
            retain,
            ..
        } = self.options;
        if self.reports.is_empty() || defer || dry_run || explain == Some(Explain::Plan) {
            return;
        }
        // The load's own error is the one to report.
        let mode = retain.map_or(Mode::Write, Mode::WriteRetaining);
        if let Err(error) = self.table.publish(mode).await {
            console.notes([format!(
                "the earlier dates wait for `zipper publish`: {error}"
            )]);
        }
    }

    fn print(&self, console: &mut Console) -> Result<()> {
        let each = match self.reports.len() {
            1 => "",
            _ => "; each date is measured against the table as it is now",
        };
        console.notes(
            self.options
                .dry_run
                .then(|| format!("dry run: nothing was changed{each}")),
        );
        if self.options.explain.is_none() || console.host.is_some() {
            let layout = self.table.layout()?;
            let dates = self.dates.as_ref().map(|dates| {
                let landed = dates.iter().take(self.reports.len());
                layout
                    .clock()
                    .column(landed.map(|date| layout.clock().tick(*date)).collect())
            });
            console.batch(&rows(&self.reports, dates)?)?;
        }
        let mut plans = self.reports.iter().flat_map(|report| &report.plan);
        plans.try_for_each(|plan| console.text(plan))
    }
}

pub(super) fn notes(report: &LoadReport, is_dry_run: bool) -> impl Iterator<Item = String> {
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

pub(super) fn rows(reports: &[LoadReport], dates: Option<ArrayRef>) -> Result<RecordBatch> {
    let column = |pick: fn(&LoadReport) -> u64| {
        Arc::new(UInt64Array::from_iter_values(reports.iter().map(pick))) as ArrayRef
    };
    let counts = [
        ("load", column(|report| report.load)),
        ("inserted", column(|report| report.inserted)),
        ("updated", column(|report| report.updated)),
        ("deleted", column(|report| report.deleted)),
        ("unchanged", column(|report| report.unchanged)),
        ("late", column(|report| report.late)),
    ];
    let dates = dates.map(|dates| ("at", dates));
    Ok(RecordBatch::try_from_iter(counts.into_iter().chain(dates))?)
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
