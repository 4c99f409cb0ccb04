//! Times of day and intervals, which are stored as text and compared by value, since a change log does not
//! keep their spelling.

use super::number::Number;
use super::time::{DAY, SECOND};

/// A twelfth of 365.25 days, as Debezium counts it.
pub(crate) const MONTH: i64 = DAY / 16 * 487;

/// The microseconds in a number of seconds.
pub(crate) fn seconds(text: &str) -> Option<i64> {
    Number::read(text)?.at_scale(6)?.try_into().ok()
}

/// The microseconds in `09:30`, `-838:59:59.5` or `+00:00:03`.
pub(crate) fn time(text: &str) -> Option<i64> {
    let mut parts = text.trim_start_matches(['+', '-']).splitn(3, ':');
    let mut whole = || {
        parts
            .next()
            .map_or(Some(0), |part| part.parse::<u32>().ok().map(i64::from))
    };
    let minutes = whole()? * 60 + whole()?;
    let micros = minutes
        .checked_mul(60 * SECOND)?
        .checked_add(parts.next().map_or(Some(0), seconds)?)?;
    Some(if text.starts_with('-') {
        -micros
    } else {
        micros
    })
}

/// The time in UTC of `09:30:00+05:45`.
pub(crate) fn zoned_time(text: &str) -> Option<i64> {
    let (own, offset) = text.split_at(text.find(['+', '-'])?);
    Some(time(own)?.checked_sub(time(offset)?)?.rem_euclid(DAY))
}

/// The microseconds in `1 year -2 mons 3 days 04:05:06`.
pub(crate) fn interval(text: &str) -> Option<i64> {
    let mut words = text.split(' ');
    let mut sum = 0_i64;
    while let Some(word) = words.next() {
        let part = match words.next().map(|unit| unit.trim_end_matches('s')) {
            None if word.contains(':') => time(word)?,
            Some("year") => word.parse::<i64>().ok()?.checked_mul(12 * MONTH)?,
            Some("mon") => word.parse::<i64>().ok()?.checked_mul(MONTH)?,
            Some("day") => word.parse::<i64>().ok()?.checked_mul(DAY)?,
            _ => return None,
        };
        sum = sum.checked_add(part)?;
    }
    Some(sum)
}
