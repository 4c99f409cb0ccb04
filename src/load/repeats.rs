//! Finds the loads in force that a load repeats.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::admit::Admission;
use super::merge::{Goal, Merge};
use super::stage::StagedRows;
use super::staged::StagedInput;
use super::variants::{self, Variant, Variants};
use crate::error::Result;
use crate::model::layout::Layout;
use crate::model::ledger::{Load, Standing};
use crate::model::settings::Settings;
use crate::model::types::Column;
use crate::store::commit::draft::Draft;

/// `line` is what the ledger would say of the new load.
pub(super) fn find(
    draft: &Draft,
    admission: &Admission<'_>,
    variants: &mut Variants<'_>,
    line: &Load,
    (staged, rows): (&StagedInput, &StagedRows),
) -> Result<Vec<u64>> {
    let eras = &draft.state.former_settings;
    let mut digests = HashMap::new();
    let mut repeated = Vec::new();
    for rival in admission.rivals() {
        if rival.standing != Standing::InForce || is_said_anew(admission, line, staged, rival) {
            continue;
        }
        let era = eras.iter().position(|(last, _)| rival.number <= *last);
        // An older digest cannot tell a copy that was mended in an ignored column, so it replaces.
        let is_older = rival.number <= admission.ledger.older_loads && !admission.options.replace;
        let then = era.map_or(&draft.state.settings, |era| &eras[era].1);
        let variant = match is_older && !Layout::new(then)?.details.first.is_empty() {
            true => Some(Variant::Older(era)),
            false => era.map(Variant::Former),
        };
        let digest = match digests.entry(variant.clone()) {
            Entry::Occupied(digest) => digest.into_mut(),
            Entry::Vacant(slot) => slot.insert(match variant {
                None => Some(variants::digest(draft, admission, staged, rows)?),
                Some(variant) => variants.digest(draft, admission, variant)?,
            }),
        };
        if digest.as_ref() != Some(&rival.digest) {
            continue;
        }
        let is_in_doubt = era.is_some_and(|era| sees_more(&staged.settings, &eras[era..]));
        if !(is_in_doubt && changes_history(draft, admission, line, staged, rows)?) {
            repeated.push(rival.number);
        }
    }
    Ok(repeated)
}

/// On, off, on: where only the order of loads orders changes, the same rows in another file are news
/// once a later load has spoken of their time.
fn is_said_anew(
    admission: &Admission<'_>,
    line: &Load,
    staged: &StagedInput,
    rival: &Load,
) -> bool {
    let is_same_file = line.fingerprint.is_some()
        && match rival.fingerprint {
            Some(_) => rival.fingerprint == line.fingerprint,
            // Format 2 kept only the name.
            None => rival.inputs == line.inputs,
        };
    let is_replaced = |load: &Load| admission.options.replace && admission.is_rival(load);
    let overrides = |load: &Load| {
        load.number > rival.number
            && load.speaks_of(line.span)
            && !load.extent.corrects
            && !is_replaced(load)
    };
    admission.is_ordered_by_loads(staged)
        && !is_same_file
        && admission.ledger.in_force().any(overrides)
}

/// Whether the table stores or compares a column that it has not done without a break since `eras`.
fn sees_more(now: &Settings, eras: &[(u64, Settings)]) -> bool {
    let find = |then: &'_ Settings, column: &Column| {
        let mut columns = then.columns.iter();
        columns.find(|old| old.id() == column.id()).cloned()
    };
    let has_break = |column: &Column| {
        eras.iter().any(|(_, then)| {
            find(then, column).is_none_or(|old| {
                (old.since, old.added_by) != (column.since, column.added_by)
                    || (now.is_compared(&column.name) && !then.is_compared(&old.name))
            })
        })
    };
    let was_there = |column: &&Column| find(&eras[0].1, column).is_some();
    now.columns.iter().filter(was_there).any(has_break)
}

fn changes_history(
    draft: &Draft,
    admission: &Admission<'_>,
    line: &Load,
    staged: &StagedInput,
    rows: &StagedRows,
) -> Result<bool> {
    if staged.settings != draft.state.settings {
        return Ok(true);
    }
    let mut state = draft.state.clone();
    state.ledger.loads.push(line.clone());
    let new = Some((admission.new, staged));
    let merge = Merge::new(&draft.workspace, &state, admission.ledger, new, Goal::View)?;
    let runs = rows.runs().iter();
    let runs = runs.filter(|run| run.date.is_none_or(|date| date == line.at));
    let merged = merge.run(&state.files, runs.cloned().collect())?;
    Ok(merged.compared.needs_whole_rows || merged.folded.has_changed_versions())
}
