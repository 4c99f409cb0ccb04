//! Text that its source holds as text becomes a number only if nothing of it is lost.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::DataType;

use super::Converter;
use super::misfit::{Fitted, Misfit};
use super::nested::within;
use crate::model::number::Number;
use crate::model::types::{Column, Type};

/// How closely a number must print back as its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verbatim {
    /// As numbers, the keys `1.1` and `1.10` would be one.
    Key,
    /// Zeros at the end of a fraction may differ.
    Value,
}

impl Converter<'_> {
    /// Stored keys in another type, if each converts back to itself, so that no two become one.
    pub(crate) fn convert_key(self, keys: &ArrayRef, column: &Column) -> Fitted {
        let converted = self.to_column(keys, column)?;
        if column.kind == Type::String {
            return Ok(converted);
        }
        let own = Type::from_arrow(keys.data_type()).ok_or_else(|| Misfit::at(keys, 0))?;
        let back = self.convert(&converted, &own)?;
        let differs = distinct(keys, &back).map_err(|_| Misfit::at(keys, 0))?;
        let first = differs.values().set_indices().next();
        first.map_or(Ok(converted), |row| Err(Misfit::at(keys, row)))
    }
}

impl Verbatim {
    /// Finds the first of `values` that is text, and that the number in `converted` does not print as.
    pub(crate) fn check(self, values: &ArrayRef, converted: &ArrayRef) -> Fitted<()> {
        let plain = match values.data_type() {
            DataType::Dictionary(_, plain) => plain,
            plain => plain,
        };
        let as_text = |array| cast(array, &DataType::Utf8).map_err(|_| Misfit::at(values, 0));
        match (plain, converted.data_type()) {
            (DataType::List(_), DataType::List(_)) => {
                let lists = values.as_list::<i32>();
                self.check(lists.values(), converted.as_list::<i32>().values())
                    .map_err(|misfit| within(misfit, lists.offsets()))
            }
            (from, to) if from.is_string() && to.is_numeric() => {
                let (texts, printed) = (as_text(values)?, as_text(converted)?);
                let differs = |pair| match pair {
                    (Some(text), Some(printed)) => !self.holds(text, printed, to),
                    (text, _) => Option::is_some(&text),
                };
                let mut pairs = texts
                    .as_string::<i32>()
                    .iter()
                    .zip(printed.as_string::<i32>());
                pairs
                    .position(differs)
                    .map_or(Ok(()), |row| Err(Misfit::at(&texts, row)))
            }
            _ => Ok(()),
        }
    }

    /// Whether `text` passes for the number of type `kind` that prints as `printed`.
    pub(crate) fn holds(self, text: &str, printed: &str, kind: &DataType) -> bool {
        if text == printed || (kind.is_floating() && printed.strip_suffix(".0") == Some(text)) {
            return true;
        }
        if self == Self::Key || kind.is_integer() {
            return false;
        }
        match (Number::read(text), Number::read(printed)) {
            (Some(text), Some(printed)) => {
                text.plain && text.at_scale(printed.scale) == Some(printed.unscaled)
            }
            // Every source has its own words for infinity.
            _ => !text.bytes().any(|byte| byte.is_ascii_digit()),
        }
    }
}
