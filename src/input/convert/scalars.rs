//! Reads text as numbers, times and the other types that are not nested.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, PrimitiveArray, StringArray,
};
use arrow::datatypes::{
    Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use uuid::Uuid;

use super::Converter;
use super::separators::{is_thousand_or_one, plain_number};
use crate::input::InputFormat;
use crate::model::number::{self, Number};
use crate::model::types::Type;

impl Converter<'_> {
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
}
