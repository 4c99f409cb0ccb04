//! Values of a sequence column or a log position, as bytes that sort the way the values do.
//!
//! The bytes are kept in the journal, so they are part of the format. Numbers compare as numbers even
//! when they came as text, because `98` is before `100` in every log.

use super::number::Number;
use super::time::Time;

const NULL: u8 = 0;
const NUMBER: u8 = 1;
const TEXT: u8 = 2;
const FRACTION_DIGITS: u32 = 18;

pub(crate) fn push_null(out: &mut Vec<u8>) {
    out.push(NULL);
}

pub(crate) fn push_integer(out: &mut Vec<u8>, value: i128) {
    push_number(out, value, 0);
}

fn push_number(out: &mut Vec<u8>, whole: i128, fraction: u64) {
    out.push(NUMBER);
    out.extend((whole as u128 ^ (1 << 127)).to_be_bytes());
    out.extend(fraction.to_be_bytes());
}

pub(crate) fn push_text(out: &mut Vec<u8>, text: &str) {
    let number =
        Number::read(text.trim()).or_else(|| Number::read(&text.parse::<f64>().ok()?.to_string()));
    if let Some(Number {
        unscaled,
        scale: scale @ ..=38,
        ..
    }) = number
    {
        let unit = 10_i128.pow(scale);
        let fraction =
            unscaled.rem_euclid(unit) / 10_i128.pow(scale.saturating_sub(FRACTION_DIGITS));
        push_number(
            out,
            unscaled.div_euclid(unit),
            fraction as u64 * 10_u64.pow(FRACTION_DIGITS.saturating_sub(scale)),
        );
    } else if let Some(time) = Time::read(text, None) {
        push_integer(out, time.micros.into());
    } else {
        out.push(TEXT);
        out.extend(text.as_bytes());
        out.push(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_sort_as_values_do() {
        let ranks = [
            "-1.5", "-1", "0.25", "0.5", "98", "100", "1e20", "a", "ab", "b",
        ]
        .map(|text| {
            let mut rank = Vec::new();
            push_text(&mut rank, text);
            rank
        });
        assert!(ranks.is_sorted_by(|a, b| a < b));
    }
}
