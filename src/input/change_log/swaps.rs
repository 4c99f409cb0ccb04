//! Within a transaction, two rows may hold one key for a moment:
//!
//! ```text
//! update  (1, a) -> (2, a)     a takes the key 2, which b still has
//! update  (2, b) -> (1, b)     b leaves it, and this must not delete a
//! ```

use std::collections::HashMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::Result;
use crate::input::json_value::Cells;
use crate::model::is_among;

/// A row image, by hashes.
#[derive(Clone, Copy)]
pub(super) struct Image {
    key: u64,
    /// `None` if it may hold nothing but the key.
    values: Option<u64>,
}

impl Image {
    pub(super) fn new(cells: &Cells<'_>, key: &[String]) -> Result<Self> {
        let mut image = Self {
            key: 0,
            values: None,
        };
        for (name, cell) in cells {
            let Some(text) = cell.text()? else { continue };
            let hash = xxh3_64_with_seed(text.as_bytes(), xxh3_64(name.as_bytes()));
            if is_among(name, key) {
                image.key = image.key.wrapping_add(hash);
            } else if !is_filler(&text) {
                image.values = Some(image.values.unwrap_or(0).wrapping_add(hash));
            }
        }
        Ok(image)
    }
}

/// What Debezium puts in a `NOT NULL` column whose old value PostgreSQL did not log.
fn is_filler(text: &str) -> bool {
    text.bytes().all(|byte| b"0.:".contains(&byte))
        || ["false", "AA==", "[]", "{}"].contains(&text)
        || text.starts_with("1970-01-01")
}

struct Arrival {
    values: Option<u64>,
    /// Whether the row came from another key.
    has_moved: bool,
}

#[derive(PartialEq, Eq)]
enum Identity {
    Named(String),
    /// Where the log names no transaction, the changes of one instant count as one.
    At(i64),
}

#[derive(Default)]
pub(super) struct Transaction {
    identity: Option<Identity>,
    /// The rows that took a key in it.
    arrivals: HashMap<u64, Arrival>,
    /// Debezium writes a changed key as a delete and then an insert.
    just_deleted: Option<u64>,
}

impl Transaction {
    pub(super) fn enter(&mut self, name: Option<&str>, instant: i64) {
        let identity =
            Some(name.map_or(Identity::At(instant), |name| Identity::Named(name.into())));
        if self.identity != identity {
            *self = Self {
                identity,
                ..Self::default()
            };
        }
    }

    /// A row leaves its key, for another or for good. Returns whether the key is then free.
    pub(super) fn leave(&mut self, before: Image, is_move: bool) -> bool {
        self.just_deleted = Some(before.key);
        let is_another_row = |arrival: Arrival| {
            (arrival.has_moved || is_move)
                && before.values.is_some()
                && before.values != arrival.values
        };
        !self
            .arrivals
            .remove(&before.key)
            .is_some_and(is_another_row)
    }

    pub(super) fn arrive(&mut self, after: Image, is_move: bool) {
        let follows_delete = self.just_deleted.take().is_some_and(|key| key != after.key);
        self.arrivals.insert(
            after.key,
            Arrival {
                values: after.values,
                has_moved: is_move || follows_delete,
            },
        );
    }

    /// A row changes, and keeps its key.
    pub(super) fn update(&mut self, after: Image) {
        self.just_deleted = None;
        if let Some(arrival) = self.arrivals.get_mut(&after.key) {
            arrival.values = after.values;
        }
    }
}
