//! JSON whose values are left unparsed, so that numbers keep their digits.

use std::borrow::Cow;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::{Result, refusal};
use crate::model::types::Type;

/// An object's members in order, with their values unparsed.
#[derive(Clone, Debug, Default)]
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    /// A member that is there and not null.
    pub(super) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0
            .iter()
            .find(|(key, value)| key == name && value.get() != "null")
            .map(|(_, value)| *value)
    }

    pub(super) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.get(name)?).ok()?
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .map(|entry| entry.map(|(Name(name), value)| (name, value)))
                    .collect::<Result<_, _>>()
                    .map(Object)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = error.to_string();
        refusal!(
            "{} at column {}; each line must be one JSON object",
            message.split(" at line ").next().unwrap_or(&message),
            error.column()
        )
    })
}

/// A string's content, any other value's JSON, and `None` for null.
pub(super) fn text(value: &RawValue) -> Result<Option<Cow<'_, str>>> {
    let json = value.get();
    Ok(
        match json
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(content) if !content.contains('\\') => Some(content.into()),
            Some(_) => Some(parse::<String>(json)?.into()),
            None => (json != "null").then_some(json.into()),
        },
    )
}

#[derive(Clone, Debug)]
pub(super) enum Cell<'a> {
    Json(&'a RawValue),
    /// A value whose producer says what type it has.
    Typed(Option<Cow<'a, str>>, Type),
}

impl Cell<'_> {
    pub(super) fn text(&self) -> Result<Option<Cow<'_, str>>> {
        match self {
            Self::Json(value) => text(value),
            Self::Typed(text, _) => Ok(text.as_deref().map(Cow::from)),
        }
    }
}

pub(super) type Cells<'a> = Vec<(Cow<'a, str>, Cell<'a>)>;

pub(super) fn cells(object: Object<'_>) -> Cells<'_> {
    object
        .0
        .into_iter()
        .map(|(name, value)| (name, Cell::Json(value)))
        .collect()
}
