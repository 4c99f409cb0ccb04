//! What each kind of server must do, inside one read-only transaction.

use std::time::Duration;

use async_trait::async_trait;

use super::batcher::Batcher;
use super::select::{Relation, SourceColumn, Statement};
use crate::error::{ErrorKind, Result};

/// After this much silence the system asks whether the server is still there.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(60);

#[async_trait]
pub(super) trait Driver: Send {
    async fn columns(&mut self, relation: &Relation) -> Result<Vec<SourceColumn>>;

    /// `table` is quoted already.
    async fn primary_key(&mut self, table: &str) -> Result<Vec<String>>;

    /// Returns without an error only if the server said that the last row was the last.
    async fn read(&mut self, statement: Statement, batcher: &mut Batcher) -> Result<()>;
}

/// Whether running the load again can help, by the class of the server's SQLSTATE.
pub(super) fn kind_of_state(state: &str) -> ErrorKind {
    // Unsupported, cardinality, data, read-only, login, database, schema, and syntax or access.
    let refusals = ["0A", "21", "22", "25006", "28", "3D", "3F", "42"];
    match refusals.iter().any(|class| state.starts_with(class)) {
        true => ErrorKind::Refused,
        false => ErrorKind::Failed,
    }
}
