//! Errors, sorted by what the caller does next.

use std::any::Any;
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
    /// Fix the input or the call. The table is untouched, but for what [`Error::landed`] tells.
    Refused,
    /// Another writer won and this one changed nothing. Run it again.
    Conflict,
    /// A file of the table is missing or is not what was written. Restore it.
    Damaged,
    /// The disk, the network or the memory gave out. Running it again is safe.
    Failed,
    /// The caller cancelled it. The table is untouched.
    Cancelled,
}

/// An error whose message names the file, line, key, column or value at fault.
///
/// Where an option would help, the message names it as its field is named, in brackets and
/// backticks. [`spell_options`] rewrites those names for a front end's own users.
#[derive(Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    culprit: Box<Culprit>,
    #[serde(skip)]
    cause: Option<Cause>,
    /// What the command had done before it failed.
    #[serde(skip)]
    done: Option<Box<dyn Any + Send + Sync>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Culprit {
    file: Option<String>,
    line: Option<u64>,
    column: Option<String>,
    key: Option<String>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            culprit: Box::default(),
            cause: None,
            done: None,
        }
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The input or the table's file that is at fault.
    pub fn file(&self) -> Option<&str> {
        self.culprit.file.as_deref()
    }

    /// The line of a text file, or the row of any other input, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.culprit.line
    }

    /// The name of the column that is at fault.
    pub fn column(&self) -> Option<&str> {
        self.culprit.column.as_deref()
    }

    /// The key that is at fault, such as `shop = 4, item = x`.
    pub fn key(&self) -> Option<&str> {
        self.culprit.key.as_deref()
    }

    // These four set a field, and leave the message as it is.

    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.culprit.file = Some(file.to_string());
        self
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.culprit.line = Some(line);
        self
    }

    pub(crate) fn in_column(mut self, column: impl fmt::Display) -> Self {
        self.culprit.column = Some(column.to_string());
        self
    }

    pub(crate) fn of_key(mut self, key: impl fmt::Display) -> Self {
        self.culprit.key = Some(key.to_string());
        self
    }

    pub(crate) fn after(mut self, done: impl Any + Send + Sync) -> Self {
        self.done = Some(Box::new(done));
        self
    }

    pub(crate) fn done<T: Any>(&self) -> Option<&T> {
        self.done.as_ref()?.downcast_ref()
    }

    fn with_cause(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    pub(crate) fn caused(
        kind: ErrorKind,
        what: impl fmt::Display,
        cause: impl Into<Cause>,
    ) -> Self {
        let cause = cause.into();
        Self::new(kind, format!("{what}: {cause}")).with_cause(cause)
    }

    pub(crate) fn failed(what: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        Self::caused(ErrorKind::Failed, what, cause)
    }

    pub(crate) fn damaged(file: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Damaged,
            format!("{file} {why}; restore it from a backup"),
        )
        .in_file(file)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "cancelled; nothing was changed")
    }

    /// A state that the code rules out.
    pub(crate) fn bug(what: &str) -> Self {
        Self::new(
            ErrorKind::Failed,
            format!("internal error, please report it: {what}"),
        )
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

/// Rewrites each option that an error or a note names, as `spell` would have it typed.
///
/// ```
/// let note = zipper::spell_options("pass [`allow_future`]", |name| format!("{name}=True"));
/// assert_eq!(note, "pass allow_future=True");
/// ```
pub fn spell_options(message: &str, spell: impl Fn(&str) -> String) -> String {
    let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    let mut parts = message.split("[`");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| match part.split_once("`]") {
        Some((name, rest)) if is_name(name) => done + &spell(name) + rest,
        _ => done + "[`" + part,
    })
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
        few => few
            .iter()
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    };
    numbers
        .chunk_by(|a, b| a + 1 == *b)
        .map(run)
        .collect::<Vec<_>>()
        .join(", ")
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

impl Error {
    /// One of ours that passed through DataFusion.
    fn carried_by(error: &DataFusionError) -> Option<&Self> {
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
        causes.find_map(|cause| cause.downcast_ref())
    }

    /// What DataFusion's error means, without the error itself as its cause.
    pub(crate) fn meaning(error: &DataFusionError) -> Self {
        if let Some(ours) = Self::carried_by(error) {
            return Self {
                culprit: ours.culprit.clone(),
                ..Self::new(ours.kind, &ours.message)
            };
        }
        let root = error.find_root();
        let message = without_blame(&root.strip_backtrace());
        match root {
            DataFusionError::Plan(_)
            | DataFusionError::SQL(..)
            | DataFusionError::SchemaError(..)
            | DataFusionError::NotImplemented(_)
            | DataFusionError::Configuration(_)
            | DataFusionError::Execution(_) => Self::new(ErrorKind::Refused, message),
            DataFusionError::ArrowError(arrow, _) => Self::new(ErrorKind::of_arrow(arrow), message),
            DataFusionError::ResourcesExhausted(_) => {
                Self::new(ErrorKind::Failed, message + "; raise [`memory`]")
            }
            _ => Self::new(ErrorKind::Failed, message),
        }
    }
}

impl ErrorKind {
    pub(crate) fn of_arrow(error: &ArrowError) -> Self {
        match error {
            ArrowError::CastError(_)
            | ArrowError::ParseError(_)
            | ArrowError::CsvError(_)
            | ArrowError::JsonError(_)
            | ArrowError::DivideByZero
            | ArrowError::ArithmeticOverflow(_) => Self::Refused,
            _ => Self::Failed,
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let meaning = Self::meaning(&error);
        match Self::carried_by(&error) {
            Some(_) => meaning,
            None => meaning.with_cause(error.into()),
        }
    }
}

/// When no signature of a function fits its arguments, DataFusion's refusal starts by quoting an
/// internal error that asks for a bug report. What follows the quotation says it all.
fn without_blame(message: &str) -> String {
    let plea = DataFusionError::Internal(String::new())
        .message()
        .into_owned()
        + ". ";
    let rest = message.rsplit(&plea).next().unwrap_or(message);
    rest.replace("\n\t", "\n  ")
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(error.into())
    }
}
