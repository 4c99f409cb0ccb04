//! The conditions on a version's start and end that a scan decides by itself.

use std::borrow::Cow;
use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, Date32Type, TimestampMicrosecondType};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::model::clock::{Clock, Grain, OPEN};
use crate::model::layout::Layout;
use crate::store::file::entry::FileEntry;

/// Stored starts or ends from `least` to `greatest`. A NULL end counts as its type's greatest value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TickBounds {
    pub least: i64,
    pub greatest: i64,
}

impl TickBounds {
    const ANY: Self = Self::new(i64::MIN, i64::MAX);

    pub(super) const fn new(least: i64, greatest: i64) -> Self {
        Self { least, greatest }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self::new(
            self.least.max(other.least),
            self.greatest.min(other.greatest),
        )
    }

    pub(super) fn is_empty(self) -> bool {
        self.least > self.greatest
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.and(other) == other
    }
}

/// Which versions a scan gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Validity {
    starts: TickBounds,
    ends: TickBounds,
    /// Whether the start must be less than the end.
    must_last: bool,
}

/// What is left to test in the rows of one file, once statistics have proved what they can.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowTest {
    pub starts: Option<TickBounds>,
    pub ends: Option<TickBounds>,
    pub must_last: bool,
}

fn null_end(clock: &Clock) -> i64 {
    match clock.grain {
        Grain::Day => i32::MAX.into(),
        Grain::Timestamp => i64::MAX,
    }
}

impl Validity {
    pub(crate) const ANY: Self = Self {
        starts: TickBounds::ANY,
        ends: TickBounds::ANY,
        must_last: false,
    };

    /// What a filter says, if it says nothing that this cannot.
    pub(crate) fn of(filter: &Expr, layout: &Layout) -> Option<Self> {
        let null = null_end(layout.clock());
        let is_end = |expr: &Expr| is_column(expr, &layout.settings.end_column);
        let is_null_end = |expr: &Expr| matches!(expr, Expr::IsNull(end) if is_end(end));
        if is_null_end(filter) {
            let ends = TickBounds::new(null, null);
            return Some(Self { ends, ..Self::ANY });
        }
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
            return None;
        };
        if *op != Operator::Or {
            return Self::comparison(left, *op, right, layout)
                .or_else(|| Self::comparison(right, op.swap()?, left, layout));
        }
        let mut ended = Self::of(left, layout).filter(|_| is_null_end(right))?;
        let is_unbounded = ended.starts == TickBounds::ANY && ended.ends.greatest == null - 1;
        ended.ends.greatest = null;
        is_unbounded.then_some(ended)
    }

    fn comparison(column: &Expr, op: Operator, other: &Expr, layout: &Layout) -> Option<Self> {
        let (settings, clock) = (&layout.settings, layout.clock());
        let is_start = is_column(column, &settings.start_column);
        let not_null = TickBounds::new(i64::MIN, null_end(clock) - 1);
        if is_start && op == Operator::Lt && is_column(other, &settings.end_column) {
            return Some(Self {
                ends: not_null,
                must_last: true,
                ..Self::ANY
            });
        }
        let value = match (other.as_literal()?, clock.grain) {
            (ScalarValue::Date32(day), Grain::Day) => i64::from((*day)?),
            (ScalarValue::TimestampMicrosecond(micros, Some(_)), Grain::Timestamp) => (*micros)?,
            _ => return None,
        };
        let bounds = match op {
            Operator::Eq => TickBounds::new(value, value),
            Operator::Lt => TickBounds::new(i64::MIN, value.checked_sub(1)?),
            Operator::LtEq => TickBounds::new(i64::MIN, value),
            Operator::Gt => TickBounds::new(value.checked_add(1)?, i64::MAX),
            Operator::GtEq => TickBounds::new(value, i64::MAX),
            _ => return None,
        };
        if is_start {
            return Some(Self {
                starts: bounds,
                ..Self::ANY
            });
        }
        is_column(column, &settings.end_column).then_some(Self {
            ends: bounds.and(not_null),
            ..Self::ANY
        })
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            starts: self.starts.and(other.starts),
            ends: self.ends.and(other.ends),
            must_last: self.must_last || other.must_last,
        }
    }

    /// What the state file leaves open about a file's rows, or `None` if it rules them all out.
    pub(super) fn in_file(self, file: &FileEntry, clock: &Clock) -> Option<RowTest> {
        let stored = |end| clock.stored_end(end).unwrap_or(null_end(clock));
        let starts = TickBounds::new(file.starts.0, file.starts.1);
        let least_end = match file.removed_rows {
            0 => file.ends.map_or(OPEN, |ends| ends.0),
            _ => clock.removed_end(),
        };
        let ends = TickBounds::new(stored(least_end), stored(file.reach()));
        // A row that ends before any start has been removed, and is no version.
        let wanted_ends = self
            .ends
            .and(TickBounds::new(stored(starts.least), i64::MAX));
        let kept_starts = self.starts.and(starts);
        let kept_ends = wanted_ends.and(ends);
        (!kept_starts.is_empty() && !kept_ends.is_empty()).then(|| RowTest {
            starts: (kept_starts != starts).then_some(self.starts),
            ends: (kept_ends != ends).then_some(wanted_ends),
            must_last: self.must_last && kept_ends.least <= kept_starts.greatest,
        })
    }

    pub(crate) fn may_hold_in(self, file: &FileEntry, clock: &Clock) -> bool {
        self.in_file(file, clock).is_some()
    }

    pub(super) fn describe(self, clock: &Clock, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: i64| match value {
            i64::MIN => String::new(),
            value if value >= null_end(clock) - 1 => String::new(),
            value => clock.show(value),
        };
        for (name, bounds) in [("starts", self.starts), ("ends", self.ends)] {
            match (show(bounds.least), show(bounds.greatest)) {
                _ if bounds.least == null_end(clock) => write!(f, ", {name}=NULL")?,
                (least, greatest) if least.is_empty() && greatest.is_empty() => {}
                (least, greatest) => write!(f, ", {name}=[{least}..{greatest}]")?,
            }
        }
        f.write_str(if self.must_last { ", lasting" } else { "" })
    }
}

fn is_column(expr: &Expr, name: &str) -> bool {
    expr.try_as_col().is_some_and(|column| column.name == name)
}

impl RowTest {
    pub(super) fn reads_start(self) -> bool {
        self.starts.is_some() || self.must_last
    }

    pub(super) fn reads_end(self) -> bool {
        self.ends.is_some() || self.must_last
    }

    /// The rows that pass, or `None` if all do. It needs only the columns that it reads.
    pub(super) fn passing(
        self,
        grain: Grain,
        starts: Option<&ArrayRef>,
        ends: Option<&ArrayRef>,
    ) -> Option<Vec<u32>> {
        let mut passes = vec![true; starts.or(ends)?.len()];
        match grain {
            Grain::Day => self.test::<Date32Type>(starts, ends, &mut passes, |day| {
                day.clamp(i32::MIN.into(), i32::MAX.into()) as i32
            }),
            Grain::Timestamp => {
                self.test::<TimestampMicrosecondType>(starts, ends, &mut passes, |micros| micros)
            }
        }
        // Ended rows lie scattered, so a branch on each would be mispredicted all the time.
        let mut rows = vec![0; passes.len()];
        let mut count = 0;
        for (row, passes) in passes.iter().enumerate() {
            rows[count] = row as u32;
            count += usize::from(*passes);
        }
        rows.truncate(count);
        (count < passes.len()).then_some(rows)
    }

    /// Each loop here compiles to vector instructions.
    fn test<T: ArrowPrimitiveType>(
        self,
        starts: Option<&ArrayRef>,
        ends: Option<&ArrayRef>,
        passes: &mut [bool],
        narrow: impl Fn(i64) -> T::Native,
    ) {
        let starts = values::<T>(starts, narrow(i64::MAX));
        let ends = values::<T>(ends, narrow(i64::MAX));
        for (values, bounds) in [(&starts, self.starts), (&ends, self.ends)] {
            let Some(bounds) = bounds else { continue };
            let (least, greatest) = (narrow(bounds.least), narrow(bounds.greatest));
            for (passes, value) in passes.iter_mut().zip(values.iter()) {
                *passes &= (least <= *value) & (*value <= greatest);
            }
        }
        if self.must_last {
            for (passes, (start, end)) in passes.iter_mut().zip(starts.iter().zip(ends.iter())) {
                *passes &= start < end;
            }
        }
    }
}

fn values<T: ArrowPrimitiveType>(
    column: Option<&ArrayRef>,
    null: T::Native,
) -> Cow<'_, [T::Native]> {
    match column.map(|column| column.as_primitive::<T>()) {
        None => Cow::Borrowed(&[]),
        Some(column) if column.null_count() == 0 => Cow::Borrowed(column.values()),
        Some(column) => column.iter().map(|value| value.unwrap_or(null)).collect(),
    }
}
