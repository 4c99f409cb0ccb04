//! Values that come back through Ballista's errors.
//!
//! Ballista passes an error on as text of its own making. A reply rides in that text as Base64
//! between two marks, and so arrives with its type, whatever is wrapped around it.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

use crate::error::Error;

const OPENS: &str = "<zipper:";
const CLOSES: char = '>';

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// How many executors the scheduler has. It has no call that says so.
    Executors(usize),
    /// Why a query failed on an executor.
    Failure(Error),
}

impl Reply {
    pub(super) fn into_error(self) -> DataFusionError {
        let json = serde_json::to_vec(&self).unwrap_or_default();
        DataFusionError::Execution(format!("{OPENS}{}{CLOSES}", BASE64_STANDARD.encode(json)))
    }

    pub(super) fn within(error: &DataFusionError) -> Option<Self> {
        let text = error.to_string();
        let (base64, _) = text.split_once(OPENS)?.1.split_once(CLOSES)?;
        serde_json::from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()
    }
}
