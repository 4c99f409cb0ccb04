//! Counts and sums as integer counters, from which a value can be taken away again exactly.
//!
//! Taking 1e20 back out of a float would leave nothing of the small values added meanwhile. So a
//! float is added as an integer, to the counter for its range of exponents.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float64Type, Int64Type,
};

/// The counters of one column.
const NULLS: u32 = 0;
const SUM: u32 = 1;
const NANS: u32 = 2;
const INFINITIES: u32 = 3;
const NEGATIVE_INFINITIES: u32 = 4;
const FIRST_RANGE: u32 = 5;
pub(super) const COUNTERS: u32 = FIRST_RANGE + (1 << 11) / RANGE_EXPONENTS + 1;

/// This leaves room in a counter for 2⁴² values.
const RANGE_EXPONENTS: u32 = 32;
/// Puts everyday numbers, from 2⁻¹⁵ to 2¹⁷, into one range.
const RANGE_SHIFT: u32 = 16;
const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: i32 = 1023;

/// Calls `add` with a row, a counter and an amount for what each value adds. Of a column that is
/// not a number, only the NULLs are counted.
pub(super) fn amounts(values: &ArrayRef, mut add: impl FnMut(usize, u32, i128)) {
    let nulls = values.logical_nulls();
    let mut each = |amount: &dyn Fn(usize) -> Option<(u32, i128)>| {
        for row in 0..values.len() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if let Some((counter, amount)) = if is_null {
                Some((NULLS, 1))
            } else {
                amount(row)
            } {
                add(row, counter, amount);
            }
        }
    };
    if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
        each(&|row| Some((SUM, integers.value(row).into())));
    } else if let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() {
        each(&|row| Some((SUM, decimals.value(row))));
    } else if let Some(floats) = values.as_primitive_opt::<Float64Type>() {
        each(&|row| Some(float_amount(floats.value(row))));
    } else {
        each(&|_| None);
    }
}

fn float_amount(value: f64) -> (u32, i128) {
    match value {
        f64::INFINITY => return (INFINITIES, 1),
        f64::NEG_INFINITY => return (NEGATIVE_INFINITIES, 1),
        _ if value.is_nan() => return (NANS, 1),
        _ => {}
    }
    let bits = value.abs().to_bits();
    let exponent = (bits >> FRACTION_BITS) as u32;
    let leading_one = u64::from(exponent > 0) << FRACTION_BITS;
    let mantissa = i128::from((bits % (1 << FRACTION_BITS)) | leading_one);
    let place = exponent.max(1) + RANGE_SHIFT;
    let amount = mantissa << (place % RANGE_EXPONENTS);
    let counter = FIRST_RANGE + place / RANGE_EXPONENTS;
    (counter, if value < 0.0 { -amount } else { amount })
}

fn float_sum(counters: &[i128]) -> f64 {
    let holds = |counter: u32| counters[counter as usize] > 0;
    match (holds(NANS), holds(INFINITIES), holds(NEGATIVE_INFINITIES)) {
        (false, false, false) => {}
        (false, true, false) => return f64::INFINITY,
        (false, false, true) => return f64::NEG_INFINITY,
        _ => return f64::NAN,
    }
    let ranges = counters[FIRST_RANGE as usize..].iter().enumerate().rev();
    ranges
        .filter(|(_, amount)| **amount != 0)
        .fold(0.0, |sum, (range, amount)| {
            let place = range as i32 * RANGE_EXPONENTS as i32 - RANGE_SHIFT as i32;
            let exponent = place - EXPONENT_BIAS - FRACTION_BITS as i32;
            // The least power is too small for a float by itself.
            sum + *amount as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2)
        })
}

/// One column's count and sum in each of a series of periods.
pub(super) struct Totals {
    kind: DataType,
    counts: Vec<i64>,
    integers: Vec<i128>,
    floats: Vec<f64>,
}

impl Totals {
    /// The type of the sum of a column.
    pub(super) fn sum_type(column: &DataType) -> DataType {
        match column {
            DataType::Float64 => DataType::Float64,
            DataType::Decimal128(_, scale) => {
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale)
            }
            _ => DataType::Int64,
        }
    }

    pub(super) fn new(column: &DataType) -> Self {
        Self {
            kind: Self::sum_type(column),
            counts: Vec::new(),
            integers: Vec::new(),
            floats: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, rows: i128, counters: &[i128]) {
        self.counts.push((rows - counters[NULLS as usize]) as i64);
        match self.kind {
            DataType::Float64 => self.floats.push(float_sum(counters)),
            _ => self.integers.push(counters[SUM as usize]),
        }
    }

    pub(super) fn finish(self) -> [ArrayRef; 2] {
        let nulls = Some(NullBuffer::from_iter(
            self.counts.iter().map(|count| *count > 0),
        ));
        let sums: ArrayRef = match self.kind {
            DataType::Float64 => Arc::new(Float64Array::new(self.floats.into(), nulls)),
            DataType::Decimal128(..) => Arc::new(
                Decimal128Array::new(self.integers.into(), nulls).with_data_type(self.kind),
            ),
            // It wraps, as DataFusion's own sum does.
            _ => Arc::new(Int64Array::new(
                self.integers.iter().map(|sum| *sum as i64).collect(),
                nulls,
            )),
        };
        [Arc::new(Int64Array::from(self.counts)), sums]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(added: &[f64], taken: &[f64]) -> f64 {
        let mut counters = [0; COUNTERS as usize];
        for (values, sign) in [(added, 1), (taken, -1)] {
            for (counter, amount) in values.iter().copied().map(float_amount) {
                counters[counter as usize] += sign * amount;
            }
        }
        float_sum(&counters)
    }

    #[test]
    fn a_float_that_is_taken_away_leaves_no_trace() {
        let odd = [
            f64::MAX,
            f64::MIN,
            5e-324,
            f64::MIN_POSITIVE,
            1e20,
            -0.1,
            f64::INFINITY,
        ];
        for value in odd {
            assert_eq!(sum(&[value], &[]), value);
            assert_eq!(sum(&[0.1, value, f64::NAN], &[f64::NAN, value]), 0.1);
        }
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY], &[]).is_nan());
    }
}
