//! Exact numbers in text.

/// `unscaled / 10^scale`, with the scale as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Number {
    pub unscaled: i128,
    pub scale: u32,
    /// Whether it prints back as written, trailing decimal zeros aside: no `007`, `+1`, `.5` or `1e3`.
    pub plain: bool,
}

/// Spreadsheets print a number of twelve digits or more with an exponent, and drop its last digits.
const LOSSY_EXPONENT: i32 = 11;

impl Number {
    #[inline(always)]
    pub(crate) fn read(text: &str) -> Option<Self> {
        // Most are short whole numbers.
        let digit = |sum: u64, byte: u8| {
            byte.is_ascii_digit()
                .then(|| sum * 10 + u64::from(byte - b'0'))
        };
        if let ([b'1'..=b'9', ..] | [b'0'], ..=18) = (text.as_bytes(), text.len())
            && let Some(whole) = text.bytes().try_fold(0, digit)
        {
            return Some(Self {
                unscaled: whole.into(),
                scale: 0,
                plain: true,
            });
        }
        Self::read_any(text)
    }

    fn read_any(text: &str) -> Option<Self> {
        let (negative, signed, body) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, false, rest),
            [b'+', rest @ ..] => (false, true, rest),
            all => (false, false, all),
        };
        let (mut unscaled, mut point, mut length) = (0_i128, None, 0);
        for (index, &byte) in body.iter().enumerate() {
            let digit = byte.wrapping_sub(b'0');
            match byte {
                b'0'..=b'9' if index < 18 => {
                    unscaled = i128::from(unscaled as u64 * 10 + u64::from(digit))
                }
                b'0'..=b'9' => unscaled = unscaled.checked_mul(10)?.checked_add(digit.into())?,
                b'.' if point.is_none() => point = Some(index),
                _ => break,
            }
            length += 1;
        }
        let whole = point.unwrap_or(length);
        let mut scale = point.map_or(0, |point| length - point - 1) as i32;
        if whole == 0 && scale == 0 {
            return None;
        }
        let padded =
            whole == 0 || (whole > 1 && body[0] == b'0') || (point.is_some() && scale == 0);
        let plain =
            !(signed || padded || length < body.len() || (negative && unscaled == 0 && scale == 0));
        if let [marker, exponent @ ..] = &body[length..] {
            marker.eq_ignore_ascii_case(&b'e').then_some(())?;
            let exponent: i32 = str::from_utf8(exponent).ok()?.parse().ok()?;
            scale = scale.checked_sub((exponent < LOSSY_EXPONENT).then_some(exponent)?)?;
            unscaled = unscaled.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
        }
        Some(Self {
            unscaled: if negative { -unscaled } else { unscaled },
            scale: scale.max(0) as u32,
            plain,
        })
    }

    /// The unscaled value at another scale, if no digit is lost.
    #[inline]
    pub(crate) fn at_scale(self, scale: u32) -> Option<i128> {
        if scale == self.scale || self.unscaled == 0 {
            return Some(self.unscaled);
        }
        let factor = 10_i128.checked_pow(scale.abs_diff(self.scale))?;
        if scale > self.scale {
            self.unscaled.checked_mul(factor)
        } else {
            (self.unscaled % factor == 0).then(|| self.unscaled / factor)
        }
    }
}

/// Whether `text` is a long number as a spreadsheet saves it, such as `1.23E+17`.
#[inline]
pub(crate) fn is_spreadsheet_rounded(text: &str) -> bool {
    match text.as_bytes() {
        [
            b'1'..=b'9',
            fraction @ ..,
            b'E',
            b'+',
            tens @ b'0'..=b'9',
            ones @ b'0'..=b'9',
        ] => {
            let is_fraction = matches!(fraction, [] | [b'.' | b',', ..])
                && fraction.iter().skip(1).all(u8::is_ascii_digit);
            is_fraction && i32::from((tens - b'0') * 10 + (ones - b'0')) >= LOSSY_EXPONENT
        }
        _ => false,
    }
}

/// Whether `text` is a number with a decimal comma or with grouped thousands.
pub(crate) fn has_separators(text: &str) -> bool {
    let digits = text.trim().trim_start_matches(['-', '+']);
    let groups: Vec<_> = digits
        .split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}'])
        .collect();
    let is_digits =
        |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    let [first, middle @ .., last] = groups.as_slice() else {
        return false;
    };
    let is_grouped = first.len() <= 3
        && middle.iter().all(|group| group.len() == 3)
        && (last.len() == 3 || !middle.is_empty());
    groups.iter().all(is_digits)
        && Number::read(digits).is_none()
        && (is_grouped || (middle.is_empty() && digits.contains(',')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_exactly_or_not_at_all() {
        let cents = |text| Number::read(text).and_then(|number| number.at_scale(2));
        assert_eq!(
            ["12.3", "12.300", "-0.5", "1.5e2", "25e-2"].map(cents),
            [1230, 1230, -50, 15000, 25].map(Some)
        );
        assert_eq!(
            ["12.301", "", ".", "1,5", "1.23E+17", "1e", "--1", "1 "].map(cents),
            [None; 8]
        );
        assert_eq!(
            cents("18446744073709551615"),
            Some(1_844_674_407_370_955_161_500)
        );
    }

    #[test]
    fn only_what_prints_back_is_plain() {
        let plain = |text| Number::read(text).unwrap().plain;
        assert_eq!(["0", "7", "-7", "0.50"].map(plain), [true; 4]);
        assert_eq!(
            ["007", "+7", "-0", ".5", "5.", "1e3"].map(plain),
            [false; 6]
        );
    }
}
