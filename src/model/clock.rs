//! A table's ticks, and how an interval of them is stored.
//!
//! A *tick* is a day at day grain and a microsecond at timestamp grain. Inside the library every
//! version is `[start, end)` in ticks and an open one ends at [`OPEN`]. Only this file knows that a
//! table may store the last valid tick instead, or NULL for the open end.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use chrono::{DateTime, NaiveDate, Offset, TimeDelta, TimeZone, Utc};
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::time::{DAY, Form, SECOND, Time};
use super::types::Type;
use crate::error::{Error, Result, refusal, refuse};

pub(crate) type Tick = i64;

pub(crate) const OPEN: Tick = Tick::MAX;

/// How finely a table keeps time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Grain {
    /// Keep the last state of each day.
    #[default]
    Day,
    /// Keep every state, to the microsecond.
    Timestamp,
}

/// What the end column of an open version holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OpenEnd {
    /// A far date; 9999-12-31 by default.
    Date(NaiveDate),
    /// NULL, as dbt and dlt write it.
    Null,
}

impl Default for OpenEnd {
    fn default() -> Self {
        Self::Date(LAST_DAY)
    }
}

const LAST_DAY: NaiveDate = NaiveDate::from_ymd_opt(9999, 12, 31).expect("a valid date");

impl FromStr for Grain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "day" => Ok(Self::Day),
            "timestamp" => Ok(Self::Timestamp),
            _ => refuse!("the grain is day or timestamp, not '{text}'"),
        }
    }
}

impl FromStr for OpenEnd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("null") {
            return Ok(Self::Null);
        }
        let date = Time::read(text, None).filter(|time| time.form == Form::Date);
        let date = date.and_then(|time| NaiveDate::from_epoch_days((time.micros / DAY) as i32));
        date.map(Self::Date)
            .ok_or_else(|| refusal!("the open end is a date or null, not '{text}'"))
    }
}

/// A time zone by IANA name or fixed offset.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Zone {
    name: Arc<str>,
    rules: Tz,
}

impl Zone {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Microseconds since 1970 on this zone's wall clock.
    #[inline]
    pub(crate) fn wall_clock(&self, time: Time) -> i64 {
        if let Some(days) = time.days_before {
            return self.midnight(time.micros, days);
        }
        if time.form != Form::Instant || self.name() == "UTC" {
            return time.micros;
        }
        let offset = DateTime::from_timestamp_micros(time.micros)
            .map(|utc| self.rules.offset_from_utc_datetime(&utc.naive_utc()));
        time.micros
            + offset.map_or(0, |offset| {
                i64::from(offset.fix().local_minus_utc()) * SECOND
            })
    }

    /// On the wall clock, the start of the day that is so many days before an instant's.
    #[cold]
    fn midnight(&self, instant: i64, days_before: u8) -> i64 {
        let today = self
            .wall_clock(Time::new(instant, Form::Instant))
            .div_euclid(DAY);
        (today - i64::from(days_before)) * DAY
    }

    /// Microseconds since 1970 in UTC. A wall-clock time that occurs twice is the earlier one, and
    /// one that the clocks skip takes the offset from before the jump.
    pub(crate) fn instant(&self, mut time: Time) -> i64 {
        if let Some(days) = time.days_before {
            time = Time::new(self.midnight(time.micros, days), Form::Date);
        }
        if time.form == Form::Instant || self.name() == "UTC" {
            return time.micros;
        }
        let offset = DateTime::from_timestamp_micros(time.micros).and_then(|local| {
            let offset = |local: DateTime<Utc>| {
                self.rules
                    .offset_from_local_datetime(&local.naive_utc())
                    .earliest()
            };
            offset(local).or_else(|| offset(local.checked_sub_signed(TimeDelta::days(1))?))
        });
        time.micros
            - offset.map_or(0, |offset| {
                i64::from(offset.fix().local_minus_utc()) * SECOND
            })
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let name = if name.eq_ignore_ascii_case("utc") {
            "UTC"
        } else {
            &name
        };
        let unknown = |_| {
            refusal!(
                "'{name}' is not a time zone; give [`timezone`] a name such as Asia/Shanghai, or +08:00"
            )
        };
        Ok(Self {
            rules: name.parse().map_err(unknown)?,
            name: name.into(),
        })
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Zone {}

impl std::hash::Hash for Zone {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub grain: Grain,
    pub zone: Zone,
    pub open_end: OpenEnd,
    pub end_inclusive: bool,
}

impl Clock {
    pub(crate) fn tick(&self, time: Time) -> Tick {
        match self.grain {
            Grain::Day => self.zone.wall_clock(time).div_euclid(DAY),
            Grain::Timestamp => self.zone.instant(time),
        }
    }

    /// The last tick of a period that ends with `time`. A bare date means the whole of that day.
    pub(crate) fn period_end(&self, time: Time) -> Tick {
        match time.form {
            Form::Date => {
                self.tick(Time::new(
                    self.zone.wall_clock(time).saturating_add(DAY),
                    Form::Date,
                )) - 1
            }
            _ => self.tick(time),
        }
    }

    /// The first moment of a tick.
    pub(crate) fn time(&self, tick: Tick) -> Time {
        match self.grain {
            Grain::Day => Time::new(tick.saturating_mul(DAY), Form::Date),
            Grain::Timestamp => Time::new(tick, Form::Instant),
        }
    }

    /// Where a tick begins at a grain that is at least as fine.
    pub(crate) fn tick_at(&self, tick: Tick, grain: Grain) -> Tick {
        if grain == self.grain || tick == OPEN {
            tick
        } else {
            self.zone.instant(self.time(tick))
        }
    }

    pub(crate) fn now(&self) -> Tick {
        self.tick(Utc::now().into())
    }

    /// The day on the table's calendar that holds a tick.
    pub(crate) fn day(&self, tick: Tick) -> NaiveDate {
        let days = self.zone.wall_clock(self.time(tick)).div_euclid(DAY);
        i32::try_from(days)
            .ok()
            .and_then(NaiveDate::from_epoch_days)
            .unwrap_or(NaiveDate::MAX)
    }

    pub(crate) fn show(&self, tick: Tick) -> String {
        match (
            self.grain,
            DateTime::from_timestamp_micros(self.zone.wall_clock(self.time(tick))),
        ) {
            (Grain::Timestamp, Some(time)) => time.naive_utc().to_string(),
            _ => self.day(tick).to_string(),
        }
    }

    /// The first tick at which nothing may start: the stored open end.
    pub(crate) fn limit(&self) -> Tick {
        match self.open_end {
            OpenEnd::Date(date) => self.tick(date.into()),
            OpenEnd::Null => self.tick(LAST_DAY.into()),
        }
    }

    pub(crate) fn kind(&self) -> Type {
        match self.grain {
            Grain::Day => Type::Date,
            Grain::Timestamp => Type::TimestampTz,
        }
    }

    pub(crate) fn data_type(&self) -> DataType {
        self.kind().to_arrow(self.zone.name())
    }

    pub(crate) fn column(&self, ticks: Int64Array) -> ArrayRef {
        match self.grain {
            Grain::Day => Arc::new(ticks.unary::<_, Date32Type>(|tick| tick as i32) as Date32Array),
            Grain::Timestamp => {
                let instants: TimestampMicrosecondArray = ticks.reinterpret_cast();
                Arc::new(instants.with_timezone(self.zone.name.clone()))
            }
        }
    }

    /// The end that a version shows once a deferred write has removed it: one before any start.
    pub(crate) fn removed_end(&self) -> Tick {
        // An inclusive end is stored one tick earlier.
        1 + match self.grain {
            Grain::Day => Tick::from(i32::MIN),
            Grain::Timestamp => Tick::MIN,
        }
    }

    #[inline]
    pub(crate) fn is_removed(&self, end: Tick) -> bool {
        end == self.removed_end()
    }

    /// What the end column holds for a version that ends at `end`.
    pub(crate) fn stored_end(&self, end: Tick) -> Option<i64> {
        match (end, self.open_end) {
            (OPEN, OpenEnd::Null) => None,
            (OPEN, OpenEnd::Date(_)) => Some(self.limit()),
            _ => Some(end - i64::from(self.end_inclusive)),
        }
    }

    pub(crate) fn end_column(&self, ends: &[Tick]) -> ArrayRef {
        let (open, shift) = (self.limit(), i64::from(self.end_inclusive));
        let stored = ends.iter().map(|&end| (end - shift).min(open)).collect();
        let nulls =
            (self.open_end == OpenEnd::Null).then(|| ends.iter().map(|&end| end != OPEN).collect());
        self.column(Int64Array::new(stored, nulls))
    }

    /// The ticks in a column made by [`Clock::column`].
    pub(crate) fn ticks(&self, column: &dyn Array) -> Vec<Tick> {
        match self.grain {
            Grain::Day => column
                .as_primitive::<Date32Type>()
                .values()
                .iter()
                .map(|&day| day.into())
                .collect(),
            Grain::Timestamp => column
                .as_primitive::<TimestampMicrosecondType>()
                .values()
                .to_vec(),
        }
    }

    pub(crate) fn ends(&self, column: &dyn Array) -> Vec<Tick> {
        let (open, shift) = (self.limit(), i64::from(self.end_inclusive));
        let mut ends = self.ticks(column);
        ends.iter_mut()
            .for_each(|end| *end = if *end >= open { OPEN } else { *end + shift });
        if let Some(nulls) = column.nulls() {
            ends.iter_mut()
                .zip(nulls)
                .for_each(|(end, valid)| *end = if valid { *end } else { OPEN });
        }
        ends
    }

    pub(crate) fn scalar(&self, tick: Option<Tick>) -> ScalarValue {
        match self.grain {
            Grain::Day => ScalarValue::Date32(tick.map(|tick| tick as i32)),
            Grain::Timestamp => {
                ScalarValue::TimestampMicrosecond(tick, Some(self.zone.name.clone()))
            }
        }
    }

    pub(crate) fn literal(&self, tick: Tick) -> Expr {
        lit(self.scalar(Some(tick)))
    }

    /// Whether a version with this stored `end` is still valid at `tick`.
    pub(crate) fn ends_after(&self, end: Expr, tick: Tick) -> Expr {
        let bound = self.literal(tick.min(self.limit() - 1));
        let later = if self.end_inclusive {
            end.clone().gt_eq(bound)
        } else {
            end.clone().gt(bound)
        };
        if self.open_end == OpenEnd::Null {
            later.or(end.is_null())
        } else {
            later
        }
    }

    /// Whether a version with this stored `end` is no longer valid at `tick`.
    pub(crate) fn ended_by(&self, end: Expr, tick: Tick) -> Expr {
        let bound = self.literal(tick.min(self.limit() - 1));
        if self.end_inclusive {
            end.lt(bound)
        } else {
            end.lt_eq(bound)
        }
    }
}
