//! Gives values their column's type, exactly or not at all.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BooleanArray, ListArray, MapArray,
    PrimitiveArray, StringArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::json_value::{self as json, Object};
use super::options::{InputFormat, ReadOptions};
use super::{hive, postgres};
use crate::model::clock::Zone;
use crate::model::number::{self, Number};
use crate::model::time::{self, DAY, Form, SECOND, Time};
use crate::model::types::{Column, Subtype, Type};
use crate::model::{is_among, same_name};

/// The first value that does not fit.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub row: usize,
    pub value: String,
}

type Fitted<T = ArrayRef> = Result<T, Misfit>;

impl Misfit {
    fn at(values: &dyn Array, row: usize) -> Self {
        let value = if row < values.len() {
            array_value_to_string(values, row).unwrap_or_default()
        } else {
            String::new()
        };
        Self {
            row,
            value: value.chars().take(200).collect(),
        }
    }

    /// Why an option could read the value, if one could.
    pub(crate) fn ambiguity(&self) -> Option<&'static str> {
        let value = self.value.trim();
        if is_total(value) {
            Some(
                "it looks like a spreadsheet's total row, so remove that row, or drop it with [`filter`]",
            )
        } else if value == "\\N" {
            Some("MySQL and PostgreSQL write NULL so; name the [`format`], or pass [`null`]")
        } else if time::has_month_name(value) {
            Some("pass [`date_format`], such as '%d %b %Y'")
        } else if time::is_day_or_month_first(value) {
            Some(
                "day and month are never guessed, so pass [`date_format`], such as %d/%m/%Y or %m/%d/%y",
            )
        } else if number::is_spreadsheet_rounded(value) {
            Some(
                "a spreadsheet has rounded a long number; export it again as text, or keep it as it is by naming the type in [`columns`]",
            )
        } else if number::has_separators(value) || is_thousand_or_one(value) {
            Some(
                "separators in numbers are never guessed, so pass [`decimal_comma`] or [`thousands`]",
            )
        } else {
            None
        }
    }
}

/// Whether a cell labels a spreadsheet's total row.
pub(super) fn is_total(text: &str) -> bool {
    let labels = [
        "total",
        "totals",
        "grand total",
        "subtotal",
        "sum",
        "summe",
        "gesamt",
        "合计",
        "总计",
        "合計",
        "總計",
        "итого",
    ];
    is_among(text.trim().trim_end_matches([':', '：']), labels)
}

/// `1.000` is a thousand in much of the world.
fn is_thousand_or_one(text: &str) -> bool {
    text.strip_suffix(".000").is_some_and(|whole| {
        whole.len() <= 4
            && whole
                .parse::<i16>()
                .is_ok_and(|whole| (1..1000).contains(&whole.unsigned_abs()))
    })
}

/// A number without the separators that the options name.
#[inline(always)]
pub(super) fn plain_number<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    if options.decimal_comma || options.thousands.is_some() {
        without_separators(text, options)
    } else {
        text.into()
    }
}

fn without_separators<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    let (whole, fraction) = text
        .split_once(if options.decimal_comma { ',' } else { '.' })
        .map_or((text, None), |(a, b)| (a, Some(b)));
    let is_separator = |c: char| {
        options
            .thousands
            .is_some_and(|named| c == named || (named == ' ' && c.is_whitespace()))
    };
    let is_grouped = whole
        .split(is_separator)
        .skip(1)
        .all(|group| group.len() == 3);
    let whole = whole.replace(is_separator, "");
    if !is_grouped || whole.contains('.') {
        return "?".into();
    }
    fraction
        .map_or(whole.clone(), |fraction| format!("{whole}.{fraction}"))
        .into()
}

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
            // A table with another delimiter is likely to have other separators too.
            let is_hive = self.options.format == Some(InputFormat::Hive)
                && self.options.delimiter.unwrap_or(1) == 1;
            return if is_hive {
                self.parse_hive(texts, kind)
            } else if self.options.is_postgres() && matches!(kind, Type::List(_)) {
                let json = |text: &str| postgres::to_json(text).unwrap_or_else(|| text.into());
                self.parse_json(&texts.iter().map(|text| text.map(json)).collect(), kind)
            } else {
                self.parse_json(texts, kind)
            };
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

    /// NULL wherever the text is blank, or does not fit a scalar type.
    pub(crate) fn parse_leniently(self, texts: &StringArray, kind: &Type) -> ArrayRef {
        fn each<T: ArrowPrimitiveType>(
            texts: &StringArray,
            read: impl Fn(&str) -> Option<T::Native>,
        ) -> PrimitiveArray<T> {
            texts.iter().map(|text| read(text?.trim_ascii())).collect()
        }
        let number = |text: &str| {
            let text = plain_number(text, self.options);
            let is_padded_code = || {
                !self.declared && matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
            };
            Number::read(&text).filter(|number| number.plain || !is_padded_code())
        };
        let is_settled = self.options.decimal_comma || self.options.thousands.is_some();
        // MySQL dumps a `bit(1)` as a byte.
        let is_mysql = self.options.is_mysql();
        let bit = |text: &str| (is_mysql && matches!(text, "\0" | "\x01")).then(|| text == "\x01");
        let integer = |text: &str| {
            number(text)
                .filter(|number| number.scale != 3 || is_settled || !is_thousand_or_one(text))
                .map_or_else(|| bit(text).map(i128::from), |number| number.at_scale(0))
        };
        // A float is the nearest one, unless that is another integer or infinity.
        let float = |text: &str, round: fn(&str) -> Option<f64>| {
            let text = plain_number(text, self.options);
            let (value, is_word) = (
                round(&text)?,
                !text.bytes().any(|byte| byte.is_ascii_digit()),
            );
            let is_other_integer = text.len() > 7
                && text
                    .parse::<i64>()
                    .is_ok_and(|exact| i128::from(exact) != value as i128);
            (is_word || (value.is_finite() && !is_other_integer)).then_some(value)
        };
        match kind {
            Type::TinyInt => Arc::new(each::<Int8Type>(texts, |text| {
                integer(text)?.try_into().ok()
            })),
            Type::SmallInt => Arc::new(each::<Int16Type>(texts, |text| {
                integer(text)?.try_into().ok()
            })),
            Type::Int => Arc::new(each::<Int32Type>(texts, |text| {
                integer(text)?.try_into().ok()
            })),
            Type::BigInt => Arc::new(each::<Int64Type>(texts, |text| {
                integer(text)?.try_into().ok()
            })),
            Type::Float => Arc::new(each::<Float32Type>(texts, |text| {
                Some(float(text, |text| text.parse::<f32>().ok().map(f64::from))? as f32)
            })),
            Type::Double => Arc::new(each::<Float64Type>(texts, |text| {
                float(text, |text| text.parse().ok())
            })),
            Type::Decimal(precision, scale) => {
                let limit = 10_u128.pow((*precision).into());
                let read = |text: &str| {
                    number(text)?
                        .at_scale((*scale).into())
                        .filter(|unscaled| unscaled.unsigned_abs() < limit)
                };
                Arc::new(each::<Decimal128Type>(texts, read).with_data_type(kind.to_arrow("")))
            }
            Type::Boolean => {
                let is = |text: &str, words: [&str; 3]| {
                    words
                        .iter()
                        .any(|word| word.eq_ignore_ascii_case(text.trim()))
                };
                let read = |text| {
                    if is(text, ["true", "t", "1"]) {
                        Some(true)
                    } else {
                        is(text, ["false", "f", "0"])
                            .then_some(false)
                            .or_else(|| bit(text))
                    }
                };
                Arc::new(
                    texts
                        .iter()
                        .map(|text| read(text?))
                        .collect::<BooleanArray>(),
                )
            }
            Type::Date | Type::Timestamp | Type::TimestampTz => {
                self.time_column(texts.iter().map(|text| self.options.time(text?)), kind)
            }
            Type::Binary => {
                let read = |text: &str| match self.options.format {
                    _ if is_mysql => Some(text.into()),
                    Some(InputFormat::Hive) => BASE64_STANDARD.decode(text).ok(),
                    _ => {
                        let digits = text
                            .trim()
                            .trim_start_matches("0x")
                            .trim_start_matches("\\x");
                        hex::decode(digits)
                            .ok()
                            .or_else(|| Some(Uuid::try_parse(digits).ok()?.into_bytes().into()))
                    }
                };
                Arc::new(
                    texts
                        .iter()
                        .map(|text| read(text?))
                        .collect::<BinaryArray>(),
                )
            }
            _ if self.declared || !texts.iter().flatten().any(number::is_spreadsheet_rounded) => {
                Arc::new(texts.clone())
            }
            _ => Arc::new(
                texts
                    .iter()
                    .map(|text| text.filter(|text| !number::is_spreadsheet_rounded(text)))
                    .collect::<StringArray>(),
            ),
        }
    }

    fn parse_hive(self, texts: &StringArray, kind: &Type) -> Fitted {
        let json = |(row, text): (usize, Option<&str>)| {
            text.map(|text| hive::to_json(text, kind).ok_or_else(|| Misfit::at(texts, row)))
                .transpose()
        };
        let options = &ReadOptions {
            format: None,
            ..self.options.clone()
        };
        Converter { options, ..self }.parse_json(
            &texts.iter().enumerate().map(json).collect::<Fitted<_>>()?,
            kind,
        )
    }

    /// Lists, maps and structs from their JSON, a level at a time.
    fn parse_json(self, texts: &StringArray, kind: &Type) -> Fitted {
        let inner = Converter {
            declared: true,
            ..self
        };
        let (mut lengths, mut valid, mut names, mut items) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let strict: Vec<_> = texts.iter().map(|text| text.map(json::strict)).collect();
        for (row, text) in strict.iter().enumerate() {
            let text = text.as_deref().filter(|text| !text.trim().is_empty());
            let before = items.len();
            let members = match (text, kind) {
                (None, _) => Ok(Vec::new()),
                (Some(text), Type::List(_)) => json::parse::<Vec<&RawValue>>(text)
                    .map(|items| items.into_iter().map(|item| ("".into(), item)).collect()),
                (Some(text), _) => json::parse::<Object<'_>>(text).map(|object| object.0),
            };
            for (name, value) in members.map_err(|_| Misfit::at(texts, row))? {
                names.push(Some(name));
                items.push(json::text(value).map_err(|_| Misfit::at(texts, row))?);
            }
            lengths.push(items.len() - before);
            valid.push(text.is_some());
        }
        let (offsets, nulls) = (
            OffsetBuffer::<i32>::from_lengths(lengths),
            Some(NullBuffer::from(valid)),
        );
        let parse = |texts: &[Option<Cow<'_, str>>], kind| {
            inner
                .parse(&texts.iter().collect(), kind)
                .map_err(|misfit| within(misfit, &offsets))
        };
        match kind {
            Type::List(item) => self.list(kind, offsets.clone(), vec![parse(&items, item)?], nulls),
            Type::Map(key, value) => self.list(
                kind,
                offsets.clone(),
                vec![parse(&names, key)?, parse(&items, value)?],
                nulls,
            ),
            _ => {
                let mut members = Vec::<(String, Vec<_>)>::new();
                for (row, bounds) in offsets.windows(2).enumerate() {
                    for index in bounds[0] as usize..bounds[1] as usize {
                        let name = names[index].as_deref().unwrap_or_default();
                        let place = members
                            .iter()
                            .position(|(known, _)| same_name(known, name))
                            .unwrap_or(members.len());
                        if place == members.len() {
                            members.push((name.into(), vec![None; texts.len()]));
                        }
                        members[place].1[row] = items[index].take();
                    }
                }
                let members = members.into_iter().map(|(name, texts)| {
                    (
                        name,
                        Arc::new(texts.iter().collect::<StringArray>()) as ArrayRef,
                    )
                });
                let blank: BooleanArray = texts
                    .iter()
                    .map(|text| Some(text.is_none_or(|text| text.trim().is_empty())))
                    .collect();
                inner.structure(
                    kind,
                    members.collect(),
                    &nullif(texts, &blank).map_err(|_| Misfit::at(texts, 0))?,
                )
            }
        }
    }

    /// A list of one part, or a map of two.
    fn list(
        self,
        kind: &Type,
        offsets: OffsetBuffer<i32>,
        mut parts: Vec<ArrayRef>,
        nulls: Option<NullBuffer>,
    ) -> Fitted {
        let built = match kind.to_arrow(self.zone.name()) {
            DataType::Map(entry, _) => {
                let fields = [("key", false), ("value", true)].iter().zip(&parts).map(
                    |((name, nullable), part)| {
                        Field::new(*name, part.data_type().clone(), *nullable)
                    },
                );
                let entries = StructArray::try_new(fields.collect(), parts, None);
                entries
                    .and_then(|entries| MapArray::try_new(entry, offsets, entries, nulls, false))
                    .map(|maps| Arc::new(maps) as ArrayRef)
            }
            _ => {
                let items = parts.remove(0);
                ListArray::try_new(
                    Field::new("element", items.data_type().clone(), true).into(),
                    offsets,
                    items,
                    nulls,
                )
                .map(|lists| Arc::new(lists) as ArrayRef)
            }
        };
        built.map_err(|error| Misfit {
            row: 0,
            value: error.to_string(),
        })
    }

    /// A struct of `members` by name, NULL where `whole` is. One that has no field must hold no value.
    fn structure(
        self,
        kind: &Type,
        mut members: Vec<(String, ArrayRef)>,
        whole: &ArrayRef,
    ) -> Fitted {
        let (Type::Struct(kinds), DataType::Struct(fields)) =
            (kind, kind.to_arrow(self.zone.name()))
        else {
            return Err(Misfit::at(whole, 0));
        };
        let mut column = |(name, kind): &(String, Type)| match members
            .iter()
            .position(|(other, _)| same_name(other, name))
        {
            Some(place) => self.convert(&members.swap_remove(place).1, kind),
            None => Ok(new_null_array(
                &kind.to_arrow(self.zone.name()),
                whole.len(),
            )),
        };
        let columns = kinds.iter().map(&mut column).collect::<Fitted<_>>()?;
        match members
            .iter()
            .find(|(_, values)| values.logical_null_count() < values.len())
        {
            Some((_, values)) => Err(Misfit::at(whole, first_valid(values))),
            None => Ok(Arc::new(
                StructArray::try_new(fields, columns, whole.nulls().cloned())
                    .map_err(|_| Misfit::at(whole, 0))?,
            )),
        }
    }
}

fn first_valid(values: &dyn Array) -> usize {
    values
        .logical_nulls()
        .and_then(|nulls| nulls.valid_indices().next())
        .unwrap_or(0)
}

/// A misfit among items, as a misfit of the list that holds it.
fn within(misfit: Misfit, offsets: &OffsetBuffer<i32>) -> Misfit {
    let row = offsets
        .partition_point(|offset| *offset as usize <= misfit.row)
        .saturating_sub(1);
    Misfit {
        row: row.min(offsets.len().saturating_sub(2)),
        ..misfit
    }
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
