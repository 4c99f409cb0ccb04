//! Builds a pipeline's operators again on an executor, and runs one partition of them.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::load::evolve::{FileToReshape, Reshape};
use crate::load::import::chains::ImportChains;
use crate::load::merge::deduplicate::Deduplicate;
use crate::load::merge::fold::Fold;
use crate::load::merge::join::ZipperJoin;
use crate::load::merge::open::OpenVersions;
use crate::load::merge::range_sort::RangeSort;
use crate::load::merge::repartition::RepartitionEdits;
use crate::load::merge::skip_erased::SkipErased;
use crate::load::merge::snapshot_join::SnapshotJoin;
use crate::load::merge::task::RangeTask;
use crate::load::merge::version_scan::VersionScan;
use crate::load::merge::withdrawn_scan::WithdrawnScan;
use crate::load::plan::{Blueprint, Node, Operator, Pipeline, Task};
use crate::load::splice::{FileTask, Splice};
use crate::load::stage::convert::Stage;
use crate::load::stage::opener::OpenSorted;
use crate::load::stage::runs::RunSort;
use crate::load::stage::scan::InputScan;
use crate::load::stage::task::PieceTask;
use crate::revise::alter::recast::Recast;
use crate::revise::compact::plan::{Compact, FileScan, RangeToCompact};
use crate::store::workspace::{SentWorkspace, Workspace};

/// An operator's name, and how to make its node from JSON.
type Maker<T> = (
    &'static str,
    fn(&Arc<Pipeline<T>>, &str, Vec<Node<T>>) -> Result<Node<T>>,
);

fn maker<O: Operator>() -> Maker<O::Task> {
    (O::NAME, |pipeline, json, inputs| {
        Ok(pipeline.node(serde_json::from_str::<O>(json)?, inputs))
    })
}

/// Returns the partition's answer, in JSON.
pub(super) fn run(
    step: &str,
    pipeline: &str,
    task: &str,
    environment: Arc<RuntimeEnv>,
    runtime: Handle,
) -> Result<String> {
    let (workspace, blueprint): (SentWorkspace, Blueprint) = serde_json::from_str(pipeline)?;
    let partition = SentPartition {
        workspace: workspace.open(environment, runtime)?,
        blueprint,
        task,
    };
    match step {
        PieceTask::STEP => partition.run(&[
            maker::<InputScan>(),
            maker::<Stage>(),
            maker::<RunSort>(),
            maker::<OpenSorted>(),
        ]),
        RangeTask::STEP => partition.run(&[
            maker::<RangeSort>(),
            maker::<Deduplicate>(),
            maker::<SkipErased>(),
            maker::<VersionScan>(),
            maker::<WithdrawnScan>(),
            maker::<SnapshotJoin>(),
            maker::<ZipperJoin>(),
            maker::<Fold>(),
            maker::<OpenVersions>(),
            maker::<ImportChains>(),
            maker::<RepartitionEdits>(),
        ]),
        FileTask::STEP => partition.run(&[maker::<Splice>()]),
        FileToReshape::STEP => partition.run(&[maker::<Reshape>()]),
        RangeToCompact::STEP => {
            partition.run(&[maker::<FileScan>(), maker::<Recast>(), maker::<Compact>()])
        }
        _ => Err(unknown()),
    }
}

struct SentPartition<'a> {
    workspace: Workspace,
    blueprint: Blueprint,
    task: &'a str,
}

impl SentPartition<'_> {
    fn run<T: Task>(&self, makers: &[Maker<T>]) -> Result<String> {
        let pipeline = Pipeline::new(&self.workspace, vec![serde_json::from_str(self.task)?]);
        build(&pipeline, &self.blueprint, makers)?.answer()
    }
}

fn build<T: Task>(
    pipeline: &Arc<Pipeline<T>>,
    blueprint: &Blueprint,
    makers: &[Maker<T>],
) -> Result<Node<T>> {
    let maker = makers.iter().find(|(name, _)| *name == blueprint.name);
    let (_, make) = maker.ok_or_else(unknown)?;
    let inputs = blueprint
        .inputs
        .iter()
        .map(|input| build(pipeline, input, makers));
    make(
        pipeline,
        &blueprint.operator,
        inputs.collect::<Result<_>>()?,
    )
}

fn unknown() -> Error {
    Error::bug("an executor does not know an operator; is it another version?")
}
