//! Where results, notes and progress go.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

use super::everywhere::{self, Everywhere, Format};
use super::grid::Grid;
use super::screen::{self, Drawn, Screen};
use crate::error::{counted, refusal, refuse};
use crate::output::writer::{OutputFormat, RowWriter, cannot_write};
use crate::storage::location::is_url;
use crate::{Resources, Result};

/// A terminal shows this many rows of a result.
pub(super) const TERMINAL_ROWS: usize = 100;
/// A piped table takes its column widths from this many rows.
const MEASURED_ROWS: usize = 1000;
const PROGRESS_AFTER: Duration = Duration::from_millis(300);

pub(super) struct Console {
    pub resources: Resources,
    pub format: Option<Format>,
    pub for_spreadsheet: bool,
    out: Box<dyn Write>,
    /// The result so far, and the name that it gets when it is whole.
    draft: Option<(NamedTempFile, PathBuf)>,
    /// Whether the result stands although the command fails, as a list of faults does.
    pub is_whole: bool,
    is_terminal: bool,
    is_quiet: bool,
    bar: ProgressBar,
}

/// Writes to standard error. Values in a message cannot steer the terminal, and a closed pipe is no failure.
pub(super) fn tell(label: impl std::fmt::Display, message: &str) {
    let message = crate::spell_options(message, flag);
    let lines: Vec<_> = message.split('\n').map(super::grid::printable).collect();
    let _ = writeln!(io::stderr(), "{label} {}", lines.join("\n"));
}

/// The flag that sets one of the library's options.
pub(super) fn flag(option: &str) -> String {
    match option {
        "filter" => "--where".into(),
        "format" => "--input-format".into(),
        "replace_several" => "--yes".into(),
        same => format!("--{}", same.replace('_', "-")),
    }
}

impl Console {
    /// Opens the output first, so that a bad `--output` is refused before any work is done.
    pub(super) fn new(flags: Everywhere, is_export: bool) -> Result<Self> {
        if flags.output.as_deref().is_some_and(is_url) {
            refuse!("--output must be a local file; `zipper export` writes to S3 and HDFS");
        }
        let by_name = || {
            let extension = flags.output.as_ref()?.extension()?.to_str()?;
            clap::ValueEnum::from_str(
                if extension == "ndjson" {
                    "jsonl"
                } else {
                    extension
                },
                true,
            )
            .ok()
        };
        let format = flags.format.or_else(by_name);
        let is_terminal = flags.output.is_none() && io::stdout().is_terminal();
        if is_terminal && format == Some(Format::Parquet) && !is_export {
            refuse!("Parquet is not for a terminal; pass --output FILE");
        }
        if let (None, false, Some(path)) = (format, flags.quiet, &flags.output)
            && path.extension().is_some_and(|extension| extension != "txt")
        {
            tell(
                "note:",
                &format!(
                    "{} gets a plain text table; --format chooses another",
                    path.display()
                ),
            );
        }
        let (out, draft) = match &flags.output {
            None => (Box::new(io::stdout()) as Box<dyn Write>, None),
            Some(path) => open(path)
                .map_err(|error| refusal!("cannot write --output {}: {error}", path.display()))?,
        };
        let mut resources = Resources {
            memory: flags.memory,
            threads: flags.threads.map(usize::from),
            file_rows: flags.file_rows.map(usize::from),
            reason: flags.reason.clone(),
            ..Resources::default()
        };
        let bar = ProgressBar::hidden();
        if !flags.quiet && io::stderr().is_terminal() {
            resources.progress = Some(progress(bar.clone()));
        }
        if let Some(scheduler) = &flags.cluster {
            resources = everywhere::on_cluster(resources, scheduler)?;
        }
        Ok(Self {
            resources,
            format,
            for_spreadsheet: flags.spreadsheet,
            out,
            draft,
            is_whole: false,
            is_terminal,
            is_quiet: flags.quiet,
            bar,
        })
    }

    /// Whether a person is there to answer a question.
    pub(super) fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    pub(super) fn close(mut self, outcome: Result<()>) -> Result<()> {
        self.bar.finish_and_clear();
        let flushed = self.out.flush().map_err(cannot_write);
        let kept = match self
            .draft
            .filter(|_| flushed.is_ok() && (outcome.is_ok() || self.is_whole))
        {
            Some((draft, path)) => draft
                .persist(path)
                .map(drop)
                .map_err(|error| cannot_write(error.error)),
            None => flushed,
        };
        outcome.and(kept)
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.format, None | Some(Format::Table))
    }

    /// Whether a person is looking at the result, and should get the picture rather than the rows.
    pub(super) fn is_for_eyes(&self) -> bool {
        self.is_terminal && self.is_table()
    }

    pub(super) fn notes(&self, notes: impl IntoIterator<Item = impl AsRef<str>>) {
        for note in notes.into_iter().filter(|_| !self.is_quiet) {
            self.bar
                .suspend(|| tell(console::style("note:").for_stderr().cyan(), note.as_ref()));
        }
    }

    pub(super) fn clear_progress(&self) {
        self.bar.finish_and_clear();
    }

    pub(super) fn text(&mut self, text: &str) -> Result<()> {
        self.clear_progress();
        self.out.write_all(text.as_bytes()).map_err(cannot_write)
    }

    pub(super) fn screen(&mut self, fitted: Drawn) -> Result<()> {
        self.text(&fitted.text)?;
        let count = fitted.left_out;
        self.notes((count > 0).then(|| {
            format!(
                "no room for {}; pipe the output to see all",
                counted(count, "more column")
            )
        }));
        Ok(())
    }

    pub(super) fn note_cut(&self) {
        self.notes([format!(
            "these are the first {TERMINAL_ROWS} rows; pipe the output or pass --output for all of them"
        )]);
    }

    /// A frame as a terminal needs it: one row past what is shown, which lets a sort keep only those.
    pub(super) fn limited(&self, frame: DataFrame) -> Result<DataFrame> {
        Ok(if self.is_for_eyes() {
            frame.limit(0, Some(TERMINAL_ROWS + 1))?
        } else {
            frame
        })
    }

    pub(super) async fn frame(&mut self, frame: DataFrame) -> Result<()> {
        self.stream(self.limited(frame)?.execute_stream().await?)
            .await
    }

    /// Prints rows that are few enough to hold, all of them.
    pub(super) fn batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.clear_progress();
        match self.layout() {
            None if self.is_terminal => self.screen(Screen::of(batch)?.fit(screen::width())),
            None => self.text(&Grid::new(&batch.schema(), std::slice::from_ref(batch))?.whole()),
            Some(layout) => {
                let mut writer = RowWriter::new(layout, &batch.schema(), &mut self.out)?;
                writer.write(batch).and_then(|()| writer.finish().map(drop))
            }
        }
    }

    pub(super) async fn stream(&mut self, mut stream: SendableRecordBatchStream) -> Result<()> {
        let (schema, mut first, mut rows) = (stream.schema(), Vec::new(), 0);
        // Nothing is printed before the first rows have come, so that an early error leaves no header behind.
        let wanted = if self.is_for_eyes() {
            TERMINAL_ROWS + 1
        } else if self.is_table() {
            MEASURED_ROWS
        } else {
            1
        };
        while rows < wanted
            && let Some(batch) = stream.try_next().await?
        {
            rows += batch.num_rows();
            first.push(batch);
        }
        self.clear_progress();
        if let Some(layout) = self.layout() {
            let mut writer = RowWriter::new(layout, &schema, &mut self.out)?;
            first.iter().try_for_each(|batch| writer.write(batch))?;
            while let Some(batch) = stream.try_next().await? {
                writer.write(&batch)?;
            }
            return writer.finish().map(drop);
        }
        if self.is_for_eyes() {
            let shown =
                arrow::compute::concat_batches(&schema, &first)?.slice(0, rows.min(TERMINAL_ROWS));
            self.batch(&shown)?;
            if rows > TERMINAL_ROWS {
                self.note_cut();
            }
            return Ok(());
        }
        let grid = Grid::new(&schema, &first)?;
        self.text(&grid.whole())?;
        while let Some(batch) = stream.try_next().await? {
            self.text(&grid.more(&batch)?)?;
        }
        Ok(())
    }

    fn layout(&self) -> Option<OutputFormat> {
        Some(match self.format? {
            Format::Table => return None,
            Format::Csv => OutputFormat::Csv {
                null: String::new(),
                for_spreadsheet: self.for_spreadsheet,
            },
            Format::Json => OutputFormat::Json,
            Format::Jsonl => OutputFormat::JsonLines,
            Format::Parquet => OutputFormat::Parquet,
            Format::Hive => OutputFormat::Hive,
        })
    }
}

type Opened = (Box<dyn Write>, Option<(NamedTempFile, PathBuf)>);

/// A file is replaced only by a whole result. A device, a pipe or a link is written through.
fn open(path: &Path) -> io::Result<Opened> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Ok((Box::new(File::create(path)?), None));
    }
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".zipper-")
        .make_in(folder, |path| File::create_new(path))?;
    Ok((
        Box::new(draft.as_file().try_clone()?),
        Some((draft, path.to_owned())),
    ))
}

fn progress(bar: ProgressBar) -> crate::Progress {
    let began = std::time::Instant::now();
    bar.set_style(
        ProgressStyle::with_template("{msg:>10} {bar:40} {pos}/{len} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    Arc::new(move |step, done, total| {
        if bar.is_hidden() && began.elapsed() > PROGRESS_AFTER {
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        if bar.is_finished() {
            bar.reset();
        }
        bar.set_message(step.to_owned());
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    })
}
