//! Asking the past: a table provider, the temporal plans, and their SQL.

pub(crate) mod functions;
pub(crate) mod joins;
pub(crate) mod lookup;
pub(crate) mod plain;
pub(crate) mod planner;
pub(crate) mod provider;
pub(crate) mod scan;
pub(crate) mod temporal;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::error::Result;
use crate::exec::resources::Resources;
use crate::model::sql_times::SqlTimes;

/// A session within the given resources, in which times without an offset are in `zone`.
pub(crate) fn session(resources: &Resources, zone: &str) -> Result<SessionContext> {
    let tuning = resources.tuning();
    let mut config = SessionConfig::new()
        .with_target_partitions(tuning.threads)
        .with_information_schema(true);
    let options = config.options_mut();
    options.execution.time_zone = Some(zone.into());
    // The pool counts what operators hold, not what scans decode, so it gets only a part.
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(
        (tuning.memory / 4 * 3) as usize,
    )));
    let runtime = runtime.with_max_temp_directory_size(u64::MAX).build_arc()?;
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime);
    let mut state = state.with_type_planner(Arc::new(SqlTimes)).build();
    state.register_function_rewrite(Arc::new(SqlTimes))?;
    Ok(state.into())
}

/// Registers a table as spelled and in lower case, which is what SQL makes of a name without quotes.
pub(crate) fn register(
    context: &SessionContext,
    name: &str,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    for name in [name.to_owned(), name.to_ascii_lowercase()].map(TableReference::bare) {
        context.deregister_table(name.clone())?;
        context.register_table(name, table.clone())?;
    }
    Ok(())
}
