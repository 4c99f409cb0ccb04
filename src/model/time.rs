//! Dates and times as people write them. Day and month are never guessed.

use std::str::FromStr;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike};

use crate::error::{Error, refusal};

pub(crate) const MILLISECOND: i64 = 1000;
pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;

/// A date, a time on the table's wall clock, or an instant.
///
/// Parse one from year-first text (`2024-04-07`, `2024/4/7 09:30`, `20240407`,
/// `2024-04-07T09:30:00+08:00`) or from `today` or `yesterday`, or convert a `chrono` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// Since 1970: in UTC for an instant, else on the wall clock.
    pub(crate) micros: i64,
    pub(crate) form: Form,
    /// Whether digits past the microsecond were cut.
    pub(crate) cut: bool,
    /// For `today` and `yesterday`, whose date depends on a table's zone: so many days before the
    /// instant in `micros`.
    pub(crate) days_before: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Date,
    WallClock,
    Instant,
}

impl Time {
    pub(crate) fn new(micros: i64, form: Form) -> Self {
        Self {
            micros,
            form,
            cut: false,
            days_before: None,
        }
    }

    /// Reads `today` and `yesterday`.
    pub(crate) fn named_day(text: &str) -> Option<Self> {
        let days_before = match text.trim().to_lowercase().as_str() {
            "today" => 0,
            "yesterday" => 1,
            _ => return None,
        };
        Some(Self {
            days_before: Some(days_before),
            ..Self::new(chrono::Utc::now().timestamp_micros(), Form::Date)
        })
    }

    /// Reads `text` by a strftime `format` if it matches, else as a year-first time.
    pub(crate) fn read(text: &str, format: Option<&str>) -> Option<Self> {
        if format.is_none()
            && let Some(time) = Self::usual(text.as_bytes())
        {
            return Some(time);
        }
        let text = text.trim();
        format
            .and_then(|format| Self::formatted(text, format))
            .or_else(|| TextCursor(text.as_bytes()).year_first())
    }

    /// A shortcut for `2024-04-07` and `2024-04-07 09:30:00`.
    #[inline(always)]
    pub(crate) fn usual(text: &[u8]) -> Option<Self> {
        let two = |tens: u8, ones: u8| {
            let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
            (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
        };
        let (&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2], time) =
            text.split_first_chunk::<10>()?
        else {
            return None;
        };
        let time = match *time {
            [] => None,
            [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2] => Some(NaiveTime::from_hms_opt(
                two(h1, h2)?,
                two(m1, m2)?,
                two(s1, s2)?,
            )?),
            _ => return None,
        };
        let date = NaiveDate::from_ymd_opt(
            (two(y1, y2)? * 100 + two(y3, y4)?) as i32,
            two(m1, m2)?,
            two(d1, d2)?,
        )?;
        let date = Self::from(date);
        let at =
            |time: NaiveTime| date.micros + i64::from(time.num_seconds_from_midnight()) * SECOND;
        Some(time.map_or(date, |time| Self::new(at(time), Form::WallClock)))
    }

    /// Reads `text` as [`Time::read`] does, unless it could as well be a number or a version.
    pub(crate) fn recognize(text: &str, format: Option<&str>) -> Option<Self> {
        let bytes = text.as_bytes();
        let is_number = bytes.iter().take(8).all(u8::is_ascii_digit);
        let is_version =
            bytes.get(4) == Some(&b'.') && (bytes.get(7) != Some(&b'.') || bytes.len() < 10);
        if is_number || is_version {
            None
        } else {
            Self::read(text, format)
        }
    }

    fn formatted(text: &str, format: &str) -> Option<Self> {
        let mut parsed = Parsed::new();
        let rest =
            chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(format))
                .ok()?;
        if let (Some(seconds), "") = (parsed.timestamp(), rest) {
            return Some(Self::new(seconds.checked_mul(SECOND)?, Form::Instant));
        }
        // The parser takes `24` for the year 24 under %Y, and skips whatever zone %Z names.
        let has_short_year = parsed
            .year()
            .is_some_and(|year| !text.contains(&format!("{year:04}")));
        if has_short_year || (format.contains("%Z") && parsed.offset().is_none()) {
            return None;
        }
        let date = Self::from(parsed.to_naive_date().ok()?);
        if parsed.hour_mod_12().is_none() {
            return TextCursor(rest.as_bytes()).time_of(date);
        }
        parsed
            .set_minute(parsed.minute().unwrap_or(0).into())
            .ok()?;
        let local = Self::from(parsed.to_naive_datetime_with_offset(0).ok()?);
        rest.is_empty().then(|| {
            parsed
                .offset()
                .map_or(local, |seconds| local.at_offset(seconds.into()))
        })
    }

    fn at_offset(self, seconds: i64) -> Self {
        Self {
            micros: self.micros - seconds * SECOND,
            form: Form::Instant,
            ..self
        }
    }
}

/// The date that stands for PostgreSQL's `infinity` or `-infinity`.
pub(crate) fn infinity(text: &str) -> Option<&'static str> {
    match text {
        "infinity" => Some("9999-12-31"),
        "-infinity" => Some("0001-01-01"),
        _ => None,
    }
}

/// Whether `text` is a date whose month is an English word.
pub(crate) fn has_month_name(text: &str) -> bool {
    let formats = ["%d %B %Y", "%d-%B-%y", "%B %d, %Y"];
    formats
        .iter()
        .any(|format| NaiveDate::parse_and_remainder(text.trim(), format).is_ok())
}

/// Whether `text` is a date that starts with its day or its month.
pub(crate) fn is_day_or_month_first(text: &str) -> bool {
    let mut cursor = TextCursor(text.trim().as_bytes());
    let mut part = || cursor.number(1, 2).is_some() && cursor.any(&["/", "-", "."]);
    part()
        && part()
        && cursor.number(2, 4).is_some()
        && matches!(cursor.0.first(), None | Some(b' ' | b'T'))
}

struct TextCursor<'a>(&'a [u8]);

impl TextCursor<'_> {
    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let digits = self
            .0
            .iter()
            .take(most)
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        if digits < least {
            return None;
        }
        let (number, rest) = self.0.split_at(digits);
        self.0 = rest;
        Some(
            number
                .iter()
                .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')),
        )
    }

    #[inline]
    fn any(&mut self, words: &[&str]) -> bool {
        words
            .iter()
            .find_map(|word| self.0.strip_prefix(word.as_bytes()))
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn year_first(mut self) -> Option<Time> {
        let year = self.number(4, 4)? as i32;
        if self.any(&["-", "/", ".", "年"]) {
            let month = self.number(1, 2)?;
            self.any(&["-", "/", ".", "月"]).then_some(())?;
            let day = self.number(1, 2)?;
            if !self.any(&["日"]) && self.0.first().is_some_and(u8::is_ascii_digit) {
                return None;
            }
            return self.time_of(NaiveDate::from_ymd_opt(year, month, day)?.into());
        }
        let date = NaiveDate::from_ymd_opt(year, self.number(2, 2)?, self.number(2, 2)?)?;
        if self.0.len() == 6 && self.0.iter().all(u8::is_ascii_digit) {
            return date
                .and_hms_opt(self.number(2, 2)?, self.number(2, 2)?, self.number(2, 2)?)
                .map(Time::from);
        }
        if self.0.first().is_some_and(u8::is_ascii_digit) {
            None
        } else {
            self.time_of(date.into())
        }
    }

    /// Reads what follows a date, to the end of the text.
    fn time_of(mut self, date: Time) -> Option<Time> {
        if self.0.is_empty() {
            return Some(date);
        }
        while self.any(&[" ", "T"]) {}
        let mut hour = self.number(1, 2)?;
        self.any(&[":"]).then_some(())?;
        let minute = self.number(2, 2)?;
        let second = if self.any(&[":"]) {
            self.number(2, 2)?
        } else {
            0
        };
        let (mut fraction, mut cut) = (0, false);
        if self.any(&["."]) {
            let before = self.0.len();
            fraction = self.number(1, 6)?;
            fraction *= 10_u32.pow((6 - (before - self.0.len())) as u32);
            cut = self.number(1, 9).is_some_and(|beyond| beyond > 0);
        }
        self.any(&[" "]);
        for (words, noon) in [(["AM", "am"], 0), (["PM", "pm"], 12)] {
            if (1..=12).contains(&hour) && self.any(&words) {
                hour = hour % 12 + noon;
            }
        }
        let seconds = NaiveTime::from_hms_opt(hour, minute, second)?.num_seconds_from_midnight();
        let micros = date.micros + i64::from(seconds) * SECOND + i64::from(fraction);
        let local = Time {
            cut,
            ..Time::new(micros, Form::WallClock)
        };
        if self.0.is_empty() {
            Some(local)
        } else {
            Some(local.at_offset(self.offset()?))
        }
    }

    fn offset(mut self) -> Option<i64> {
        if self.any(&["Z", "z", "UTC", "GMT"]) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.any(&["-"]) {
            -1
        } else {
            self.any(&["+"]).then_some(1)?
        };
        let hours = self.number(1, 2).filter(|hours| *hours < 24)?;
        self.any(&[":"]);
        let minutes = self.number(2, 2).unwrap_or(0);
        // PostgreSQL prints the local mean time of old dates to the second.
        let seconds = if self.any(&[":"]) {
            self.number(2, 2)?
        } else {
            0
        };
        let offset = i64::from(hours * 3600 + minutes * 60 + seconds);
        (self.0.is_empty() && minutes < 60 && seconds < 60).then_some(sign * offset)
    }
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::read(text, None).or_else(|| Self::named_day(text)).ok_or_else(|| {
            refusal!("'{text}' is not a time; write it year first, as 2024-04-07 or '2024-04-07 09:30:00'")
        })
    }
}

impl From<NaiveDate> for Time {
    fn from(date: NaiveDate) -> Self {
        Self::new(i64::from(date.to_epoch_days()) * DAY, Form::Date)
    }
}

impl From<NaiveDateTime> for Time {
    fn from(time: NaiveDateTime) -> Self {
        let cut = !time.nanosecond().is_multiple_of(1000);
        Self {
            cut,
            ..Self::new(time.and_utc().timestamp_micros(), Form::WallClock)
        }
    }
}

impl<Zone: TimeZone> From<DateTime<Zone>> for Time {
    fn from(time: DateTime<Zone>) -> Self {
        Self::new(time.timestamp_micros(), Form::Instant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<i64> {
        Time::read(text, None).map(|time| time.micros)
    }

    #[test]
    fn year_first_spellings_agree() {
        for text in [
            "2021-03-05",
            "2021/3/5",
            "2021.03.05",
            "2021年3月5日",
            "20210305",
            " 2021-03-05 0:00 ",
            "2021/3/5 12:00:00 AM",
        ] {
            assert_eq!(read(text), Some(18_691 * DAY), "{text}");
        }
        for text in [
            "2021-03-05T08:00:00+08:00",
            "2021-03-04 19:00:00-05",
            "2021-03-05 00:00:00 UTC",
            "20210305000000",
        ] {
            assert_eq!(read(text), Some(18_691 * DAY), "{text}");
        }
        assert_eq!(read("1970-01-01 00:00:01.25"), Some(1_250_000));
    }

    #[test]
    fn what_is_no_time_is_not_read() {
        for text in [
            "04/07/2024",
            "2024-02-30",
            "0000-00-00",
            "2024-01-01 24:00",
            "1704103200",
            "2024-01-011:00",
            "2024",
            "",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_date_format_also_reads_a_time_that_follows() {
        let read = |text| Time::read(text, Some("%d/%m/%Y")).map(|time| time.micros);
        assert_eq!(read("02/01/1970"), Some(DAY));
        assert_eq!(read("02/01/1970 00:01"), Some(DAY + 60 * SECOND));
    }
}
