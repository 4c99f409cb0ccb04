//! Decimal commas, and the separators between thousands.

use std::borrow::Cow;

use crate::input::ReadOptions;

/// `1.000` is a thousand in much of the world.
pub(super) fn is_thousand_or_one(text: &str) -> bool {
    text.strip_suffix(".000").is_some_and(|whole| {
        whole.len() <= 4
            && whole
                .parse::<i16>()
                .is_ok_and(|whole| (1..1000).contains(&whole.unsigned_abs()))
    })
}

/// A number without the separators that the options name.
#[inline(always)]
pub(crate) fn plain_number<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    if options.decimal_comma || options.thousands.is_some() {
        without_separators(text, options)
    } else {
        text.into()
    }
}

fn without_separators<'a>(text: &'a str, options: &ReadOptions) -> Cow<'a, str> {
    let (whole, fraction) = text
        .split_once(if options.decimal_comma { ',' } else { '.' })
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
