//! Text that its source holds as text becomes a number only if nothing of it is lost.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::misfit::{Fitted, Misfit};
use super::nested::within;
use crate::model::number::Number;

/// How closely a number must print back as its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verbatim {
    /// As numbers, the keys `1.1` and `1.10` would be one.
    Key,
    /// Zeros at the end of a fraction may differ.
    Value,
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
