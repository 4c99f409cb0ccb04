//! A call's keywords as the library's option types. Serde asks for each field by its name and type,
//! so a new field of one of those types is a new keyword.

use std::fmt::Display;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyMapping, PyString};
use zipper::cli::embedded;
use zipper::serde::de::value::{MapDeserializer, SeqDeserializer};
use zipper::serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use zipper::serde::forward_to_deserialize_any;
use zipper::{Error, ErrorKind};

use crate::fault::raised;
use crate::spelling::keyword;

/// The fields that hold options of their own, which are keywords of the same call.
const GROUPS: [&str; 2] = ["load", "selection"];

/// Those that have not been taken yet.
pub struct Keywords<'py>(pub Bound<'py, PyDict>);

impl<'py> Keywords<'py> {
    /// Takes the keywords that are fields of `T`.
    pub fn options<T: DeserializeOwned>(&self) -> PyResult<T> {
        T::deserialize(Value::Group(self.0.clone())).map_err(|Wrong(error)| error)
    }

    /// Takes one keyword. Unless `T` is an `Option`, it must be there.
    pub fn one<T: DeserializeOwned>(&self, name: &str) -> PyResult<T> {
        let given = self.object(name)?;
        let given = given.unwrap_or_else(|| self.0.py().None().into_bound(self.0.py()));
        T::deserialize(Value::One(name.into(), given)).map_err(|Wrong(error)| error)
    }

    pub fn object(&self, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let given = self.0.call_method1("pop", (name, self.0.py().None()))?;
        Ok((!given.is_none()).then_some(given))
    }

    pub fn check_all_taken(&self) -> PyResult<()> {
        match self.0.keys().iter().next() {
            Some(name) => Err(PyTypeError::new_err(format!(
                "the keyword '{name}' does not apply to this call"
            ))),
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
struct Wrong(PyErr);

impl Display for Wrong {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Wrong {}

impl de::Error for Wrong {
    fn custom<T: Display>(message: T) -> Self {
        Self(raised(Error::new(ErrorKind::Refused, message.to_string())))
    }

    fn invalid_type(found: de::Unexpected<'_>, wanted: &dyn de::Expected) -> Self {
        Self(PyTypeError::new_err(format!(
            "expected {wanted}, and not the {found}"
        )))
    }
}

impl From<PyErr> for Wrong {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

enum Value<'py> {
    Group(Bound<'py, PyDict>),
    /// A keyword, and its value or a part of that.
    One(String, Bound<'py, PyAny>),
}

impl<'py> Value<'py> {
    fn parts(&self) -> (&str, &Bound<'py, PyAny>) {
        match self {
            Self::Group(keywords) => ("the options", keywords.as_any()),
            Self::One(name, value) => (name, value),
        }
    }

    fn mistyped(&self, wanted: &str) -> Wrong {
        let (name, value) = self.parts();
        Wrong(PyTypeError::new_err(format!(
            "{name} must be {wanted}, not {value:?}"
        )))
    }

    /// Times, numbers and paths stand for their text.
    fn text(&self) -> Result<String, Wrong> {
        let (name, value) = self.parts();
        let text = value.py().import("zipper._keywords")?.getattr("text")?;
        Ok(text.call1((name, value))?.extract()?)
    }

    fn parsed<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Wrong> {
        let name = self.parts().0;
        parse(&self.text()?).map_err(|error| de::Error::custom(format!("`{name}`: {error}")))
    }
}

impl<'de> IntoDeserializer<'de, Wrong> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Wrong;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        let value = self.parts().1;
        match value.extract() {
            Ok(number) if !value.is_instance_of::<PyBool>() => visitor.visit_i64(number),
            _ => Err(self.mistyped("a whole number")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        let value = self.parts().1.extract();
        visitor.visit_bool(value.map_err(|_| self.mistyped("True or False"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        visitor.visit_char(self.parsed(str::parse)?)
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        visitor.visit_u8(self.parsed(embedded::delimiter)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        match self.parts().1.is_none() {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Wrong> {
        visitor.visit_enum(self.text()?.to_lowercase().into_deserializer())
    }

    /// One value stands for a list of one, and a mapping for its pairs.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Wrong> {
        let (name, value) = self.parts();
        let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
        let items = match value.cast::<PyMapping>() {
            Ok(mapping) => mapping.items()?.iter().collect(),
            Err(_) => match value.try_iter() {
                Ok(items) if !is_text => items.collect::<PyResult<_>>()?,
                _ => vec![value.clone()],
            },
        };
        let items = items.into_iter().map(|item| Value::One(name.into(), item));
        SeqDeserializer::new(items).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Wrong> {
        match self.parts().1.is_instance_of::<PyString>() {
            true => Err(self.mistyped("a dict")),
            false => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        kind: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Wrong> {
        let keywords = match self {
            Self::Group(keywords) => Keywords(keywords),
            Self::One(..) if kind == "Duration" => {
                let time = self.parsed(embedded::duration)?;
                let parts = [time.as_secs(), time.subsec_nanos().into()];
                return SeqDeserializer::new(parts.into_iter()).deserialize_any(visitor);
            }
            Self::One(..) => return Err(self.mistyped(kind)),
        };
        let mut given = Vec::new();
        for field in fields {
            if GROUPS.contains(field) {
                given.push((*field, Value::Group(keywords.0.clone())));
                continue;
            }
            for name in [keyword(field), field] {
                given.extend(
                    keywords
                        .object(name)?
                        .map(|value| (*field, Value::One(name.into(), value))),
                );
            }
        }
        MapDeserializer::new(given.into_iter()).deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u16 u32 u64 u128 f32 f64 str bytes byte_buf unit unit_struct
        newtype_struct tuple_struct map identifier ignored_any
    }
}
