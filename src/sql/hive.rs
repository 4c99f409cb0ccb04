//! The date functions that a Hive user types, with Hive's meanings.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Date32Array, Int32Array, StringArray};
use arrow::datatypes::{DataType, Date32Type, Field, Int32Type, TimeUnit};
use chrono::{Datelike, Months, NaiveDate};
use datafusion::error::Result as PlanResult;
use datafusion::functions::datetime::to_char;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use crate::error::{Result, refusal, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum HiveFunction {
    DateDiff,
    DateAdd,
    DateSub,
    AddMonths,
    LastDay,
    DateFormat,
}

pub(super) fn all() -> [ScalarUDF; 6] {
    use HiveFunction::*;
    [DateDiff, DateAdd, DateSub, AddMonths, LastDay, DateFormat].map(scalar)
}

/// Unlike `to_char` it keeps a timestamp's unit, and so can spell 9999-12-31.
pub(crate) fn date_format() -> ScalarUDF {
    scalar(HiveFunction::DateFormat)
}

fn scalar(function: HiveFunction) -> ScalarUDF {
    Hive(function, Signature::user_defined(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Hive(HiveFunction, Signature);

impl ScalarUDFImpl for Hive {
    fn name(&self) -> &str {
        match self.0 {
            HiveFunction::DateDiff => "datediff",
            HiveFunction::DateAdd => "date_add",
            HiveFunction::DateSub => "date_sub",
            HiveFunction::AddMonths => "add_months",
            HiveFunction::LastDay => "last_day",
            // A plan names it to a cluster, where `date_format` may mean `to_char`.
            HiveFunction::DateFormat => "hive_date_format",
        }
    }

    fn aliases(&self) -> &[String] {
        static DATE_FORMAT: LazyLock<[String; 1]> = LazyLock::new(|| ["date_format".into()]);
        if self.0 == HiveFunction::DateFormat {
            &*DATE_FORMAT
        } else {
            &[]
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, given: &[DataType]) -> PlanResult<Vec<DataType>> {
        use DataType::{Date32, Date64, Int32, Timestamp, Utf8};
        use HiveFunction::*;
        let is_text = |kind: &DataType| kind.is_string() || kind.is_null();
        let is_date = |kind: &DataType| is_text(kind) || matches!(kind, Date32 | Date64);
        let is_time = |kind: &DataType| is_date(kind) || matches!(kind, Timestamp(..));
        let is_count = |kind: &DataType| kind.is_integer() || kind.is_null();
        let usage = match (self.0, given) {
            (DateDiff, [end, start]) if is_time(end) && is_time(start) => {
                return Ok(vec![Date32, Date32]);
            }
            (DateAdd | DateSub | AddMonths, [time, count]) if is_time(time) && is_count(count) => {
                return Ok(vec![Date32, Int32]);
            }
            (LastDay, [time]) if is_time(time) => return Ok(vec![Date32]),
            (DateFormat, [time, pattern]) if is_date(time) && is_text(pattern) => {
                return Ok(vec![Timestamp(TimeUnit::Microsecond, None), Utf8]);
            }
            (DateFormat, [time, pattern]) if time.is_temporal() && is_text(pattern) => {
                return Ok(vec![time.clone(), Utf8]);
            }
            (DateDiff, _) => "END, START",
            (DateAdd | DateSub, _) => "DATE, DAYS",
            (AddMonths, _) => "DATE, MONTHS",
            (LastDay, _) => "DATE",
            (DateFormat, _) => "TIME, PATTERN",
        };
        let name = self.aliases().first().map_or(self.name(), String::as_str);
        datafusion::common::plan_err!("write {name}({usage})")
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(match self.0 {
            HiveFunction::DateDiff => DataType::Int32,
            HiveFunction::DateFormat => DataType::Utf8,
            _ => DataType::Date32,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let argument = |place: usize| call.args[place].to_array(call.number_rows);
        let shifted = |shift: fn(NaiveDate, i32) -> Option<NaiveDate>,
                       counts: ArrayRef|
         -> PlanResult<ArrayRef> {
            let days = argument(0)?;
            let pairs = days
                .as_primitive::<Date32Type>()
                .iter()
                .zip(counts.as_primitive::<Int32Type>());
            let shift = |(day, count): (Option<i32>, Option<i32>)| {
                Some(shift(NaiveDate::from_epoch_days(day?)?, count?)?.to_epoch_days())
            };
            Ok(Arc::new(pairs.map(shift).collect::<Date32Array>()))
        };
        let values = match self.0 {
            HiveFunction::DateFormat => return formatted(call),
            HiveFunction::DateAdd => shifted(add_days, argument(1)?)?,
            HiveFunction::DateSub => shifted(
                |day, count| add_days(day, count.checked_neg()?),
                argument(1)?,
            )?,
            HiveFunction::AddMonths => shifted(add_months, argument(1)?)?,
            HiveFunction::LastDay => shifted(
                |day, _| last_day(day),
                Arc::new(Int32Array::from_value(0, call.number_rows)),
            )?,
            HiveFunction::DateDiff => {
                let (ends, starts) = (argument(0)?, argument(1)?);
                let pairs = ends
                    .as_primitive::<Date32Type>()
                    .iter()
                    .zip(starts.as_primitive::<Date32Type>());
                Arc::new(
                    pairs
                        .map(|(end, start)| end?.checked_sub(start?))
                        .collect::<Int32Array>(),
                )
            }
        };
        Ok(ColumnarValue::Array(values))
    }
}

fn add_days(day: NaiveDate, count: i32) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(day.to_epoch_days().checked_add(count)?)
}

fn last_day(day: NaiveDate) -> Option<NaiveDate> {
    day.with_day(day.num_days_in_month().into())
}

/// The last day of a month stays the last day.
fn add_months(day: NaiveDate, count: i32) -> Option<NaiveDate> {
    let months = Months::new(count.unsigned_abs());
    let moved = if count < 0 {
        day.checked_sub_months(months)
    } else {
        day.checked_add_months(months)
    };
    if last_day(day) == Some(day) {
        last_day(moved?)
    } else {
        moved
    }
}

fn formatted(mut call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
    call.args[1] = match &call.args[1] {
        ColumnarValue::Scalar(pattern) => {
            let pattern = pattern.try_as_str().flatten().map(strftime).transpose()?;
            ColumnarValue::Scalar(ScalarValue::Utf8(pattern))
        }
        ColumnarValue::Array(patterns) => {
            let patterns = patterns
                .as_string::<i32>()
                .iter()
                .map(|p| p.map(strftime).transpose());
            ColumnarValue::Array(Arc::new(patterns.collect::<Result<StringArray>>()?))
        }
    };
    call.return_field = Field::new("", DataType::Utf8, true).into();
    to_char().invoke_with_args(call)
}

/// A pattern of Java's, such as `yyyy-MM-dd`, as one of strftime's. One with a `%` is that already.
fn strftime(pattern: &str) -> Result<String> {
    if pattern.contains('%') {
        return Ok(pattern.into());
    }
    let characters: Vec<_> = pattern.chars().collect();
    let mut translated = String::new();
    let mut is_quoted = false;
    for run in characters.chunk_by(|a, b| a == b) {
        match run[0] {
            '\'' => {
                translated += &"'".repeat(run.len() / 2);
                is_quoted ^= run.len() % 2 == 1;
            }
            letter if letter.is_ascii_alphabetic() && !is_quoted => {
                translated += specifier(letter, run.len()).ok_or_else(|| {
                    let run = String::from_iter(run);
                    refusal!("date_format does not know '{run}' in '{pattern}'; write it as in 'yyyy-MM-dd HH:mm:ss'")
                })?;
            }
            _ => translated.extend(run),
        }
    }
    if is_quoted {
        refuse!("the pattern \"{pattern}\" has a quote that is never closed");
    }
    Ok(translated)
}

fn specifier(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y', 2) => "%y",
        ('y', 1..=4) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', _) => "%A",
        ('u', 1) => "%u",
        ('a', _) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('Z', _) | ('X', 2) => "%z",
        ('X', 3) => "%:z",
        _ => return None,
    })
}
