//! Local files held open, so that a load may delete them under a query.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::storage::location::Root;
use crate::storage::{Source, Storage};

/// A program may keep any number of frames, and still needs to open files of its own.
static HELD_BY_ALL: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct Pins(HashMap<String, Source>);

impl Pins {
    /// Opens the first of `names`: a quarter of the process's limit at most, and half with all others.
    pub(crate) fn new(storage: &Storage, names: &[&String]) -> Self {
        let limit = match storage.root {
            Root::Local(_) => rlimit::Resource::NOFILE.get_soft().unwrap_or(0) as usize,
            _ => 0,
        };
        let left = (limit / 2).saturating_sub(HELD_BY_ALL.load(Ordering::Relaxed));
        let pin = |name: &&String| Some((String::clone(name), storage.open(name).ok()?));
        let names = names.iter().take(left.min(limit / 4));
        let files: HashMap<_, _> = names.filter_map(pin).collect();
        HELD_BY_ALL.fetch_add(files.len(), Ordering::Relaxed);
        Self(files)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Source> {
        self.0.get(name)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        HELD_BY_ALL.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
