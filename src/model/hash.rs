//! Row equality, as a seeded 64-bit hash of values. Part of the format: see `docs/format.md`.
//!
//! A row's hash is the wrapping sum of its values' hashes, each seeded by its column's id. NULL
//! adds nothing and a column's default is subtracted, so an added column changes no hash. A value is hashed by what it is and not
//! by how it is stored, so a widened type changes none either.

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array, StringArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, is_not_null, not, nullif, prep_null_mask_filter};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};
use xxhash_rust::xxh3::xxh3_64_with_seed as xxh3;

use super::clock::Zone;
use super::json;
use super::time::{DAY, Form, Time};
use super::types::{Column, Subtype};
use crate::error::{Error, Result};

pub(crate) type Hashes = Vec<u64>;

/// Keeps text apart from a number that has the same bytes.
const TEXT: u64 = 0x9E37_79B9_7F4A_7C15;

pub(crate) fn rows<'a>(
    columns: impl Iterator<Item = (&'a Column, &'a ArrayRef)>,
    rows: usize,
    seed: u64,
    zone: &Zone,
) -> Result<Hashes> {
    let mut sums = vec![0_u64; rows];
    for (column, values) in columns {
        let hasher = Hasher { seed, zone }.named(&column.id());
        if column.default.is_some() {
            let plain = Column {
                default: None,
                ..column.clone()
            };
            let default = column.blank(1, zone.name())?;
            let default = self::rows(vec![(&plain, &default)].into_iter(), 1, seed, zone)?[0];
            for sum in &mut sums {
                *sum = sum.wrapping_sub(default);
            }
        }
        match &column.former {
            None if column.subtype == Some(Subtype::Json) => {
                let by_value = |text: &str| json::canonical(text).unwrap_or_else(|| text.into());
                let texts: StringArray = values
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(by_value))
                    .collect();
                hasher.add(&texts, &mut sums)?;
            }
            None if let Some(measure) = column.subtype.and_then(Subtype::measure) => {
                let texts = values.as_string::<i32>().iter();
                let numbers: Int64Array = texts.map(|text| measure(text?)).collect();
                hasher.add(&numbers, &mut sums)?;
                hasher.add(&nullif(values, &is_not_null(&numbers)?)?, &mut sums)?;
            }
            None => hasher.add(values, &mut sums)?,
            Some(former) => {
                let typed = cast(values, &former.to_arrow(zone.name()))?;
                let prints_back = definite(eq(&cast(&typed, &DataType::Utf8)?, values)?);
                hasher.add(&nullif(&typed, &not(&prints_back)?)?, &mut sums)?;
                hasher.add(&nullif(values, &prints_back)?, &mut sums)?;
            }
        }
    }
    Ok(sums)
}

fn definite(mask: BooleanArray) -> BooleanArray {
    if mask.nulls().is_some() {
        prep_null_mask_filter(&mask)
    } else {
        mask
    }
}

/// One hash of two, in which their order matters.
#[inline]
pub(crate) fn pair(first: u64, second: u64) -> u64 {
    xxh3(
        &((u128::from(second) << 64) | u128::from(first)).to_le_bytes(),
        0,
    )
}

#[derive(Clone, Copy)]
struct Hasher<'a> {
    seed: u64,
    zone: &'a Zone,
}

impl Hasher<'_> {
    fn named(self, name: &str) -> Self {
        Self {
            seed: xxh3(name.to_lowercase().as_bytes(), self.seed),
            ..self
        }
    }

    #[inline]
    fn integer(self, value: i64) -> u64 {
        xxh3(&value.to_le_bytes(), self.seed)
    }

    #[inline]
    fn float(self, value: f64) -> u64 {
        // Adding zero turns -0.0 into 0.0.
        self.integer(if value.is_nan() {
            0x7FF8 << 48
        } else {
            (value + 0.0).to_bits() as i64
        })
    }

    #[inline]
    fn decimal(self, mut unscaled: i128, mut scale: u8) -> u64 {
        while scale > 0 {
            // Dividing 128 bits is several times slower.
            let (tenth, digit) = i64::try_from(unscaled).map_or_else(
                |_| (unscaled / 10, unscaled % 10),
                |n| ((n / 10).into(), (n % 10).into()),
            );
            if digit != 0 {
                break;
            }
            (unscaled, scale) = (tenth, scale - 1);
        }
        match i64::try_from(unscaled) {
            Ok(integer) if scale == 0 => self.integer(integer),
            _ => pair(xxh3(&unscaled.to_le_bytes(), self.seed), scale.into()),
        }
    }

    /// An instant hashes as its wall-clock reading, like the date that it may have been widened from.
    fn instant(self, micros: i64) -> u64 {
        let wall_clock = self.zone.wall_clock(Time::new(micros, Form::Instant));
        let repeated_hour =
            micros.wrapping_sub(self.zone.instant(Time::new(wall_clock, Form::WallClock)));
        if repeated_hour == 0 {
            self.integer(wall_clock)
        } else {
            pair(self.integer(wall_clock), repeated_hour as u64)
        }
    }

    fn each(self, values: &dyn Array) -> Result<Hashes> {
        let mut hashes = vec![0; values.len()];
        self.add(values, &mut hashes)?;
        Ok(hashes)
    }

    fn add(self, values: &dyn Array, sums: &mut [u64]) -> Result<()> {
        let nulls = values.nulls();
        match values.data_type() {
            DataType::Boolean => add_rows(sums, nulls, |row| {
                self.integer(values.as_boolean().value(row).into())
            }),
            DataType::Int8 => add_values::<Int8Type>(sums, values, |v| self.integer(v.into())),
            DataType::Int16 => add_values::<Int16Type>(sums, values, |v| self.integer(v.into())),
            DataType::Int32 => add_values::<Int32Type>(sums, values, |v| self.integer(v.into())),
            DataType::Int64 => add_values::<Int64Type>(sums, values, |v| self.integer(v)),
            DataType::Float32 => add_values::<Float32Type>(sums, values, |v| self.float(v.into())),
            DataType::Float64 => add_values::<Float64Type>(sums, values, |v| self.float(v)),
            DataType::Decimal128(_, scale) => {
                add_values::<Decimal128Type>(sums, values, |v| self.decimal(v, *scale as u8))
            }
            DataType::Date32 => add_values::<Date32Type>(sums, values, |v| {
                self.integer(i64::from(v).wrapping_mul(DAY))
            }),
            DataType::Timestamp(TimeUnit::Microsecond, zone)
                if zone.is_none() || self.zone.name() == "UTC" =>
            {
                add_values::<TimestampMicrosecondType>(sums, values, |v| self.integer(v));
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                add_values::<TimestampMicrosecondType>(sums, values, |v| self.instant(v))
            }
            DataType::Utf8 => {
                let texts = values.as_string::<i32>();
                add_rows(sums, nulls, |row| {
                    xxh3(texts.value(row).as_bytes(), self.seed ^ TEXT)
                });
            }
            DataType::Binary => {
                let bytes = values.as_binary::<i32>();
                add_rows(sums, nulls, |row| xxh3(bytes.value(row), self.seed ^ TEXT));
            }
            DataType::List(_) => {
                let lists = values.as_list::<i32>();
                let (items, at) = (self.each(lists.values())?, lists.value_offsets());
                let items_of = |row: usize| items[at[row] as usize..at[row + 1] as usize].iter();
                add_rows(sums, nulls, |row| {
                    items_of(row).fold(self.integer(0), |hash, item| pair(hash, *item))
                });
            }
            DataType::Map(..) => {
                let maps = values.as_map();
                let (keys, items, at) = (
                    self.each(maps.keys())?,
                    self.each(maps.values())?,
                    maps.value_offsets(),
                );
                let entries_of = |row: usize| {
                    (at[row] as usize..at[row + 1] as usize).map(|i| pair(keys[i], items[i]))
                };
                add_rows(sums, nulls, |row| {
                    pair(self.integer(0), entries_of(row).fold(0, u64::wrapping_add))
                });
            }
            DataType::Struct(fields) => {
                let mut inner = vec![0; values.len()];
                for (field, values) in fields.iter().zip(values.as_struct().columns()) {
                    self.named(field.name()).add(values, &mut inner)?;
                }
                add_rows(sums, nulls, |row| pair(self.integer(0), inner[row]));
            }
            other => return Err(Error::bug(&format!("cannot hash {other}"))),
        }
        Ok(())
    }
}

#[inline]
fn add_values<T: ArrowPrimitiveType>(
    sums: &mut [u64],
    array: &dyn Array,
    hash: impl Fn(T::Native) -> u64,
) {
    let values = array.as_primitive::<T>().values();
    add_rows(sums, array.nulls(), |row| hash(values[row]));
}

#[inline]
fn add_rows(sums: &mut [u64], nulls: Option<&NullBuffer>, hash: impl Fn(usize) -> u64) {
    // With one call only, the hash is inlined.
    for (row, sum) in sums.iter_mut().enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            *sum = sum.wrapping_add(hash(row));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, ListArray};

    use super::*;
    use crate::model::types::Type;

    fn hash_of(column: &Column, values: ArrayRef) -> Hashes {
        rows(
            [(column, &values)].into_iter(),
            values.len(),
            42,
            &Zone::try_from("Asia/Shanghai".to_owned()).unwrap(),
        )
        .unwrap()
    }

    fn hash(kind: Type, text: &str) -> u64 {
        let values = cast(
            &StringArray::from(vec![text]),
            &kind.to_arrow("Asia/Shanghai"),
        )
        .unwrap();
        assert!(values.is_valid(0));
        hash_of(&Column::new("v", kind), values)[0]
    }

    #[test]
    fn golden_vectors() {
        let hashes = [
            hash(Type::BigInt, "5"),
            hash(Type::Decimal(8, 2), "12.30"),
            hash(Type::Double, "1.5"),
            hash(Type::String, "北京"),
            hash(Type::Date, "2024-04-07"),
            hash(Type::Boolean, "true"),
        ];
        assert_eq!(
            hashes,
            [
                0xd69bfee2c3bf3f89,
                0x7de3a75128628085,
                0xd61e576422a8de53,
                0x405c3e2e634813b1,
                0x23411fcf75b3ed0c,
                0x50ababb90f3b5e55
            ]
        );
    }

    #[test]
    fn a_wider_type_keeps_the_hash() {
        assert_eq!(hash(Type::TinyInt, "5"), hash(Type::Decimal(30, 4), "5"));
        assert_eq!(
            hash(Type::Decimal(4, 1), "12.3"),
            hash(Type::Decimal(38, 20), "12.3")
        );
        assert_eq!(hash(Type::Float, "1.5"), hash(Type::Double, "1.5"));
        assert_eq!(
            hash(Type::Date, "2024-04-07"),
            hash(Type::Timestamp, "2024-04-07 00:00:00")
        );
        assert_eq!(
            hash(Type::Date, "2024-04-07"),
            hash(Type::TimestampTz, "2024-04-07T00:00:00+08:00")
        );
        let widened = Column {
            former: Some(Type::Int),
            ..Column::new("V", Type::String)
        };
        let hashes = hash_of(
            &widened,
            Arc::new(StringArray::from(vec![Some("7"), Some("007"), None])),
        );
        assert_eq!(hashes, [hash(Type::Int, "7"), hash(Type::String, "007"), 0]);
    }

    #[test]
    fn zeros_and_nans_are_each_one_value() {
        let hashes = hash_of(
            &Column::new("v", Type::Double),
            Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN])),
        );
        assert!(hashes[0] == hashes[1] && hashes[2] == hashes[3] && hashes[0] != hashes[2]);
    }

    #[test]
    fn lists_differ_by_order_length_and_nulls() {
        let lists = [
            None,
            Some(vec![]),
            Some(vec![None]),
            Some(vec![Some(1), Some(2)]),
            Some(vec![Some(2), Some(1)]),
        ];
        let mut hashes = hash_of(
            &Column::new("v", Type::Int),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        );
        hashes.sort_unstable();
        hashes.dedup();
        assert_eq!(hashes.len(), 5);
    }
}
