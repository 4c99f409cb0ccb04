//! Gives values their column's type, exactly or not at all.

mod misfit;
mod nested;
mod scalars;
mod separators;
mod verbatim;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use uuid::Uuid;

use self::misfit::Fitted;
pub(crate) use self::misfit::{Misfit, is_total};
use self::nested::within;
pub(crate) use self::separators::{may_be_grouped_by_point, plain_number};
pub(crate) use self::verbatim::Verbatim;
use super::options::ReadOptions;
use crate::model::clock::Zone;
use crate::model::time::{DAY, Form, SECOND, Time};
use crate::model::types::{Column, Subtype, Type};

#[derive(Clone, Copy)]
pub(crate) struct Converter<'a> {
    pub zone: &'a Zone,
    pub options: &'a ReadOptions,
    /// Whether the user named the type. If it was only guessed, `007` is not 7 and `1.2E+17` is no text.
    pub declared: bool,
}

impl Converter<'_> {
    /// The values as `column` stores them.
    pub(crate) fn to_column(self, values: &ArrayRef, column: &Column) -> Fitted {
        let values = match (values.data_type(), column.subtype) {
            (DataType::FixedSizeBinary(16), Some(Subtype::Uuid)) => {
                let bytes = values.as_fixed_size_binary().iter();
                Arc::new(
                    bytes
                        .map(|bytes| bytes.map(hex::encode))
                        .collect::<StringArray>(),
                )
            }
            (from, _) if from.is_floating() && column.takes_floats_as_text() => {
                let texts = self.convert(values, &Type::String)?;
                let texts = texts.as_string::<i32>().iter();
                // pandas holds whole numbers as floats once one is missing.
                let whole =
                    texts.map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text)));
                Arc::new(whole.collect::<StringArray>())
            }
            _ => self.convert(values, &column.kind)?,
        };
        let texts = || values.as_string::<i32>().iter();
        match column.subtype {
            Some(Subtype::Char) => Ok(Arc::new(
                texts()
                    .map(|text| Some(text?.trim_end_matches(' ')))
                    .collect::<StringArray>(),
            )),
            Some(Subtype::Uuid) => {
                let spell = |(row, text): (usize, Option<&str>)| match text.map(str::trim) {
                    None | Some("") => Ok(None),
                    Some(text) => Uuid::try_parse(text)
                        .map(|uuid| Some(uuid.to_string()))
                        .map_err(|_| Misfit::at(&values, row)),
                };
                Ok(Arc::new(
                    texts()
                        .enumerate()
                        .map(spell)
                        .collect::<Fitted<StringArray>>()?,
                ))
            }
            _ => Ok(values),
        }
    }

    pub(crate) fn convert(self, values: &ArrayRef, kind: &Type) -> Fitted {
        let target = kind.to_arrow(self.zone.name());
        let cast_to = |target: &DataType| exactly(values, cast(values, target).ok());
        match (values.data_type(), kind) {
            (DataType::Utf8, _) => self.parse(values.as_string(), kind),
            (same, _) if *same == target => Ok(values.clone()),
            _ if values.logical_null_count() == values.len() => {
                Ok(new_null_array(&target, values.len()))
            }
            (DataType::Dictionary(_, plain), _) => self.convert(&cast_to(plain)?, kind),
            (DataType::List(_), Type::List(item)) => {
                let lists = values.as_list::<i32>();
                let items = self
                    .convert(lists.values(), item)
                    .map_err(|misfit| within(misfit, lists.offsets()))?;
                self.list(
                    kind,
                    lists.offsets().clone(),
                    vec![items],
                    lists.nulls().cloned(),
                )
            }
            (
                DataType::LargeList(item)
                | DataType::FixedSizeList(item, _)
                | DataType::ListView(item)
                | DataType::LargeListView(item),
                _,
            ) => self.convert(&cast_to(&DataType::List(item.clone()))?, kind),
            (DataType::Map(..), Type::Map(key, value)) => {
                let maps = values.as_map();
                let entries = [(maps.keys(), key), (maps.values(), value)]
                    .into_iter()
                    .map(|(part, kind)| self.convert(part, kind));
                let entries = entries
                    .collect::<Fitted<_>>()
                    .map_err(|misfit| within(misfit, maps.offsets()))?;
                self.list(kind, maps.offsets().clone(), entries, maps.nulls().cloned())
            }
            (DataType::Struct(_), Type::Struct(_)) => {
                let (fields, members) = values.as_struct().flatten();
                self.structure(
                    kind,
                    fields
                        .iter()
                        .map(|field| field.name().clone())
                        .zip(members)
                        .collect(),
                    values,
                )
            }
            (from, _) if from.is_nested() || kind.is_nested() => {
                Err(Misfit::at(values, first_valid(values)))
            }
            (from, _) if from.is_integer() && target.is_integer() => cast_to(&target),
            (DataType::Float16 | DataType::Float32, Type::Double)
            | (DataType::Float16, Type::Float) => cast_to(&target),
            (DataType::Float64, Type::Float) => {
                let narrow = |wide: f64| {
                    Some(wide as f32).filter(|narrow| {
                        f64::from(*narrow) == wide
                            || wide.is_nan()
                            || narrow.to_string() == wide.to_string()
                    })
                };
                exactly(
                    values,
                    Some(Arc::new(
                        values
                            .as_primitive::<Float64Type>()
                            .unary_opt::<_, Float32Type>(narrow),
                    )),
                )
            }
            (
                DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_),
                Type::Binary,
            ) => cast_to(&target),
            (
                DataType::Date32 | DataType::Date64 | DataType::Timestamp(..),
                Type::Date | Type::Timestamp | Type::TimestampTz,
            ) => exactly(
                values,
                Some(self.time_column(self.times(values)?.into_iter(), kind)),
            ),
            // Printing and parsing is slower than a cast, but cannot round.
            _ => Converter {
                options: &ReadOptions::default(),
                declared: true,
                ..self
            }
            .parse(cast_to(&DataType::Utf8)?.as_string(), kind),
        }
    }

    /// Any column as times.
    pub(crate) fn times(self, values: &ArrayRef) -> Fitted<Vec<Option<Time>>> {
        let (per_unit, per_micro, form) = match values.data_type() {
            DataType::Date32 => (DAY, 1, Form::Date),
            DataType::Date64 => (1000, 1, Form::Date),
            DataType::Timestamp(unit, zone) => {
                let form = if zone.is_some() {
                    Form::Instant
                } else {
                    Form::WallClock
                };
                match unit {
                    TimeUnit::Second => (SECOND, 1, form),
                    TimeUnit::Millisecond => (1000, 1, form),
                    TimeUnit::Microsecond => (1, 1, form),
                    TimeUnit::Nanosecond => (1, 1000, form),
                }
            }
            _ => {
                let texts = exactly(values, cast(values, &DataType::Utf8).ok())?;
                let read = |(row, text): (usize, Option<&str>)| match text
                    .filter(|text| !text.trim().is_empty())
                {
                    Some(text) => self
                        .options
                        .time(text)
                        .map(Some)
                        .ok_or_else(|| Misfit::at(&texts, row)),
                    None => Ok(None),
                };
                return texts
                    .as_string::<i32>()
                    .iter()
                    .enumerate()
                    .map(read)
                    .collect();
            }
        };
        let counts = exactly(values, cast(values, &DataType::Int64).ok())?;
        let time = |count: i64| {
            Some(Time {
                micros: count.checked_mul(per_unit)?.div_euclid(per_micro),
                form,
                cut: count % per_micro != 0,
                days_before: None,
            })
        };
        let read = |(row, count): (usize, Option<i64>)| {
            count
                .map(|count| time(count).ok_or_else(|| Misfit::at(&counts, row)))
                .transpose()
        };
        counts
            .as_primitive::<Int64Type>()
            .iter()
            .enumerate()
            .map(read)
            .collect()
    }

    fn time_column(self, times: impl Iterator<Item = Option<Time>>, kind: &Type) -> ArrayRef {
        let times = times.map(|time| time.filter(|time| !time.cut));
        let wall_clock = |time: Option<Time>| time.map(|time| self.zone.wall_clock(time));
        match kind {
            Type::Date => {
                let day = |micros: Option<i64>| {
                    micros
                        .filter(|micros| micros % DAY == 0)
                        .map(|micros| (micros / DAY) as i32)
                };
                Arc::new(
                    times
                        .map(wall_clock)
                        .map(day)
                        .collect::<PrimitiveArray<Date32Type>>(),
                )
            }
            Type::Timestamp => Arc::new(
                times
                    .map(wall_clock)
                    .collect::<PrimitiveArray<TimestampMicrosecondType>>(),
            ),
            _ => {
                let instants: PrimitiveArray<TimestampMicrosecondType> = times
                    .map(|time| time.map(|time| self.zone.instant(time)))
                    .collect();
                Arc::new(instants.with_timezone(self.zone.name()))
            }
        }
    }

    fn parse(self, texts: &StringArray, kind: &Type) -> Fitted {
        if kind.is_nested() {
            return self.parse_nested(texts, kind);
        }
        let parsed = self.parse_leniently(texts, kind);
        if parsed.null_count() == texts.null_count() {
            return Ok(parsed);
        }
        let is_lost = |row: &usize| {
            parsed.is_null(*row) && texts.is_valid(*row) && !texts.value(*row).trim().is_empty()
        };
        (0..texts.len())
            .find(is_lost)
            .map_or(Ok(parsed.clone()), |row| Err(Misfit::at(texts, row)))
    }
}

impl Column {
    /// Not if it once held floats, since it then compares its text as they print.
    pub(super) fn takes_floats_as_text(&self) -> bool {
        self.kind == Type::String && !matches!(self.former, Some(Type::Float | Type::Double))
    }
}

fn first_valid(values: &dyn Array) -> usize {
    values
        .logical_nulls()
        .and_then(|nulls| nulls.valid_indices().next())
        .unwrap_or(0)
}

/// `converted`, unless it has NULL for a value.
fn exactly(values: &ArrayRef, converted: Option<ArrayRef>) -> Fitted {
    let converted = converted.ok_or_else(|| Misfit::at(values, first_valid(values)))?;
    if converted.logical_null_count() == values.logical_null_count() {
        return Ok(converted);
    }
    let nulls = values.logical_nulls();
    let is_lost = |row: &usize| {
        converted.is_null(*row) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
    };
    Err(Misfit::at(
        values,
        (0..values.len()).find(is_lost).unwrap_or(0),
    ))
}
