//! Errors, sorted by what the caller does next.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};

/// The result of anything that `zipper` does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Fix the input or the call. The table is untouched.
    Refused,
    /// Another writer won and this one changed nothing. Run it again.
    Conflict,
    /// A file of the table is missing or is not what was written. Restore it.
    Damaged,
    /// The disk, the network or the memory gave out. Running it again is safe.
    Failed,
}

/// An error whose message names the file, line, key, column or value at fault.
#[derive(Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(skip)]
    cause: Option<Cause>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None }
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn caused(kind: ErrorKind, what: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self { kind, message: format!("{what}: {cause}"), cause: Some(cause) }
    }

    pub(crate) fn failed(what: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        Self::caused(ErrorKind::Failed, what, cause)
    }

    pub(crate) fn damaged(file: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("{file} {why}; restore it from a backup"))
    }

    /// A state that the code rules out.
    pub(crate) fn bug(what: &str) -> Self {
        Self::new(ErrorKind::Failed, format!("internal error, please report it: {what}"))
    }

    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// A count for a message: `1 key`, `2 keys`.
pub(crate) fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Ascending numbers for a message, with runs shortened: `1, 4-9`.
pub(crate) fn listed(numbers: &[u64]) -> String {
    let run = |run: &[u64]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        few => few.iter().map(u64::to_string).collect::<Vec<_>>().join(", "),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
}

macro_rules! refusal {
    ($($message:tt)*) => { $crate::error::Error::new($crate::error::ErrorKind::Refused, format!($($message)*)) };
}

macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::error::refusal!($($message)*)) };
}

pub(crate) use {refusal, refuse};

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::failed("cannot convert JSON", error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut chain = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        if let Some(ours) = chain.find_map(|e| e.downcast_ref::<Self>()) {
            return Self::new(ours.kind, ours.message.clone());
        }
        let root = error.find_root();
        let kind = match root {
            DataFusionError::Plan(_)
            | DataFusionError::SQL(..)
            | DataFusionError::SchemaError(..)
            | DataFusionError::NotImplemented(_)
            | DataFusionError::Configuration(_)
            | DataFusionError::Execution(_) => ErrorKind::Refused,
            DataFusionError::ArrowError(arrow, _) => match **arrow {
                ArrowError::CastError(_)
                | ArrowError::ParseError(_)
                | ArrowError::CsvError(_)
                | ArrowError::JsonError(_)
                | ArrowError::DivideByZero
                | ArrowError::ArithmeticOverflow(_) => ErrorKind::Refused,
                _ => ErrorKind::Failed,
            },
            _ => ErrorKind::Failed,
        };
        let advice = if matches!(root, DataFusionError::ResourcesExhausted(_)) { "; raise --memory" } else { "" };
        Self { kind, message: format!("{}{advice}", root.strip_backtrace()), cause: Some(error.into()) }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(error.into())
    }
}
