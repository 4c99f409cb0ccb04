//! Joins a snapshot with the versions that are valid at its time, and keeps what differs.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::physical_plan::execution_plan::EmissionType;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::batches::{self, BareFacts, Facts, Unsorted, Versions};
use crate::error::Result;
use crate::load::fields::{self, DETAIL_HASH, HASH, IN_SCOPE};
use crate::model::clock::Tick;
use crate::model::fold::{Counts, Version};
use crate::model::keys::Keys;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::plan::{Batches, Finding, Keyed, Operator, Task, later};

pub(crate) const MOST_EXAMPLES: usize = 10;

/// Its inputs are the snapshot's rows and the versions. It gives one batch of joined facts.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotJoin {
    pub(super) layout: Layout,
    pub(super) at: Tick,
    pub(super) keys_only: bool,
    /// Whether a row that differs only in its details goes on.
    pub(super) refreshes: bool,
}

/// How a snapshot differs from the table.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Compared {
    pub counts: Counts,
    /// The rows of which it speaks, among those that were valid at its time.
    pub covered: u64,
    /// The keys that a snapshot of keys alone has, and the table lacks.
    pub unknown: u64,
    pub examples: Vec<String>,
    /// Whether the sieve took a changed row for an unchanged one, and dropped its values.
    pub needs_whole_rows: bool,
}

impl Finding for Compared {
    fn add(&mut self, next: Self) {
        self.counts += next.counts;
        self.covered += next.covered;
        self.unknown += next.unknown;
        self.examples.extend(next.examples);
        self.examples.truncate(MOST_EXAMPLES);
        self.needs_whole_rows |= next.needs_whole_rows;
    }
}

/// Facts, and for each the version that it ends.
type Differing = (RecordBatch, Vec<Option<Version>>);

/// The snapshot's side of the join.
struct Probe<'a> {
    keys: Keys,
    hashes: &'a [u64],
    detail_hashes: Option<&'a [u64]>,
    /// For each row, whether it is new or has other values.
    differs: BooleanBufferBuilder,
    /// Those of them that have a version, with it.
    updates: Vec<(usize, Version)>,
    /// The valid versions that are in the snapshot's scope.
    covered: u64,
}

impl Operator for SnapshotJoin {
    const NAME: &'static str = "SnapshotJoinExec";
    const EMITS: EmissionType = EmissionType::Final;

    fn details(&self) -> String {
        let key = self.layout.settings.key.join(", ");
        format!("type=Full, on=[{key}], keeps rows that differ")
    }

    fn schema(&self) -> SchemaRef {
        batches::joined_schema(&self.layout)
    }

    fn gives(&self) -> Keyed {
        batches::keyed(&self.layout).in_ranges().sorted()
    }

    fn needs(&self, _: usize) -> Keyed {
        batches::keyed(&self.layout).in_ranges()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        Ok(later(async move {
            let joined = self.compare(&task).await?;
            task.memory.free();
            Ok(joined.map(Ok))
        }))
    }
}

fn detail_hashes(batch: &RecordBatch) -> Option<&[u64]> {
    fields::numbers::<UInt64Type>(batch, DETAIL_HASH).ok()
}

impl SnapshotJoin {
    async fn compare(&self, task: &Task) -> Result<Option<RecordBatch>> {
        let layout = &self.layout;
        let schema = batches::rows_schema(layout, Kind::Snapshot);
        let rows = Unsorted::new(layout, schema, task.collect(0).await?).into_sorted()?;
        let mut probe = Probe {
            keys: layout.codec.keys(fields::keys(layout, &rows))?,
            hashes: fields::numbers::<UInt64Type>(&rows, HASH)?,
            detail_hashes: detail_hashes(&rows).filter(|_| self.refreshes),
            covered: 0,
            differs: BooleanBufferBuilder::new(rows.num_rows()),
            updates: Vec::new(),
        };
        probe.differs.append_n(rows.num_rows(), true);
        let (mut stored, mut lacking) = (task.input(1)?, Vec::new());
        while let Some(versions) = stored.try_next().await? {
            lacking.extend(self.join(&mut probe, &versions)?);
        }

        let is_update = |(row, stored): &&(usize, Version)| probe.hashes[*row] != stored.row.hash;
        let updated = probe.updates.iter().filter(is_update).count() as u64;
        let (matched, covered) = (probe.updates.len(), probe.covered);
        let (differing, ended) = self.differing_rows(&rows, probe)?;
        let new = (ended.len() - matched) as u64;
        let inserted = if self.keys_only { 0 } else { new };
        let counts = Counts {
            inserted,
            updated,
            deleted: lacking.iter().map(|(_, ended)| ended.len() as u64).sum(),
            unchanged: rows.num_rows() as u64 - updated - inserted,
            late: 0,
        };
        let needs_whole_rows = !self.keys_only && batches::rows_of(&differing)?.null_count() > 0;
        let parts: Vec<_> = [(differing, ended)].into_iter().chain(lacking).collect();
        task.report(Compared {
            counts,
            covered,
            unknown: new - inserted,
            examples: self.examples(&parts)?,
            needs_whole_rows,
        });
        if needs_whole_rows {
            return Ok(None);
        }
        let (parts, ended): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let parts = Unsorted::new(layout, batches::facts_schema(layout), parts);
        let places = parts.order()?;
        let facts = parts.whole(&places)?;
        let matches = places.into_iter().enumerate();
        let matches = matches.filter_map(|(fact, (part, row))| Some((fact, ended[part][row]?)));
        batches::joined(layout, &facts, matches.collect()).map(Some)
    }

    /// Matches one batch of versions. Returns deletes for the keys that the snapshot lacks.
    fn join(&self, probe: &mut Probe<'_>, batch: &RecordBatch) -> Result<Option<Differing>> {
        let versions = Versions::of(batch.columns());
        let keys = self.layout.codec.keys(fields::keys(&self.layout, batch))?;
        let is_valid =
            BooleanBuffer::collect_bool(keys.len(), |row| versions.holds_at(row, self.at));
        let in_scope = batch
            .column_by_name(IN_SCOPE)
            .map(|column| column.as_boolean().values());
        let is_covered = in_scope.map_or_else(|| is_valid.clone(), |in_scope| in_scope & &is_valid);
        probe.covered += is_covered.count_set_bits() as u64;
        let details = probe.detail_hashes.zip(detail_hashes(batch));
        let mut lacked = Vec::new();
        let mut next = 0;
        for row in is_valid.set_indices() {
            let key = keys.get(row);
            let is_match = |next| next < probe.keys.len() && probe.keys.get(next) == key;
            if !is_match(next) {
                next = probe.keys.seek_again(next, key);
                if !is_match(next) {
                    lacked.extend(is_covered.value(row).then_some(row));
                    continue;
                }
            }
            // The table must remember a key that the snapshot has, if it cannot be told from the row.
            if probe.hashes[next] == versions.hashes[row]
                && is_covered.value(row)
                && details.is_none_or(|(own, stored)| own[next] == stored[row])
            {
                probe.differs.set_bit(next, false);
            } else {
                probe.updates.push((next, versions.get(row)));
            }
            next += 1;
        }
        if lacked.is_empty() {
            return Ok(None);
        }
        let rows =
            arrow::array::UInt32Array::from_iter_values(lacked.iter().map(|row| *row as u32));
        let facts = BareFacts {
            keys: &arrow::compute::take_arrays(fields::keys(&self.layout, batch), &rows, None)?,
            ticks: Int64Array::from_value(self.at, lacked.len()),
            times: None,
            deleted: BooleanBuffer::new_set(lacked.len()).into(),
            rows: None,
        };
        let ended = lacked.into_iter().map(|row| Some(versions.get(row)));
        Ok(Some((facts.into_batch(&self.layout)?, ended.collect())))
    }

    fn differing_rows(&self, rows: &RecordBatch, mut probe: Probe<'_>) -> Result<Differing> {
        let differs = probe.differs.finish();
        probe.updates.sort_unstable_by_key(|(row, _)| *row);
        let mut updates = probe.updates.into_iter().peekable();
        let ended = |row| {
            updates
                .next_if(|update| update.0 == row)
                .map(|update| update.1)
        };
        let ended: Vec<_> = differs.set_indices().map(ended).collect();
        let rows = filter_record_batch(rows, &BooleanArray::from(differs))?;
        let facts = BareFacts {
            keys: fields::keys(&self.layout, &rows),
            ticks: Int64Array::from_value(self.at, ended.len()),
            times: None,
            deleted: BooleanBuffer::new_unset(ended.len()).into(),
            rows: Some(&rows),
        };
        Ok((facts.into_batch(&self.layout)?, ended))
    }

    fn examples(&self, parts: &[Differing]) -> Result<Vec<String>> {
        let mut examples = Vec::new();
        for (batch, ended) in parts.iter().take(MOST_EXAMPLES + 1) {
            let facts = Facts::of(&self.layout, batch)?;
            for (row, ended) in ended
                .iter()
                .take(MOST_EXAMPLES - examples.len())
                .enumerate()
            {
                let what = match (facts.deleted.value(row), ended) {
                    (true, _) => "is only in the table",
                    (false, None) => "is only in the input",
                    (false, Some(_)) => "has other values in the input",
                };
                let key = self.layout.codec.describe(facts.key_columns, row);
                examples.push(format!("{key} {what}"));
            }
        }
        Ok(examples)
    }
}
