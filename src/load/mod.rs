//! A load, from input to the files of the next commit.
//!
//! 1. [`staging`] reads the input in pieces, gives it the table's types and sorts it by key.
//! 2. [`merge`] takes one range of keys at a time, finds their versions and facts, and folds them.
//! 3. [`crate::load::splice`] splices the files whose rows were ended.

pub(crate) mod evolve;
pub(crate) mod import;
pub(crate) mod merge;
pub(crate) mod options;
pub(crate) mod splice;
pub(crate) mod stage;

#[cfg(feature = "cluster")]
pub(crate) use evolve::Evolve;

use self::merge::{Goal, Merge, Merged, NewLoad};
use self::options::{LoadOptions, LoadReport, MaxDeletes};
use self::stage::sieve::Sieve;
use self::stage::timing::Timing;
use self::stage::{Request, Staging};
use crate::error::{Result, listed, refuse};
use crate::input::Input;
use crate::model::clock::{Clock, Tick};
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, Ledger, Load, Standing, check_kept, millis_since};
use crate::model::settings::TableOptions;
use crate::model::time::Time;
use crate::revise::withdraw;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

const DEFAULT_MAX_DELETES: (u64, u64) = (100, 10);

/// Loads a snapshot or changes. `repeated` are the table options that came with it.
pub(crate) fn run(
    draft: &mut Draft,
    kind: Kind,
    input: &Input,
    options: &LoadOptions,
    repeated: &TableOptions,
) -> Result<Decision<LoadReport>> {
    if options.replace && options.at.is_none() {
        refuse!("[`replace`] needs [`at`] or [`dated`], to say which day's load it replaces");
    }
    let clock = draft.state.settings.clock.clone();
    let time = options.at.unwrap_or_else(|| clock.time(clock.now()));
    let timing = Timing::new(&clock, kind, time, options.allow_future)?;
    let before = draft.state.clone();
    let is_blank = before.files.is_empty()
        && before.ledger.in_force().next().is_none()
        && before.erased.is_none();
    let may_stream = kind == Kind::Snapshot && is_blank && !draft.is_dry_run;
    let may_repeat = before
        .ledger
        .in_force()
        .any(|load| load.kind == kind && load.at == timing.at);
    let request = Request {
        input,
        options,
        repeated,
        timing,
        may_stream,
        may_repeat,
    };
    let sieve = if kind == Kind::Snapshot {
        Sieve::build(&draft.workspace, &draft.state, clock.tick(time))?
    } else {
        None
    };
    if let Some(decision) = attempt(draft, kind, &request, sieve)? {
        return Ok(decision);
    }
    crate::store::commit::sweep::attempt(&draft.workspace.storage, draft.workspace.stamp, None)?;
    draft.state = before;
    attempt(draft, kind, &request, None)?
        .ok_or_else(|| crate::Error::bug("a load without a sieve lost a row"))
}

/// `None` if the sieve took a changed row for an unchanged one, which is rare and costs only time.
fn attempt(
    draft: &mut Draft,
    kind: Kind,
    request: &Request<'_>,
    sieve: Option<Sieve>,
) -> Result<Option<Decision<LoadReport>>> {
    let (options, at) = (request.options, request.timing.at);
    let mut staging = stage::run(&draft.workspace, &draft.state.settings, request, sieve)?;
    let (clock, before) = (
        draft.state.settings.clock.clone(),
        draft.state.ledger.clone(),
    );
    let new = NewLoad {
        number: before.next_number(),
        kind,
        at,
        span: staging.span.unwrap_or((at, at)),
    };

    let mut rivals: Vec<_> = before
        .in_force()
        .filter(|load| load.kind == kind && load.at == at)
        .collect();
    let mut repeat = None;
    if !rivals.is_empty() {
        let digest = Merge::new(&draft.state, &staging, Some(new), &before, Goal::Digest)?
            .run_all(&draft.workspace, &[], staging.chunks.clone())?
            .digest();
        repeat = rivals
            .iter()
            .position(|load| load.standing == Standing::InForce && load.digest == digest)
            .map(|place| rivals.remove(place));
    }
    if let (Some(lack), None) = (staging.lack.take(), repeat) {
        return Err(lack);
    }
    let replaced: Vec<_> = rivals
        .iter()
        .filter(|_| options.replace)
        .map(|load| load.number)
        .collect();
    if replaced.len() > 1 && !options.replace_several && !options.dry_run {
        refuse!(
            "[`replace`] would withdraw loads {} of {}; pass [`replace_several`] to drop them all",
            listed(&replaced),
            clock.show(at)
        );
    }
    if kind == Kind::Apply {
        replaced
            .iter()
            .try_for_each(|number| withdraw::check_not_expired(&before, &clock, *number))?;
    }
    let number = repeat.map_or(new.number, |load| load.number);
    replaced.iter().for_each(|old| {
        draft.state.ledger.loads[*old as usize - 1].standing = Standing::ReplacedBy(number)
    });
    if repeat.is_some() {
        let report = LoadReport {
            load: number,
            skipped: true,
            replaced,
            ..LoadReport::default()
        };
        if report.replaced.is_empty() {
            return Ok(Some(Decision::Discard(report)));
        }
        withdraw::refold(draft, &before)?;
        return Ok(Some(Decision::Commit(report)));
    }
    if let (Kind::Snapshot, [rival, ..], false) = (kind, &rivals[..], options.replace) {
        return refuse_second_snapshot(rival, &clock, options);
    }
    check_kept(before.earliest, &clock, new.span.0)?;

    evolve::adopt(draft, &mut staging, new.span.0)?;
    draft.state.ledger.loads.push(entry(draft, new, &staging));
    let goal = if draft.is_dry_run {
        Goal::Count
    } else {
        Goal::Write
    };
    let merge = Merge::new(&draft.state, &staging, Some(new), &before, goal)?;
    let merged = match staging.opened.take() {
        Some(opened) => opened,
        None => merge.run_all(
            &draft.workspace,
            &draft.state.files,
            std::mem::take(&mut staging.chunks),
        )?,
    };
    if merged.needs_whole_rows {
        return Ok(None);
    }
    let import = before
        .in_force()
        .find(|load| load.kind == Kind::Import && load.at == at && load.last_tick() >= Some(at));
    if let Some(import) = import
        .filter(|_| kind == Kind::Snapshot && !options.replace && merged.has_changed_versions())
    {
        return refuse_second_snapshot(import, &clock, options);
    }
    check_deletes(
        &draft.state,
        kind,
        merged.counts,
        options.max_deletes,
        &staging,
    )?;

    let mut report = LoadReport {
        replaced,
        notes: staging.notes,
        ..LoadReport::new(new.number, merged.counts)
    };
    if !report.replaced.is_empty() {
        report.notes.push(format!(
            "versions: {} added, {} removed, {} with another end",
            merged.added, merged.removed, merged.changed
        ));
    }
    if options.replace && kind == Kind::Apply && report.replaced.is_empty() {
        report.notes.extend(note_unreplaced(&before, &clock, at));
    }
    land(draft, merged)?;
    Ok(Some(Decision::Commit(report)))
}

/// An increment that was loaded without `--at` has the day that it ran, which is seldom the day of its rows.
fn note_unreplaced(ledger: &Ledger, clock: &Clock, at: Tick) -> Option<String> {
    let spans_it = |load: &&Load| {
        load.kind == Kind::Apply && load.span.0 <= at && Some(at) <= load.last_tick()
    };
    let load = ledger.in_force().filter(spans_it).last()?;
    Some(format!(
        "nothing was replaced: load {} spans {}, but its [`at`] is {}; if it is the bad one, withdraw it with `zipper undo`",
        load.number,
        clock.show(at),
        clock.show(load.at)
    ))
}

fn entry(draft: &Draft, new: NewLoad, staging: &Staging) -> Load {
    let NewLoad {
        number,
        kind,
        at,
        span,
    } = new;
    let (inputs, ran_at) = (staging.summary(), draft.began);
    Load {
        number,
        kind,
        at,
        span,
        digest: String::new(),
        standing: Standing::InForce,
        counts: Counts::default(),
        inputs,
        ran_at,
        millis: 0,
    }
}

/// Writes what the merge found, and completes the new load's entry.
fn land(draft: &mut Draft, merged: Merged) -> Result<()> {
    let (digest, counts) = (merged.digest(), merged.counts);
    splice::finish(draft, merged.edits, merged.written)?;
    withdraw::drop_dead_journal(&mut draft.state);
    if let Some(load) = draft.state.ledger.loads.last_mut() {
        (load.digest, load.counts, load.millis) = (digest, counts, millis_since(draft.began));
    }
    Ok(())
}

fn refuse_second_snapshot<T>(first: &Load, clock: &Clock, options: &LoadOptions) -> Result<T> {
    let advice = match options.at {
        None => {
            "if this one is of another day, say which with [`at`]; to take its place, pass [`at`] with [`replace`]"
        }
        Some(_) => "pass [`replace`] to take its place",
    };
    refuse!(
        "load {} is already a different snapshot of {}; {advice}",
        first.number,
        clock.show(first.at)
    )
}

fn check_deletes(
    state: &State,
    kind: Kind,
    counts: Counts,
    limit: Option<MaxDeletes>,
    staging: &Staging,
) -> Result<()> {
    let Counts {
        inserted,
        updated,
        deleted,
        unchanged,
        ..
    } = counts;
    let valid = if kind == Kind::Snapshot {
        updated + deleted + unchanged
    } else {
        state.history_files().map(|file| file.open_rows).sum()
    };
    let is_empty = inserted + updated + unchanged == 0;
    let (rows, percent) = DEFAULT_MAX_DELETES;
    let is_too_many = match limit {
        Some(MaxDeletes::Rows(most)) => deleted > most,
        Some(MaxDeletes::Percent(most)) => {
            most < 100.0 && deleted as f64 * 100.0 > most * valid as f64
        }
        None => {
            kind == Kind::Snapshot
                && ((is_empty && deleted > 0)
                    || (deleted > rows && deleted * 100 > valid * percent))
        }
    };
    if is_too_many {
        let what = if is_empty && kind == Kind::Snapshot {
            "has no rows, and so would delete"
        } else {
            "would delete"
        };
        refuse!(
            "{} {what} {deleted} of the {valid} rows valid at its time; if it is complete, pass [`max_deletes`] {deleted}",
            staging.summary()
        );
    }
    Ok(())
}

/// Compares a full copy with the table at its time. Returns the counts, and the first keys that differ.
pub(crate) fn against(
    workspace: &Workspace,
    state: &State,
    input: &Input,
    options: &LoadOptions,
) -> Result<(Counts, Vec<String>)> {
    let clock = &state.settings.clock;
    let time: Time = options.at.unwrap_or_else(|| clock.time(clock.now()));
    let (timing, options) = (
        Timing::new(clock, Kind::Snapshot, time, true)?,
        &LoadOptions {
            evolve: false,
            ..options.clone()
        },
    );
    let new = NewLoad {
        number: state.ledger.next_number(),
        kind: Kind::Snapshot,
        at: timing.at,
        span: (timing.at, timing.at),
    };
    check_kept(state.ledger.earliest, clock, new.at)?;
    let request = Request {
        input,
        options,
        repeated: &TableOptions::default(),
        timing,
        may_stream: false,
        may_repeat: false,
    };
    let mut staging = stage::run(workspace, &state.settings, &request, None)?;
    let chunks = std::mem::take(&mut staging.chunks);
    let merged = Merge::new(state, &staging, Some(new), &state.ledger, Goal::Compare)?.run_all(
        workspace,
        &state.files,
        chunks,
    )?;
    Ok((merged.counts, merged.examples))
}
