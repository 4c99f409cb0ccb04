//! Options that serde reads from the text that a user would type.

use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer};

use super::as_loaded::AsLoaded;
use super::time::Time;
use crate::error::Error;

pub(crate) fn parsed<'de, T: FromStr<Err = Error>, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    String::deserialize(from)?
        .parse()
        .map_err(de::Error::custom)
}

/// For a field whose type has another form in the state file.
pub(crate) fn some<'de, T: FromStr<Err = Error>, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    parsed(from).map(Some)
}

macro_rules! deserialize_from_text {
    ($($kind:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::model::from_text::parsed(from)
            }
        }
    )+};
}

pub(crate) use deserialize_from_text;

deserialize_from_text!(Time, AsLoaded);
