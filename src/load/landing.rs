//! Takes staged rows through admission and the merge, into the draft.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::admit::{Admission, Verdict};
use super::merge::{Goal, Merge, Merged, NewLoad};
use super::options::{LoadReport, MissingKeys, Outcome};
use super::stage::{OpenInput, Request, StagedRows};
use super::{evolve, record, refold};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::load::staged::StagedInput;
use crate::model::clock::Tick;
use crate::model::ledger::{Kind, Ledger, Standing};
use crate::model::settings::TableOptions;
use crate::model::types::Column;
use crate::store::commit::draft::{Decision, Draft};

pub(super) struct Landing<'a> {
    request: Request<'a>,
    /// The input as it is staged under each of the table's former settings that was needed. `None`
    /// if those refuse it.
    former: HashMap<usize, Option<(StagedInput, StagedRows)>>,
}

impl<'a> Landing<'a> {
    pub(super) fn new(request: Request<'a>) -> Self {
        let former = HashMap::new();
        Self { request, former }
    }

    pub(super) fn run_whole(
        &mut self,
        draft: &mut Draft,
        at: Tick,
        staged: &mut StagedInput,
        rows: StagedRows,
    ) -> Result<Decision<Outcome>> {
        let decision = self.run(draft, at, staged, rows)?;
        decision.ok_or_else(|| Error::bug("a load without a sieve lost a row"))
    }

    /// `None` if the sieve took a changed row for an unchanged one, which is rare and costs only time.
    pub(super) fn run(
        &mut self,
        draft: &mut Draft,
        at: Tick,
        staged: &mut StagedInput,
        rows: StagedRows,
    ) -> Result<Option<Decision<Outcome>>> {
        let (kind, options) = (self.request.timing.kind, self.request.options);
        let before = draft.state.ledger.clone();
        let clock = draft.state.settings.clock.clone();
        let new = NewLoad {
            number: before.next_number(),
            kind,
            at,
            span: staged
                .span
                .filter(|_| kind == Kind::Apply)
                .unwrap_or((at, at)),
            samples_updates: options.max_updates.is_some(),
        };
        let admission = Admission {
            ledger: &before,
            clock: &clock,
            options,
            new,
            extent: &staged.extent.clone(),
        };
        let verdict = self.admit(draft, &admission, staged, &rows)?;
        if let Some(number) = verdict.repeats {
            return skip(draft, &before, number, verdict.replaces).map(Some);
        }

        let open_rows = draft.state.open_rows();
        evolve::adopt(draft, staged, new.span.0)?;
        record::begin(draft, new, staged, options);
        let mut merged = merge(draft, &before, new, staged, rows)?;
        if merged.compared.needs_whole_rows {
            return Ok(None);
        }
        admission.after_merge(&merged, open_rows, &staged.summary)?;
        let mut report = LoadReport {
            replaced: verdict.replaces,
            notes: std::mem::take(&mut staged.notes),
            ..LoadReport::new(new.number, merged.counts())
        };
        report.notes.extend(notes(&admission, &report, &merged));
        let missing = MissingKeys {
            count: merged.compared.unknown,
            keys: std::mem::take(&mut merged.compared.unknown_keys),
        };
        record::finish(draft, merged)?;
        Ok(Some(Decision::Commit(Outcome { report, missing })))
    }

    /// Admits the load, and withdraws from the draft's ledger the loads that it replaces.
    fn admit(
        &mut self,
        draft: &mut Draft,
        admission: &Admission<'_>,
        staged: &mut StagedInput,
        rows: &StagedRows,
    ) -> Result<Verdict> {
        // A log that only adds a column has the rows of any other that is empty.
        let is_added = |column: &Column| draft.state.settings.column(&column.name).is_none();
        let adds_default = staged.span.is_none()
            && staged
                .settings
                .columns
                .iter()
                .any(|column| column.default.is_some() && is_added(column));
        if (draft.workspace.context.only_plans() || adds_default) && !admission.options.replace {
            return Ok(Verdict::default());
        }
        let lack = staged.lack.take();
        let mut digests = HashMap::new();
        let digest_at = |rival: u64| {
            let mut former = draft.state.former_settings.iter();
            let era = former.position(|(last_load, _)| rival <= *last_load);
            if let Entry::Vacant(slot) = digests.entry(era) {
                let input = match era {
                    None => Some((&*staged, rows)),
                    Some(era) => self.staged_as_before(draft, era)?,
                };
                // Rows that the present settings take for copies may have been two different ones.
                slot.insert(
                    match input
                        .map(|input| digest(draft, admission, input))
                        .transpose()
                    {
                        Err(error) if era.is_some() && error.kind() == ErrorKind::Refused => None,
                        digest => digest?,
                    },
                );
            }
            Ok(digests[&era].clone())
        };
        let verdict = admission.before_merge(digest_at, lack)?;
        let successor = verdict.repeats.unwrap_or(admission.new.number);
        for replaced in &verdict.replaces {
            draft.state.ledger.loads[*replaced as usize - 1].standing =
                Standing::ReplacedBy(successor);
        }
        Ok(verdict)
    }

    fn staged_as_before(
        &mut self,
        draft: &Draft,
        era: usize,
    ) -> Result<Option<(&StagedInput, &StagedRows)>> {
        if let Entry::Vacant(slot) = self.former.entry(era) {
            let (_, settings) = &draft.state.former_settings[era];
            let repeated = TableOptions {
                columns: self.request.repeated.columns.clone(),
                ..TableOptions::default()
            };
            let request = Request {
                repeated: &repeated,
                may_stream: None,
                ..self.request.clone()
            };
            let input = OpenInput::new(&draft.workspace, settings, request);
            slot.insert(
                match input.and_then(|input| input.stage(&draft.workspace, None)) {
                    Err(error) if error.kind() == ErrorKind::Refused => None,
                    staged => Some(staged?),
                },
            );
        }
        Ok(self.former[&era]
            .as_ref()
            .map(|(staged, rows)| (staged, rows)))
    }
}

fn digest(
    draft: &Draft,
    admission: &Admission<'_>,
    (staged, rows): (&StagedInput, &StagedRows),
) -> Result<String> {
    let new = admission.new;
    let merge = Merge::new(
        &draft.workspace,
        &draft.state,
        admission.ledger,
        Some((new, staged)),
        Goal::Digest,
    )?;
    let runs = rows
        .runs()
        .iter()
        .filter(|run| run.date.is_none_or(|date| date == new.at));
    let merged = merge.run(&[], runs.cloned().collect())?;
    Ok(merged.digest())
}

/// A repeat adds nothing, but still withdraws what it replaces.
fn skip(
    draft: &mut Draft,
    before: &Ledger,
    repeats: u64,
    replaced: Vec<u64>,
) -> Result<Decision<Outcome>> {
    let report = LoadReport::skipped(repeats);
    if replaced.is_empty() {
        return Ok(Decision::Discard(report.into()));
    }
    refold::draft(draft, before)?;
    Ok(Decision::Commit(LoadReport { replaced, ..report }.into()))
}

fn merge(
    draft: &Draft,
    before: &Ledger,
    new: NewLoad,
    staged: &StagedInput,
    rows: StagedRows,
) -> Result<Merged> {
    let (workspace, state) = (&draft.workspace, &draft.state);
    match rows {
        StagedRows::Merged(merged) => Ok(*merged),
        StagedRows::Runs(runs) => {
            Merge::new(workspace, state, before, Some((new, staged)), Goal::Write)?
                .run(&state.files, runs)
        }
    }
}

fn notes(admission: &Admission<'_>, report: &LoadReport, merged: &Merged) -> Vec<String> {
    let (unknown, erased) = (merged.compared.unknown, merged.skipped.rows);
    let folded = &merged.folded;
    let mut notes = Vec::from_iter(admission.note_forgotten_deletes());
    if unknown > 0 {
        notes.push(format!(
            "the input has {} that the table lacks at that time",
            counted(unknown, "key")
        ));
    }
    if erased > 0 {
        notes.push(format!("skipped {} of erased keys", counted(erased, "row")));
    }
    if !report.replaced.is_empty() {
        notes.push(format!(
            "versions: {} added, {} removed, {} with another end",
            folded.added, folded.removed, folded.changed
        ));
    } else if admission.options.replace && admission.new.kind == Kind::Apply {
        notes.extend(admission.note_unreplaced());
    }
    notes
}
