//! Refuses a load that leaves out a rule of the load before it, where that would change its rows.

use super::admit::Admission;
use super::stage::StagedRows;
use super::staged::StagedInput;
use super::variants::{self, Variant, Variants};
use crate::error::{Error, Result, refusal};
use crate::model::expression;
use crate::model::ledger::{Kind, Load};
use crate::model::row_rules::RowRules;
use crate::model::same_name;
use crate::store::commit::draft::Draft;

enum Rule {
    Set(String, String),
    Filter(String),
    DeletedWhen(String),
}

pub(super) fn check(
    draft: &Draft,
    admission: &Admission<'_>,
    variants: &mut Variants<'_>,
    staged: &StagedInput,
    rows: &StagedRows,
) -> Result<()> {
    let Some(last) = last_alike(draft, admission) else {
        return Ok(());
    };
    let lacking = lacking(last, admission, staged);
    if lacking.is_empty() {
        return Ok(());
    }
    let own = variants::digest(draft, admission, staged, rows)?;
    let mut digest = |rules| variants.digest(draft, admission, Variant::Ruled(rules));
    // A rule may read what an earlier one sets, so the harmless ones add up.
    let mut rules = admission.options.rules();
    for rule in lacking {
        match digest(rule.added_to(&rules))? {
            Some(ruled) if ruled == own => rules = rule.added_to(&rules),
            // An input without the column says less on purpose, or is refused for that.
            Some(_) if digest(rule.idle().added_to(&rules))?.is_some() => {
                return Err(rule.refusal(last.number, &staged.summary));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The last load of an earlier run of the same command.
fn last_alike<'a>(draft: &Draft, admission: &Admission<'a>) -> Option<&'a Load> {
    let is_live = admission.options.is_live;
    let is_alike = |load: &&Load| {
        load.ran_at != draft.began
            && !(load.extent.corrects || admission.extent.corrects)
            && load.sync.is_some() == is_live
            && (is_live || load.kind == admission.new.kind)
            && load.extent.keys_only == admission.extent.keys_only
    };
    admission.ledger.in_force().filter(is_alike).last()
}

fn lacking(last: &Load, admission: &Admission<'_>, staged: &StagedInput) -> Vec<Rule> {
    let (had, options) = (&last.rules, admission.options);
    let current = |name| staged.settings.current_name(name);
    let mut rules = Vec::new();
    for (name, sql) in &had.set {
        let mut own = options.set.iter();
        if !own.any(|(own, _)| same_name(current(own), current(name))) {
            rules.push(Rule::Set(name.clone(), sql.clone()));
        }
    }
    // An increment may pick other rows each time.
    if options.filter.is_none() && (admission.new.kind == Kind::Snapshot || options.is_live) {
        rules.extend(had.filter.clone().map(Rule::Filter));
    }
    if options.deleted_when.is_none() {
        rules.extend(had.deleted_when.clone().map(Rule::DeletedWhen));
    }
    rules
}

impl Rule {
    fn added_to(&self, rules: &RowRules) -> RowRules {
        let mut rules = rules.clone();
        match self {
            Self::Set(name, sql) => rules.set.push((name.into(), sql.into())),
            Self::Filter(sql) => rules.filter = Some(sql.into()),
            Self::DeletedWhen(sql) => rules.deleted_when = Some(sql.into()),
        }
        rules
    }

    /// The rule of its kind that changes nothing.
    fn idle(&self) -> Self {
        match self {
            Self::Set(name, _) => Self::Set(name.clone(), expression::spelled(name)),
            Self::Filter(_) => Self::Filter("true".into()),
            Self::DeletedWhen(_) => Self::DeletedWhen("false".into()),
        }
    }

    fn shown(&self) -> String {
        match self {
            Self::Set(name, sql) => format!("[`set`] \"{name} = {sql}\""),
            Self::Filter(sql) => format!("[`filter`] \"{sql}\""),
            Self::DeletedWhen(sql) => format!("[`deleted_when`] \"{sql}\""),
        }
    }

    fn refusal(&self, load: u64, inputs: &str) -> Error {
        refusal!(
            "load {load} had {}, which this one lacks and which would change the rows of {inputs}; \
             pass it again, with [`remember`] to keep it for good, or say that none is meant with {}",
            self.shown(),
            self.idle().shown()
        )
    }
}
