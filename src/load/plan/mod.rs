//! How a write runs on DataFusion.
//!
//! A write is one tree of [`ExecutionPlan`](datafusion::physical_plan::ExecutionPlan)s. It is cut
//! into *pipelines* at its exchanges, the points where all rows must be seen before any goes on:
//!
//! ```text
//! Splice                   a partition for each file hit
//! ----------------------   edits, by file
//! Fold, ZipperJoin, ...    a partition for each range of keys
//! ----------------------   sorted runs, by key
//! RunSort, Stage, ...      a partition for each piece of input
//! ```
//!
//! A pipeline is planned when the one below it has run, because its partitions depend on what that
//! one found. Its operators are fused: one thread pushes each batch through all of them while the
//! batch is still in the cache.

mod figures;
mod operator;
mod pipeline;

pub(crate) use self::figures::Figure;
pub(crate) use self::operator::{Call, Emit, Operator, Task};
#[cfg(feature = "cluster")]
pub(crate) use self::pipeline::Blueprint;
pub(crate) use self::pipeline::{Node, Pipeline, Plan};
