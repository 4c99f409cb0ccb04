//! A load, from its input to the files of the next commit, as one [`plan`].
//!
//! 1. [`stage`] reads the input in pieces, gives it the table's types and sorts it by key.
//! 2. [`admit`] decides whether it is a repeat, and what it replaces.
//! 3. [`merge`] joins each range of keys with the table's versions, and folds them.
//! 4. [`splice`] writes again the files in which versions ended.

pub(crate) mod admit;
pub(crate) mod evolve;
pub(crate) mod import;
pub(crate) mod merge;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod publish;
mod record;
pub(crate) mod refold;
pub(crate) mod splice;
pub(crate) mod stage;

use self::admit::{Admission, Verdict};
use self::merge::task::{Merged, NewLoad};
use self::merge::{Goal, Merge};
use self::options::{LoadOptions, LoadReport};
use self::plan::Plan;
use self::stage::sieve::Sieve;
use self::stage::timing::Timing;
use self::stage::{OpenInput, Request, StagedInput, StagedRows};
use crate::error::{Error, Result, counted, refuse};
use crate::input::Input;
use crate::model::clock::Tick;
use crate::model::fold::Counts;
use crate::model::ledger::{Kind, Ledger, Standing, check_kept};
use crate::model::settings::TableOptions;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::commit::state::State;
use crate::store::workspace::Workspace;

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
    let state = &draft.state;
    let clock = &state.settings.clock;
    let time = options.at.unwrap_or_else(|| clock.time(clock.now()));
    let timing = Timing::new(clock, kind, time, options.allow_future)?;
    let at = timing.at;
    let is_blank = state.files.is_empty()
        && state.ledger.in_force().next().is_none()
        && state.erased.is_none();
    let only_counts = draft.is_dry_run && !draft.workspace.context.only_plans();
    let request = Request {
        input,
        options,
        repeated,
        timing,
        may_stream: kind == Kind::Snapshot && is_blank && !only_counts,
        may_repeat: admit::rivals(&state.ledger, kind, at).next().is_some(),
    };
    let input = OpenInput::new(&draft.workspace, &state.settings, request)?;
    let load = Load {
        kind,
        at,
        options,
        input,
    };
    if kind == Kind::Snapshot
        && let Some(sieve) = Sieve::build(&draft.workspace, state, at)?
    {
        let before = state.clone();
        if let Some(decision) = load.run(draft, Some(sieve))? {
            return Ok(decision);
        }
        draft.state = before;
    }
    load.run(draft, None)?
        .ok_or_else(|| Error::bug("a load without a sieve lost a row"))
}

struct Load<'a> {
    kind: Kind,
    at: Tick,
    options: &'a LoadOptions,
    input: OpenInput,
}

impl Load<'_> {
    /// `None` if the sieve took a changed row for an unchanged one, which is rare and costs only time.
    fn run(
        &self,
        draft: &mut Draft,
        sieve: Option<(Sieve, Plan)>,
    ) -> Result<Option<Decision<LoadReport>>> {
        let (mut staged, rows) = self.input.stage(&draft.workspace, sieve)?;
        let before = draft.state.ledger.clone();
        let clock = draft.state.settings.clock.clone();
        let new = NewLoad {
            number: before.next_number(),
            kind: self.kind,
            at: self.at,
            span: staged.span.unwrap_or((self.at, self.at)),
        };
        let admission = Admission {
            ledger: &before,
            clock: &clock,
            options: self.options,
            new,
        };
        let verdict = admit(draft, &admission, &mut staged, &rows)?;
        if let Some(number) = verdict.repeats {
            draft.workspace.context.record(staged.plan.as_ref());
            return skip(draft, &before, number, verdict.replaces).map(Some);
        }

        let open_rows = draft.state.history_files().map(|file| file.open_rows).sum();
        evolve::adopt(draft, &mut staged, new.span.0)?;
        record::begin(draft, new, &staged);
        let (merged, plan) = merge(draft, &before, new, &staged, rows)?;
        if merged.needs_whole_rows {
            return Ok(None);
        }
        admission.after_merge(&merged, open_rows, &staged.summary)?;
        let mut report = LoadReport {
            replaced: verdict.replaces,
            notes: staged.notes,
            ..LoadReport::new(new.number, merged.counts)
        };
        report.notes.extend(notes(&admission, &report, &merged));
        record::finish(draft, merged, plan)?;
        Ok(Some(Decision::Commit(report)))
    }
}

/// Admits the load, and withdraws from the draft's ledger the loads that it replaces.
fn admit(
    draft: &mut Draft,
    admission: &Admission<'_>,
    staged: &mut StagedInput,
    rows: &StagedRows,
) -> Result<Verdict> {
    if draft.workspace.context.only_plans() && !admission.options.replace {
        return Ok(Verdict::default());
    }
    let lack = staged.lack.take();
    let digest = || {
        let new = Some((admission.new, &*staged));
        let merge = Merge::new(
            &draft.workspace,
            &draft.state,
            admission.ledger,
            new,
            Goal::Digest,
        )?;
        let (merged, _) = merge.run(&mut Vec::new(), rows.runs().to_vec())?;
        Ok(merged.digest())
    };
    let verdict = admission.before_merge(digest, lack)?;
    let successor = verdict.repeats.unwrap_or(admission.new.number);
    for replaced in &verdict.replaces {
        draft.state.ledger.loads[*replaced as usize - 1].standing = Standing::ReplacedBy(successor);
    }
    Ok(verdict)
}

/// A repeat adds nothing, but still withdraws what it replaces.
fn skip(
    draft: &mut Draft,
    before: &Ledger,
    repeats: u64,
    replaced: Vec<u64>,
) -> Result<Decision<LoadReport>> {
    let report = LoadReport::skipped(repeats);
    if replaced.is_empty() {
        return Ok(Decision::Discard(report));
    }
    refold::draft(draft, before)?;
    Ok(Decision::Commit(LoadReport { replaced, ..report }))
}

fn merge(
    draft: &mut Draft,
    before: &Ledger,
    new: NewLoad,
    staged: &StagedInput,
    rows: StagedRows,
) -> Result<(Merged, Plan)> {
    let opened = match rows {
        StagedRows::Opened(opened) => opened,
        StagedRows::Runs(runs) => {
            let goal = if draft.is_dry_run {
                Goal::Count
            } else {
                Goal::Write
            };
            let merge = Merge::new(
                &draft.workspace,
                &draft.state,
                before,
                Some((new, staged)),
                goal,
            )?;
            return merge.run(&mut draft.state.files, runs);
        }
    };
    let merged = Merged {
        digest: opened.digest,
        counts: Counts {
            inserted: opened.rows,
            ..Counts::default()
        },
        written: opened.written,
        ..Merged::default()
    };
    Ok((merged, staged.plan.clone()))
}

fn notes(admission: &Admission<'_>, report: &LoadReport, merged: &Merged) -> Vec<String> {
    let Merged {
        added,
        removed,
        changed,
        erased,
        ..
    } = *merged;
    let mut notes = Vec::new();
    if erased > 0 {
        notes.push(format!("skipped {} of erased keys", counted(erased, "row")));
    }
    if !report.replaced.is_empty() {
        notes.push(format!(
            "versions: {added} added, {removed} removed, {changed} with another end"
        ));
    } else if admission.options.replace && admission.new.kind == Kind::Apply {
        notes.extend(admission.note_unreplaced());
    }
    notes
}

/// Compares a full copy with the table at its time. Returns the counts, and the first keys that differ.
pub(crate) fn against(
    workspace: &Workspace,
    state: &State,
    input: &Input,
    options: &LoadOptions,
) -> Result<(Counts, Vec<String>)> {
    let clock = &state.settings.clock;
    let time = options.at.unwrap_or_else(|| clock.time(clock.now()));
    let timing = Timing::new(clock, Kind::Snapshot, time, true)?;
    let new = NewLoad {
        number: state.ledger.next_number(),
        kind: Kind::Snapshot,
        at: timing.at,
        span: (timing.at, timing.at),
    };
    check_kept(state.ledger.earliest, clock, new.at)?;
    let request = Request {
        input,
        options: &options.clone().with_evolve(false),
        repeated: &TableOptions::default(),
        timing,
        may_stream: false,
        may_repeat: false,
    };
    let (staged, rows) =
        OpenInput::new(workspace, &state.settings, request)?.stage(workspace, None)?;
    let merge = Merge::new(
        workspace,
        state,
        &state.ledger,
        Some((new, &staged)),
        Goal::Compare,
    )?;
    let (merged, _) = merge.run(&mut state.files.clone(), rows.runs().to_vec())?;
    Ok((merged.counts, merged.examples))
}
