//! `sync`: brings a table level with a live source, as ordinary loads in one commit.
//!
//! The first run is a snapshot. A later one reads, in one transaction:
//!
//! 1. the rows that changed since the [`watermark`], as an increment;
//! 2. every key, as a snapshot of keys alone, which ends the rows that were deleted;
//! 3. the rows of the keys that the table still lacks, as another increment.
//!
//! Their edits wait as those of deferred loads do, so a file is written once for all three.

pub(crate) mod options;
mod watermark;

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use xxhash_rust::xxh3::xxh3_64;

use self::options::SyncOptions;
use self::watermark::Watermark;
use crate::error::{Result, counted, refusal, refuse};
use crate::input::Input;
use crate::input::database::Source;
use crate::input::database::dating::{ChangeTimes, Dating, Tally};
use crate::input::database::select::{SourceColumn, Wanted};
use crate::input::database::spool::Spool;
use crate::load::options::{LoadOptions, LoadReport, MissingKeys};
use crate::model::ledger::{Kind, Standing, SyncMark};
use crate::model::settings::{Settings, TableOptions};
use crate::model::time::{Form, Time};
use crate::model::types::Type;
use crate::model::{is_among, same_name};
use crate::store::commit::draft::Draft;
use crate::store::commit::state::State;
use crate::transaction::{Transaction, Turn};

const OVERLAP: Duration = Duration::from_secs(3600);
/// 0001-01-01, before which no source has a time.
const FIRST_TIME: i64 = -62_135_596_800_000_000;

/// `repeated` are the table options that came with the run.
pub(crate) fn run(
    transaction: &mut Transaction<'_>,
    input: &Input,
    options: &SyncOptions,
    repeated: &TableOptions,
) -> Result<LoadReport> {
    let load = &options.load;
    let draft = &*transaction.draft;
    draft.state.settings.repeated(repeated, load.evolve)?;
    let context = &draft.workspace.context;
    let source = context.wait_unless_cancelled(input.open_database())??;
    let before = draft.state.clone();
    let mut run = Run::new(&source, &before, options, repeated)?;

    let reached = watermark::of(&before.ledger, &run.fingerprint);
    let since = match (run.time.clone(), reached) {
        (Some(time), Some(since)) if !options.full => {
            run.increment(transaction, time, since)?;
            since
        }
        (time, _) => {
            if time.is_some() && !options.full && before.ledger.in_force().next().is_some() {
                let note =
                    "read every row, since no run in force has read this source with these columns";
                run.report.notes.push(note.into());
            }
            let report = run.snapshot(transaction, Turn::Last)?;
            run.report.add(report);
            None
        }
    };
    let draft = &mut *transaction.draft;
    if let Some(repeated) = run.repeats(&before, &draft.state, reached) {
        transaction.restart();
        return Ok(LoadReport::skipped(repeated));
    }
    let mark = SyncMark {
        run: before.ledger.next_number(),
        source: run.fingerprint,
        read_at: run.now,
        since,
        watermark: run.watermark,
        position: None,
    };
    for place in before.ledger.loads.len()..draft.state.ledger.loads.len() {
        draft.state.ledger.loads[place].sync = Some(mark.clone().into());
    }
    Ok(run.report)
}

struct Run<'a> {
    source: &'a Source,
    settings: Settings,
    options: &'a SyncOptions,
    repeated: &'a TableOptions,
    /// What each of its loads is told.
    load: LoadOptions,
    /// What is read of each row.
    columns: Vec<SourceColumn>,
    time: Option<SourceColumn>,
    /// A watermark holds for one source with one set of columns, since a new column changes every row.
    fingerprint: String,
    /// An instant after the source's transaction began.
    now: i64,
    times: ChangeTimes,
    watermark: Watermark,
    report: LoadReport,
}

impl<'a> Run<'a> {
    fn new(
        source: &'a Source,
        state: &State,
        options: &'a SyncOptions,
        repeated: &'a TableOptions,
    ) -> Result<Self> {
        let State {
            settings, ledger, ..
        } = state;
        let clock = &settings.clock;
        let now = Utc::now().timestamp_micros();
        let at = options.load.at.unwrap_or(Time::new(now, Form::Instant));
        if let Some(last) = watermark::latest_snapshot(ledger)
            && clock.tick(at) < last
            && settings.time.is_some()
        {
            refuse!(
                "the last run is of {}, and this one would be earlier; give a later [`at`], or go back with `zipper rollback`",
                clock.show(last)
            );
        }
        let is_excluded = |name: &str| is_among(name, &options.load.exclude);
        let mut needed = options.load.recipe()?.columns()?;
        needed.extend(all_names(
            settings,
            settings.time.iter().chain(&settings.sequence),
        ));
        let names = source.columns.iter().map(|column| column.name.as_str());
        let mut names: Vec<_> = names.filter(|name| !is_excluded(name)).collect();
        names.sort_unstable();
        let identity = serde_json::to_vec(&(&source.name, names))?;
        Ok(Self {
            source,
            settings: settings.clone(),
            options,
            repeated,
            load: LoadOptions {
                at: Some(at),
                is_live: true,
                ..options.load.clone()
            },
            columns: source.columns_without(|name| is_excluded(name) && !is_among(name, &needed)),
            time: time_column(source, settings)?,
            fingerprint: format!("{:016x}", xxh3_64(&identity)),
            now,
            times: watermark::change_times(ledger, clock, clock.tick(at), now),
            watermark: None,
            report: LoadReport::default(),
        })
    }

    fn rows(&self, wanted: &Wanted, changes: Option<ChangeTimes>) -> Result<Arc<Spool>> {
        let dating = self.time.as_ref().map(|time| Dating {
            clock: self.settings.clock.clone(),
            column: time.name.clone(),
            now: self.now,
            allows_future: self.load.allow_future,
            changes,
        });
        self.source.select(self.columns.clone(), wanted, dating)
    }

    /// Makes one load of rows that have every column.
    fn load(
        &mut self,
        transaction: &mut Transaction<'_>,
        turn: Turn,
        kind: Kind,
        rows: &Arc<Spool>,
    ) -> Result<LoadReport> {
        let input = Input::selected(rows);
        let mut report = transaction
            .load(turn, kind, &input, &self.load, self.repeated)?
            .report;
        let context = &transaction.draft.workspace.context;
        let tally = match context.only_plans() && kind == Kind::Snapshot {
            true => Tally::default(),
            false => rows.finish(context)?,
        };
        self.watermark = self.watermark.max(tally.watermark);
        report.unchanged = report.unchanged.saturating_sub(tally.stated_twice);
        if tally.future_rows > 0 && !self.load.allow_future {
            report.notes.push(format!(
                "the time of {} is in the future; if the source's clock is not in {}, the table needs another [`timezone`]",
                counted(tally.future_rows, "row"),
                self.settings.clock.zone.name()
            ));
        }
        Ok(report)
    }

    fn snapshot(&mut self, transaction: &mut Transaction<'_>, turn: Turn) -> Result<LoadReport> {
        self.load(
            transaction,
            turn,
            Kind::Snapshot,
            &self.rows(&Wanted::All, None)?,
        )
    }

    fn increment(
        &mut self,
        transaction: &mut Transaction<'_>,
        time: SourceColumn,
        since: Watermark,
    ) -> Result<()> {
        self.watermark = since;
        let overlap = self.options.overlap.unwrap_or(OVERLAP).as_micros();
        let first = since.and_then(|since| since.checked_sub(overlap.try_into().ok()?));
        let wanted = match first {
            Some(first) if first > FIRST_TIME => Wanted::Since(time, first),
            _ => Wanted::All,
        };
        let changed = self.rows(&wanted, Some(self.times))?;
        // The server sends the keys while the changes are merged.
        let scan = (!self.options.no_deletes).then(|| self.key_scan());
        let scan = scan.transpose()?;

        let report = self.load(transaction, Turn::Early, Kind::Apply, &changed)?;
        self.report.add(report);
        scan.map_or(Ok(()), |(keys, options)| {
            self.level(transaction, &keys, &options)
        })
    }

    /// The columns that decide which keys there are, and the options that read only those.
    fn key_scan(&self) -> Result<(Arc<Spool>, LoadOptions)> {
        let recipe = self.load.recipe()?;
        let key = all_names(&self.settings, &self.settings.key);
        let mut needed = key.clone();
        for condition in recipe.filter.iter().chain(&recipe.deleted_when) {
            needed.extend(condition.columns()?);
        }
        let mut set = self.load.set.clone();
        for (place, (name, expression)) in recipe.sets.iter().enumerate().rev() {
            if is_among(name, &needed) {
                needed.extend(expression.columns()?);
            } else {
                set.remove(place);
            }
        }
        let mut columns = self.columns.clone();
        columns.retain(|column| is_among(column.name.trim(), &needed));
        // A statement needs some column. The increment will refuse a source that lacks the key.
        columns.extend(self.columns.first().filter(|_| columns.is_empty()).cloned());
        needed.retain(|name| !is_among(name, &key));
        let options = LoadOptions {
            set,
            exclude: needed,
            keys_only: true,
            evolve: false,
            ..self.load.clone()
        };
        Ok((self.source.select(columns, &Wanted::All, None)?, options))
    }

    /// Ends the rows whose keys the source lacks, and fetches those whose keys the table lacks.
    fn level(
        &mut self,
        transaction: &mut Transaction<'_>,
        keys: &Arc<Spool>,
        options: &LoadOptions,
    ) -> Result<()> {
        let (input, repeated) = (Input::selected(keys), TableOptions::default());
        let scan = transaction.load(Turn::Early, Kind::Snapshot, &input, options, &repeated)?;
        self.report.add(LoadReport {
            deleted: scan.report.deleted,
            load: scan.report.load,
            ..LoadReport::default()
        });
        if scan.missing.count == 0 {
            return Ok(());
        }
        let found = counted(scan.missing.count, "row");
        let note = format!("fetched {found} that the table lacked at the time of the run");
        let report = match self.missing_rows(transaction.draft, &scan.missing)? {
            Some(rows) => self.load(transaction, Turn::Early, Kind::Apply, &rows)?,
            None => self.snapshot(transaction, Turn::Early)?,
        };
        self.report.add(LoadReport {
            unchanged: 0,
            notes: vec![note],
            ..report
        });
        Ok(())
    }

    /// `None` if they cannot be asked for by key, or did not all come.
    fn missing_rows(&self, draft: &Draft, missing: &MissingKeys) -> Result<Option<Arc<Spool>>> {
        let layout = draft.layout()?;
        let own_name = |place: &usize| {
            let name = &layout.settings.columns[*place].name;
            let mut sets = self.load.set.iter();
            let is_set = sets.any(|(set, _)| same_name(layout.settings.current_name(set), name));
            let column = column_named(self.source, &layout.settings, name).filter(|_| !is_set)?;
            Some(column.name.clone())
        };
        let names: Option<Vec<_>> = layout.key_columns.iter().map(own_name).collect();
        let Some(names) = names.filter(|_| missing.keys.len() as u64 == missing.count) else {
            return Ok(None);
        };
        let keys = names
            .into_iter()
            .zip(layout.codec.arrays(missing.keys.iter())?);
        let at_the_run = ChangeTimes {
            known_until: self.times.run,
            backdates_from: i64::MAX,
            ..self.times
        };
        let rows = self.rows(&Wanted::Keys(keys.collect()), Some(at_the_run))?;
        let tally = rows.finish(&draft.workspace.context)?;
        Ok((tally.rows == missing.count).then_some(rows))
    }

    /// The table's last load, if that is of a run at the same time and this one has found nothing new.
    fn repeats(&self, before: &State, after: &State, reached: Option<Watermark>) -> Option<u64> {
        let last = before.ledger.loads.iter().last()?;
        let LoadReport {
            inserted,
            updated,
            deleted,
            ..
        } = self.report;
        let is_repeat = last.sync.is_some()
            && last.standing == Standing::InForce
            && Some(last.at) == self.load.at.map(|at| self.settings.clock.tick(at))
            && self.load.explain.is_none()
            && inserted + updated + deleted == 0
            // The counts do not show a change in those.
            && after.settings.latest.is_empty()
            && reached >= Some(self.watermark)
            && before.settings == after.settings;
        is_repeat.then_some(last.number)
    }
}

/// Each name, and then those that its column had before a rename, which the source may still use.
fn all_names<'a>(
    settings: &'a Settings,
    names: impl IntoIterator<Item = &'a String>,
) -> Vec<String> {
    let own = |name: &'a String| std::iter::once(name).chain(settings.former_names_of(name));
    names.into_iter().flat_map(own).cloned().collect()
}

fn column_named<'a>(
    source: &'a Source,
    settings: &Settings,
    name: &String,
) -> Option<&'a SourceColumn> {
    all_names(settings, [name]).iter().find_map(|name| {
        let mut columns = source.columns.iter();
        columns.find(|column| same_name(column.name.trim(), name))
    })
}

/// The server compares it with the watermark, so it must be one of the source's own.
fn time_column(source: &Source, settings: &Settings) -> Result<Option<SourceColumn>> {
    let Some(name) = &settings.time else {
        return Ok(None);
    };
    let fault = match column_named(source, settings, name) {
        Some(column)
            if matches!(
                column.kind,
                Type::Date | Type::Timestamp | Type::TimestampTz
            ) =>
        {
            return Ok(Some(column.clone()));
        }
        Some(column) => format!("has the time column '{name}' as {}", column.kind),
        None => format!("lacks the time column '{name}'"),
    };
    let error = refusal!(
        "{} {fault}; give it as a date or a timestamp, with [`query`] if need be",
        source.name
    );
    Err(error.in_file(&source.name).in_column(name))
}
