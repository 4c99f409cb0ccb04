//! What the operators of a merge found, put together.

use super::deduplicate::Distinct;
use super::output::Folded;
use super::skip_erased::Skipped;
use super::snapshot_join::Compared;
use crate::error::Result;
use crate::load::splice::sink::Sunk;
use crate::model::fold::Counts;
use crate::plan::Findings;

pub(crate) struct Merged {
    pub distinct: Distinct,
    pub skipped: Skipped,
    pub compared: Compared,
    pub folded: Folded,
    pub sunk: Sunk,
}

impl Merged {
    pub(crate) fn of(findings: &Findings) -> Result<Self> {
        Ok(Self {
            distinct: findings.take()?,
            skipped: findings.take()?,
            compared: findings.take()?,
            folded: findings.take()?,
            sunk: findings.take()?,
        })
    }

    pub(crate) fn digest(&self) -> String {
        format!("{:016x}", self.distinct.digest)
    }

    /// Each of the load's rows is counted by the operator that settles it.
    pub(crate) fn counts(&self) -> Counts {
        let mut counts = self.distinct.counts;
        counts += self.compared.counts;
        counts += self.folded.counts;
        counts
    }
}
