//! Joins a snapshot with the versions that are valid at its time, and keeps what differs.

use arrow::array::{BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, UInt64Type};
use serde::{Deserialize, Serialize};

use super::batches::{self, Facts, UnrankedFacts, Versions};
use super::task::{MOST_EXAMPLES, RangeTask};
use crate::error::{Error, Result};
use crate::load::plan::{Call, Emit, Operator};
use crate::load::stage::fields::{self, HASH, PLACE};
use crate::model::clock::Tick;
use crate::model::fold::Version;
use crate::model::keys::Keys;
use crate::model::layout::Layout;

/// Its inputs are the snapshot's rows and the versions. It gives one batch of joined facts.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotJoin {
    pub(super) layout: Layout,
    pub(super) at: Tick,
}

/// Facts, and for each the version that it ends.
type Differing = (RecordBatch, Vec<Option<Version>>);

/// The snapshot's side of the join.
struct Probe<'a> {
    keys: Keys,
    hashes: &'a [u64],
    /// For each row, whether it is new or has other values.
    differs: BooleanBufferBuilder,
    /// The rows that have other values, and the versions that they end.
    updates: Vec<(usize, Version)>,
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
            differs: BooleanBufferBuilder::new(rows.num_rows()),
            updates: Vec::new(),
        };
        probe.differs.append_n(rows.num_rows(), true);
        let mut lacking = Vec::new();
        call.for_each(1, |versions| {
            lacking.extend(self.join(&mut probe, &versions)?);
            Ok(())
        })?;

        let updated = probe.updates.len() as u64;
        let differing = self.differing_rows(&rows, probe)?;
        {
            let counts = &mut call.report().counts;
            counts.updated += updated;
            counts.inserted += differing.1.len() as u64 - updated;
            counts.unchanged += (rows.num_rows() - differing.1.len()) as u64;
            counts.deleted += lacking
                .iter()
                .map(|(_, ended)| ended.len() as u64)
                .sum::<u64>();
        }
        let parts: Vec<_> = std::iter::once(differing).chain(lacking).collect();
        call.report().examples = self.examples(&parts)?;
        if self.lacks_values(call, &parts[0].0)? {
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

impl SnapshotJoin {
    /// Matches one batch of versions. Returns deletes for the keys that the snapshot lacks.
    fn join(&self, probe: &mut Probe<'_>, batch: &RecordBatch) -> Result<Option<Differing>> {
        let versions = Versions::of(batch.columns());
        let keys = self.layout.codec.keys(fields::keys(&self.layout, batch))?;
        let is_valid =
            BooleanBuffer::collect_bool(keys.len(), |row| versions.holds_at(row, self.at));
        let mut lacked = Vec::new();
        let mut next = 0;
        for row in is_valid.set_indices() {
            let key = keys.get(row);
            let is_match = |next| next < probe.keys.len() && probe.keys.get(next) == key;
            if !is_match(next) {
                next = probe.keys.seek(next, key);
                if !is_match(next) {
                    lacked.push(row);
                    continue;
                }
            }
            if probe.hashes[next] == versions.hashes[row] {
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
