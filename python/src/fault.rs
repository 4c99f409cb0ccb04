//! The engine's errors on their way to `zipper/_errors.py`, which gives them their classes.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use zipper::{Error, ErrorKind};

use crate::spelling::spell;

pyo3::create_exception!(
    zipper._native,
    Fault,
    PyException,
    "Holds an error's kind, message, file, line, column and key."
);

pub fn raised(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let owned = |text: Option<&str>| text.map(str::to_owned);
    Fault::new_err((
        format!("{:?}", error.kind()),
        zipper::spell_options(&error.to_string(), spell),
        owned(error.file()),
        error.line(),
        owned(error.column()),
        owned(error.key()),
    ))
}

pub fn failed(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Failed, format!("{what}: {cause}"))
}

pub fn panicked() -> Error {
    failed("internal error, please report it", "a thread panicked")
}

pub fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled; nothing was changed")
}
