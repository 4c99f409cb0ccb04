//! Joins a snapshot with the versions that are valid at its time, and keeps what differs.

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, UInt64Type};
use serde::{Deserialize, Serialize};

use super::batches::{self, Facts, UnrankedFacts, Versions};
use super::task::{MOST_EXAMPLES, MOST_UNKNOWN_KEYS, RangeTask};
use crate::error::{Error, Result};
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields::{self, HASH, IN_SCOPE, LATEST_HASH, PLACE};
use crate::model::clock::Tick;
use crate::model::fold::Version;
use crate::model::keys::{KeyCodec, Keys};
use crate::model::layout::Layout;

/// Its inputs are the snapshot's rows and the versions. It gives one batch of joined facts.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotJoin {
    pub(super) layout: Layout,
    pub(super) at: Tick,
    pub(super) keys_only: bool,
    /// Whether a row that differs only in its latest columns goes on.
    pub(super) refreshes: bool,
}

/// Facts, and for each the version that it ends.
type Differing = (RecordBatch, Vec<Option<Version>>);

/// The snapshot's side of the join.
struct Probe<'a> {
    keys: Keys,
    hashes: &'a [u64],
    latest_hashes: Option<&'a [u64]>,
    /// For each row, whether it is new or has other values.
    differs: BooleanBufferBuilder,
    /// Those of them that have a version, with it.
    updates: Vec<(usize, Version)>,
    /// The valid versions that are in the snapshot's scope.
    covered: u64,
}

impl Operator for SnapshotJoin {
    const NAME: &'static str = "SnapshotJoin";
    type Task = RangeTask;

    fn details(&self) -> String {
        let key = self.layout.settings.key.join(", ");
        format!("type=Full, on=[{key}], keeps rows that differ")
    }

    fn schema(&self) -> SchemaRef {
        batches::joined_schema(&self.layout)
    }

    fn run(&self, call: &Call<'_, RangeTask>, emit: Emit<'_>) -> Result<()> {
        let layout = &self.layout;
        let rows = call.collect(0)?.pop();
        let rows = rows.ok_or_else(|| Error::bug("a range has no batch"))?;
        let mut probe = Probe {
            keys: layout.codec.keys(fields::keys(layout, &rows))?,
            hashes: fields::numbers::<UInt64Type>(&rows, HASH)?,
            latest_hashes: latest_hashes(&rows).filter(|_| self.refreshes),
            covered: 0,
            differs: BooleanBufferBuilder::new(rows.num_rows()),
            updates: Vec::new(),
        };
        probe.differs.append_n(rows.num_rows(), true);
        let mut lacking = Vec::new();
        call.for_each(1, |versions| {
            lacking.extend(self.join(&mut probe, &versions)?);
            Ok(())
        })?;

        let is_update = |(row, stored): &&(usize, Version)| probe.hashes[*row] != stored.row.hash;
        let updated = probe.updates.iter().filter(is_update).count() as u64;
        let (matched, covered) = (probe.updates.len(), probe.covered);
        let differing = self.differing_rows(&rows, probe)?;
        {
            let report = &mut *call.report();
            let new = (differing.1.len() - matched) as u64;
            let inserted = if self.keys_only { 0 } else { new };
            report.covered += covered;
            report.unknown += new - inserted;
            if self.keys_only && new <= MOST_UNKNOWN_KEYS as u64 {
                let keys = fields::keys(layout, &differing.0);
                for row in (0..differing.1.len()).filter(|row| differing.1[*row].is_none()) {
                    report.unknown_keys.push(KeyCodec::spell(keys, row)?);
                }
            }
            let counts = &mut report.counts;
            counts.updated += updated;
            counts.inserted += inserted;
            counts.unchanged += rows.num_rows() as u64 - updated - inserted;
            counts.deleted += lacking
                .iter()
                .map(|(_, ended)| ended.len() as u64)
                .sum::<u64>();
        }
        let parts: Vec<_> = std::iter::once(differing).chain(lacking).collect();
        call.report().examples = self.examples(&parts)?;
        if !self.keys_only && self.lacks_values(call, &parts[0].0)? {
            call.report().needs_whole_rows = true;
            return Ok(());
        }
        let (parts, ended): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let (facts, places) = batches::in_key_order(layout, batches::facts_schema(layout), &parts)?;
        let matches = places.into_iter().enumerate();
        let matches = matches.filter_map(|(fact, (part, row))| Some((fact, ended[part][row]?)));
        emit(batches::joined(layout, &facts, matches.collect())?)
    }
}

fn latest_hashes(batch: &RecordBatch) -> Option<&[u64]> {
    fields::numbers::<UInt64Type>(batch, LATEST_HASH).ok()
}

impl SnapshotJoin {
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
        let latest = probe.latest_hashes.zip(latest_hashes(batch));
        let mut lacked = Vec::new();
        let mut next = 0;
        for row in is_valid.set_indices() {
            let key = keys.get(row);
            let is_match = |next| next < probe.keys.len() && probe.keys.get(next) == key;
            if !is_match(next) {
                next = probe.keys.seek(next, key);
                if !is_match(next) {
                    lacked.extend(is_covered.value(row).then_some(row));
                    continue;
                }
            }
            // The table must remember a key that the snapshot has, if it cannot be told from the row.
            if probe.hashes[next] == versions.hashes[row]
                && is_covered.value(row)
                && latest.is_none_or(|(own, stored)| own[next] == stored[row])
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
        let facts = UnrankedFacts {
            keys: &arrow::compute::take_arrays(fields::keys(&self.layout, batch), &rows, None)?,
            ticks: Int64Array::from_value(self.at, lacked.len()),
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
        let column = |name| fields::column(&rows, name).cloned();
        let facts = UnrankedFacts {
            keys: fields::keys(&self.layout, &rows),
            ticks: Int64Array::from_value(self.at, ended.len()),
            deleted: BooleanBuffer::new_unset(ended.len()).into(),
            rows: Some((column(HASH)?, column(PLACE)?)),
        };
        Ok((facts.into_batch(&self.layout)?, ended))
    }

    /// Whether the sieve took one of the rows that differ for an unchanged one.
    fn lacks_values(&self, call: &Call<'_, RangeTask>, differing: &RecordBatch) -> Result<bool> {
        let origins = &call.shared().origins;
        let is_slim = |place: &u64| origins[batches::unpack(*place).0].is_slim;
        Ok(fields::numbers::<UInt64Type>(differing, PLACE)?
            .iter()
            .any(is_slim))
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
