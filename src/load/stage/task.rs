//! A partition of the staging pipeline: one piece of the input.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sieve::Sieve;
use crate::error::Error;
use crate::input::notes::Topic;
use crate::input::raw::{Piece, Raw};
use crate::input::reader::Reader;
use crate::input::recipe::ColumnProfiles;
use crate::load::plan::Task;
use crate::model::clock::Tick;
use crate::model::keys::KeyText;
use crate::model::sequence::Origin;
use crate::store::shuffle::Block;
use crate::store::sink::Written;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PieceTask {
    /// The input's place among the load's.
    pub input: usize,
    pub reader: Reader,
    pub piece: Piece,
    /// It is too large to be sent, so only loads in one process have one.
    #[serde(skip)]
    pub sieve: Option<Arc<Sieve>>,
}

impl Task for PieceTask {
    const STEP: &'static str = "reading";
    type Shared = Cursor;
    type Report = PieceReport;
}

/// Where the scan of a piece stands.
#[derive(Default)]
pub(crate) struct Cursor {
    /// Which lines the batch in flight came from, and what a change log says of them.
    pub provenance: Option<Raw>,
    /// Whether the rest of the piece is of no use.
    pub has_enough: bool,
}

/// Staged rows in key order, put aside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SortedRun {
    pub block: Block,
    pub first_key: KeyText,
    pub last_key: KeyText,
    /// Some of its keys.
    pub samples: Vec<KeyText>,
    /// The share of a full partition that its rows are.
    pub share: f64,
    /// Whether it has only the key columns and the hash, because the sieve knew its rows.
    pub is_slim: bool,
    pub input: usize,
    /// The date of all its rows, if the input has several snapshots.
    pub date: Option<Tick>,
}

/// The rows of a sorted first snapshot, which went straight into data files.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Opened {
    pub digest: u64,
    pub rows: u64,
    pub written: Written,
    /// The first and last key of each piece.
    pub bounds: Vec<[KeyText; 2]>,
    pub is_unsorted: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PieceReport {
    pub runs: Vec<SortedRun>,
    pub opened: Opened,
    /// What was seen of the columns that expressions read.
    pub read: ColumnProfiles,
    /// What was seen of the columns that are stored.
    pub stored: ColumnProfiles,
    /// The first and last tick that the rows speak of.
    pub span: Option<(Tick, Tick)>,
    /// The dates of the input's snapshots, if it has several.
    pub dates: BTreeSet<Tick>,
    /// Stands only if the types that the pass assumed do.
    pub refusal: Option<Error>,
    /// The refusal for a missing column, which stands unless the load is a repeat.
    pub lack: Option<Error>,
    /// The least origin of the changes that have a log position, if any has.
    pub log_origin: Option<Origin>,
    pub notes: Vec<(Topic, String)>,
}

impl PieceReport {
    pub(super) fn extend_span(&mut self, (first, last): (Tick, Tick)) {
        let so_far = self.span.unwrap_or((first, last));
        self.span = Some((so_far.0.min(first), so_far.1.max(last)));
    }

    /// Adds the report of the next piece.
    pub(super) fn join(mut self, next: Self) -> Self {
        self.runs.extend(next.runs);
        self.opened.digest = self.opened.digest.wrapping_add(next.opened.digest);
        self.opened.rows += next.opened.rows;
        self.opened.written.extend(next.opened.written);
        self.opened.bounds.extend(next.opened.bounds);
        self.opened.is_unsorted |= next.opened.is_unsorted;
        self.read.merge(&next.read);
        self.stored.merge(&next.stored);
        if let Some(span) = next.span {
            self.extend_span(span);
        }
        self.dates.extend(next.dates);
        self.refusal = self.refusal.or(next.refusal);
        self.lack = self.lack.or(next.lack);
        self.log_origin = self.log_origin.into_iter().chain(next.log_origin).min();
        self.notes.extend(next.notes);
        self
    }
}
