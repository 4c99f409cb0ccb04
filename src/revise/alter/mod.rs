//! `alter`: changes a table's columns, in every file and in one commit.
//!
//! A new name or a new column changes no hash, so the files' bytes are copied as in a splice. For other
//! readers they are encoded anew, file by file. A change to what is compared is a compaction of
//! everything, with [`Recast`] between the scan and the files.

mod columns;
pub(crate) mod options;
pub(crate) mod recast;

use self::columns::Altered;
use self::options::Alteration;
use self::recast::Recast;
use super::compact::plan::{self, Compacted};
use crate::error::{Result, refuse};
use crate::load::evolve;
use crate::load::options::Revision;
use crate::model::clock::OPEN;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::plan::Operator;
use crate::store::commit::draft::{Decision, Draft};
use crate::store::names::Area;

pub(crate) fn run(draft: &mut Draft, wanted: &Alteration) -> Result<Decision<Revision>> {
    let Alteration {
        rename,
        add,
        default,
        drop,
        ignore,
        track,
        compat,
        forget_options,
        ..
    } = wanted;
    let names = rename.len() + drop.len() + ignore.len() + track.len();
    if names == 0 && add.is_none() && default.is_none() && compat.is_none() && !forget_options {
        refuse!(
            "say what to alter, with [`rename`], [`add`], [`drop`], [`ignore`], [`track`] or [`compat`]"
        );
    }
    let state = &mut draft.state;
    let Altered {
        settings,
        mut steps,
        ..
    } = Altered::new(&state.settings, &state.ledger, wanted)?;
    if *forget_options && !std::mem::take(&mut state.remembered).is_empty() {
        steps.push("forget the remembered options".into());
    }
    if steps.is_empty() {
        return Ok(Decision::Discard(Revision::noting(
            "the table is already so",
        )));
    }
    let note = steps.join("; ");
    let mut revision = Revision::noting(&note);
    let (old, new) = (draft.layout()?, Layout::new(&settings)?);
    if needs_recast(&old, &new) {
        let state = &mut draft.state;
        let era = (state.ledger.loads.len() as u64, old.settings.clone());
        state.former_settings.push(era);
        let Compacted { joined, moved, .. } = recast(draft, old, new)?;
        revision.removed = joined;
        revision.changed = moved;
    } else {
        evolve::reshape(draft, settings)?;
    }
    draft
        .state
        .ledger
        .record(Kind::Alter, None, note, draft.began);
    Ok(Decision::Commit(revision))
}

/// Whether any of the old columns is gone, or is compared in another way.
fn needs_recast(old: &Layout, new: &Layout) -> bool {
    let role = |layout: &Layout, column| {
        [&layout.compared_columns, &layout.latest_columns].map(|columns| columns.contains(&column))
    };
    (0..old.width()).any(|column| {
        new.place_of(old, column)
            .is_none_or(|place| role(new, place) != role(old, column))
    })
}

fn recast(draft: &mut Draft, old: Layout, new: Layout) -> Result<Compacted> {
    let files = evolve::switch(draft, new.settings.clone())?;
    let (versions, lines) = files.into_iter().partition(|file| file.is_history());
    let mut rewrite = |area, files| {
        let recast = Recast {
            old: old.clone(),
            new: new.clone(),
            area,
        };
        plan::rewrite(draft, &old, area, files, OPEN - 1, |scan| {
            recast.over([scan])
        })
    };
    rewrite(Area::Journal, lines)?;
    rewrite(Area::Live, versions)
}
