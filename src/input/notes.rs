//! What a reader notices on its way, and the user should hear of.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

/// A load tells of each kind once, however many files show it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    Folder(String),
    Utc,
    ZeroDates(String),
}

pub(crate) type Notes = BTreeMap<Topic, String>;

/// Shared by the clones of a reader within one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Topic, String)>", into = "Vec<(Topic, String)>")]
pub(super) struct Notepad(Arc<Mutex<Notes>>);

impl Notepad {
    pub(super) fn note(&self, topic: Topic, text: String) {
        let mut notes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        notes.entry(topic).or_insert(text);
    }
}

impl From<Vec<(Topic, String)>> for Notepad {
    fn from(notes: Vec<(Topic, String)>) -> Self {
        Self(Arc::new(Mutex::new(notes.into_iter().collect())))
    }
}

impl From<Notepad> for Vec<(Topic, String)> {
    fn from(notepad: Notepad) -> Self {
        let notes = notepad.0.lock().unwrap_or_else(PoisonError::into_inner);
        notes.clone().into_iter().collect()
    }
}
