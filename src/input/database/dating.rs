//! The times at which the rows of a `sync` count as changes.
//!
//! A row's own time says when its transaction wrote it, not when that committed. So a row can turn up
//! with a time before an earlier run, which saw other values or no row at all:
//!
//! ```text
//!                   09:58        10:00                 11:00
//! source            writes B            commits
//! runs                           reads A               reads B
//! facts             B            A, then B again
//! ```
//!
//! As late data, B would last only until 10:00. It is therefore stated again at the time of that run.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};

use crate::error::{Result, refusal};
use crate::model::clock::{Clock, Tick};
use crate::model::time::{DAY, Form, Time};

/// The last column of a dated batch.
pub(super) const INSTANTS: &str = "zipper_instant";

/// The times are instants, in microseconds since 1970.
#[derive(Clone)]
pub(crate) struct Dating {
    pub clock: Clock,
    /// The name of the time column.
    pub column: String,
    /// When the source was read.
    pub now: i64,
    pub allows_future: bool,
    /// `None` for a snapshot, whose times are only watched.
    pub changes: Option<ChangeTimes>,
}

#[derive(Clone, Copy)]
pub(crate) struct ChangeTimes {
    /// For the rows that have no time.
    pub run: i64,
    /// No row is stated before this.
    pub known_until: i64,
    /// From this tick on, an older row is stated at its own time as well.
    pub backdates_from: Tick,
}

/// What was seen of a selection's rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub rows: u64,
    /// The greatest time that is not in the future, as the source counts it.
    pub watermark: Option<i64>,
    pub future_rows: u64,
    pub stated_twice: u64,
}

impl Dating {
    /// Changes get a last column that holds their instants.
    pub(super) fn date(&self, batch: RecordBatch, tally: &mut Tally) -> Result<RecordBatch> {
        let values = batch.column(batch.schema_ref().index_of(&self.column)?);
        let (unit, form) = match values.data_type() {
            DataType::Date32 => (DAY, Form::Date),
            DataType::Timestamp(_, None) => (1, Form::WallClock),
            _ => (1, Form::Instant),
        };
        let counts = cast(values, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().iter();
        let times = counts.map(|count| Some(Time::new(count? * unit, form)));
        let latest = match form {
            Form::Instant => self.now,
            _ => self.clock.zone.wall_clock(instant(self.now)),
        };
        for time in times.clone().flatten() {
            // One stray time would otherwise hide every change until it has come.
            if time.micros > latest {
                tally.future_rows += 1;
            } else {
                tally.watermark = tally.watermark.max(Some(time.micros));
            }
        }
        let Some(changes) = self.changes else {
            return Ok(batch);
        };

        let (mut rows, mut instants) = (Vec::new(), Vec::new());
        let known_tick = self.clock.tick(instant(changes.known_until));
        for (row, time) in (0..).zip(times) {
            let own = time.map(|time| self.believed(time)).transpose()?;
            let is_backdated = |own: &i64| {
                (changes.backdates_from..known_tick).contains(&self.clock.tick(instant(*own)))
            };
            let stated = own.map_or(changes.run, |own| own.max(changes.known_until));
            for instant in own.filter(is_backdated).into_iter().chain([stated]) {
                rows.push(row);
                instants.push(instant);
            }
        }
        tally.stated_twice += (rows.len() - values.len()) as u64;
        let (schema, mut columns, _) =
            take_record_batch(&batch, &UInt32Array::from(rows))?.into_parts();
        columns.push(Arc::new(Int64Array::from(instants)) as ArrayRef);
        let fields = schema.fields().iter().cloned();
        let fields = fields.chain([Field::new(INSTANTS, DataType::Int64, false).into()]);
        let schema = Schema::new(fields.collect::<Vec<_>>());
        Ok(RecordBatch::try_new(schema.into(), columns)?)
    }

    /// A row cannot have changed after it was read.
    fn believed(&self, time: Time) -> Result<i64> {
        let own = self.clock.zone.instant(time);
        if self.allows_future {
            return Ok(own);
        }
        if own > self.now + DAY {
            let (name, shown) = (&self.column, self.clock.show(self.clock.tick(time)));
            let error = refusal!(
                "column '{name}': {shown} is more than a day in the future; pass [`allow_future`] if that is right"
            );
            return Err(error.in_column(name));
        }
        Ok(own.min(self.now))
    }
}

fn instant(micros: i64) -> Time {
    Time::new(micros, Form::Instant)
}
