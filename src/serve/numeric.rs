//! PostgreSQL's binary `numeric`: four words, then digits in base 10,000. The drivers' own decimal holds
//! only 28 of a column's 38 digits.

use bytes::{BufMut, BytesMut};

const NEGATIVE: i16 = 0x4000;

/// `text` is a plain decimal, such as `-12.30`.
pub(super) fn encode(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let [before, after] = [whole, fraction].map(|part| part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let sign = if unsigned.len() < text.len() {
        NEGATIVE
    } else {
        0
    };
    // The count of digits, the power of the first, the sign and the scale.
    for word in [
        padded.len() as i16 / 4,
        before as i16 / 4 - 1,
        sign,
        fraction.len() as i16,
    ] {
        out.put_i16(word);
    }
    for digits in padded.as_bytes().chunks(4) {
        out.put_i16(
            digits
                .iter()
                .fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0')),
        );
    }
}

pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let words: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(i16::from_be_bytes)
        .collect();
    let (&[_, first, sign @ (0 | NEGATIVE), scale @ 0..=i16::MAX], digits) =
        words.split_first_chunk()?
    else {
        return None;
    };
    let at = |power: i32| {
        let digit = usize::try_from(i32::from(first) - power)
            .ok()
            .and_then(|place| digits.get(place));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let whole: String = (0..=first.max(0).into()).rev().map(at).collect();
    let fraction: String = (1..=i32::from(scale) / 4 + 1)
        .map(|place| at(-place))
        .collect();
    let sign = if sign == NEGATIVE { "-" } else { "" };
    let text = format!("{sign}{whole}.{}", fraction.get(..scale as usize)?);
    Some(text.trim_end_matches('.').into())
}
