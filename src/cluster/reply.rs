//! A query's error on its way back through Ballista.
//!
//! Ballista passes an error on as text of its own making. Ours rides in that text as Base64
//! between two marks, and so arrives with its kind, whatever is wrapped around it.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::error::DataFusionError;

use crate::error::Error;

const OPENS: &str = "<zipper:";
const CLOSES: char = '>';

pub(super) fn wrap(error: &Error) -> DataFusionError {
    let json = serde_json::to_vec(error).unwrap_or_default();
    DataFusionError::Execution(format!("{OPENS}{}{CLOSES}", BASE64_STANDARD.encode(json)))
}

pub(super) fn within(error: &DataFusionError) -> Option<Error> {
    let text = error.to_string();
    let (base64, _) = text.split_once(OPENS)?.1.split_once(CLOSES)?;
    serde_json::from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()
}
