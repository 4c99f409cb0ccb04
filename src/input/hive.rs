//! Lists, maps and structs as Hive text holds them: each level of nesting has a separator of its own,
//! counting up from the byte between columns.

use serde_json::{Map, Value};

use crate::model::types::Type;

/// Hive skips tab and line feed after this one, and by default refuses to nest so deep.
const LAST_SEPARATOR: u8 = 8;

/// The value as JSON in which every scalar is a string; `None` if it does not have the type's shape.
pub(super) fn to_json(text: &str, kind: &Type) -> Option<String> {
    value(text, kind, 2).map(|value| value.to_string())
}

fn value(text: &str, kind: &Type, separator: u8) -> Option<Value> {
    let parts = text.split(char::from(separator));
    let items = parts.clone().filter(|_| !text.is_empty());
    Some(match kind {
        _ if text == "\\N" => Value::Null,
        _ if kind.is_nested() && separator > LAST_SEPARATOR => return None,
        Type::List(item) => items
            .map(|text| value(text, item, separator + 1))
            .collect::<Option<_>>()?,
        Type::Map(_, item) => {
            let entry = |text: &str| {
                let (key, rest) = text.split_once(char::from(separator + 1))?;
                Some((key.to_owned(), value(rest, item, separator + 2)?)).filter(|_| key != "\\N")
            };
            items.map(entry).collect::<Option<Map<_, _>>>()?.into()
        }
        Type::Struct(fields) if parts.clone().count() <= fields.len() => {
            let field = |((name, kind), text): (&(String, Type), &str)| {
                Some((name.clone(), value(text, kind, separator + 1)?))
            };
            fields
                .iter()
                .zip(parts)
                .map(field)
                .collect::<Option<Map<_, _>>>()?
                .into()
        }
        // Hive has bytes in Base64 here, which would be read as hexadecimal.
        Type::Struct(_) | Type::Binary => return None,
        _ => text.into(),
    })
}
