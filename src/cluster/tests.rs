//! Every plan of every write passes DataFusion's checks, and is the same after the trip to an executor.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::dataframe::DataFrame;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::{collect, displayable};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::answers::{AnswerExec, numbered};
use super::codec::Codec;
use crate::error::Result;
use crate::exec::remote::Remote;
use crate::plan::Plan;

/// Runs what comes out of the codec, and keeps the names of the operators that went through.
#[derive(Default)]
struct RoundTrip(Mutex<BTreeSet<String>>);

#[async_trait]
impl Remote for RoundTrip {
    async fn run(&self, workspace: String, plan: Plan) -> Result<Vec<String>> {
        let (codec, context) = (Codec::default(), Arc::new(TaskContext::default()));
        let sent: Plan = Arc::new(AnswerExec::over(workspace, plan)?);
        let bytes = physical_plan_to_bytes_with_extension_codec(sent.clone(), &codec)?;
        let arrived = physical_plan_from_bytes_with_extension_codec(&bytes, &context, &codec)?;
        let [sent, shown] = [&sent, &arrived].map(|p| displayable(p.as_ref()).indent(true).to_string());
        assert_eq!(sent, shown);
        SanityCheckPlan::new().optimize(arrived.clone(), context.session_config().options())?;
        let name = |line: &str| line.trim().split(':').next().unwrap().to_owned();
        self.0.lock().unwrap().extend(shown.lines().map(name));

        let batches = collect(arrived, context).await?;
        let mut answers: Vec<_> = batches.iter().flat_map(numbered).collect();
        answers.sort_unstable();
        Ok(answers.into_iter().map(|(_, json)| json.into()).collect())
    }

    async fn query(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        Ok(frame.execute_stream().await?)
    }
}
