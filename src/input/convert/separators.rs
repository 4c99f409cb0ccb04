//! Decimal commas, and the separators between thousands.

use std::borrow::Cow;

use crate::input::ReadOptions;

impl ReadOptions {
    #[inline]
    pub(crate) fn has_separators(&self) -> bool {
        self.decimal_comma || self.thousands.is_some()
    }

    /// A point that groups thousands is no decimal point.
    pub(crate) fn has_decimal_comma(&self) -> bool {
        self.decimal_comma || self.thousands == Some('.')
    }
}

/// `1.200` is 1200 in much of the world.
pub(crate) fn may_be_grouped_by_point(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    digits.split_once('.').is_some_and(|(first, last)| {
        matches!((first.as_bytes(), last.len()), ([b'1'..=b'9', ..], 3))
            && first.len() <= 3
            && first
                .bytes()
                .chain(last.bytes())
                .all(|byte| byte.is_ascii_digit())
    })
}

pub(super) fn is_thousand_or_one(text: &str) -> bool {
    text.ends_with(".000") && may_be_grouped_by_point(text)
}

/// A number without the separators that the options name.
#[inline(always)]
pub(crate) fn plain_number<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    if options.has_separators() {
        without_separators(text, options)
    } else {
        text.into()
    }
}

fn without_separators<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    let (whole, fraction) = text
        .split_once(if options.has_decimal_comma() {
            ','
        } else {
            '.'
        })
        .map_or((text, None), |(a, b)| (a, Some(b)));
    let is_separator = |c: char| {
        options
            .thousands
            .is_some_and(|named| c == named || (named == ' ' && c.is_whitespace()))
    };
    let is_grouped = whole
        .split(is_separator)
        .skip(1)
        .all(|group| group.len() == 3);
    let whole = whole.replace(is_separator, "");
    if !is_grouped || whole.contains('.') {
        return "?".into();
    }
    fraction
        .map_or(whole.clone(), |fraction| format!("{whole}.{fraction}"))
        .into()
}
