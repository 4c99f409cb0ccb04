//! How an as-of join travels.

use std::sync::Arc;

use datafusion::error::Result as PlanResult;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::expressions::{Packer, SentExpr, Unpacker};
use crate::error::Error;
use crate::sql::as_of::condition::{AsOfCondition, ColumnsRead};
use crate::sql::as_of::exec::{AsOfJoinExec, joined_schema};

#[derive(Serialize, Deserialize)]
pub(super) struct SentJoin(AsOfCondition<SentExpr>);

impl SentJoin {
    pub(super) fn of(join: &AsOfJoinExec, packer: Packer<'_>) -> PlanResult<Self> {
        join.condition
            .convert(|expr, _| packer.pack(expr))
            .map(Self)
    }

    pub(super) fn open(
        self,
        inputs: &[Arc<dyn ExecutionPlan>],
        unpacker: Unpacker<'_>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let [facts, versions] = inputs else {
            return Err(Error::bug("a join came without its two inputs").into());
        };
        let filtered = joined_schema(&facts.schema(), &versions.schema(), &self.0.filter_columns)?;
        let condition = self.0.convert(|expr, scope| match scope {
            ColumnsRead::Facts => unpacker.unpack(expr, &facts.schema()),
            ColumnsRead::Versions => unpacker.unpack(expr, &versions.schema()),
            ColumnsRead::Filter => unpacker.unpack(expr, &filtered),
        })?;
        Ok(Arc::new(AsOfJoinExec::new(
            condition.into(),
            facts.clone(),
            versions.clone(),
        )?))
    }
}
