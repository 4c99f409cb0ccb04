//! Canal's flat message: several rows of one statement, every value a string, `es` milliseconds.
//! Its `id` numbers batches and starts over with the server, so it orders only those sent at one `ts`.

use std::borrow::Cow;

use datafusion::sql::sqlparser::dialect::MySqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use serde_json::value::RawValue;

use super::ddl::{self, Removal};
use super::message::{Action, Change, Images, Message, instant, table_path};
use crate::error::{Result, refusal, refuse};
use crate::input::json_value::{self as json, Cell, Cells, Object};
use crate::model::column_list::parse_type;
use crate::model::is_among;
use crate::model::sequence::{self, Origin};
use crate::model::types::{Subtype, Type};

/// The columns of `mysqlType`. Every message repeats it, so it is parsed only when its text changes.
#[derive(Default)]
pub(super) struct Types {
    text: String,
    columns: Vec<(String, Decoding)>,
}

enum Decoding {
    Typed(Type),
    Json,
    /// A number with zeros in front.
    Zerofill(Type),

    /// A number from 1 among these names; 0 is the empty value.
    Enum(Vec<String>),
    /// A bit for each of these names.
    Set(Vec<String>),
}

pub(super) fn message<'a>(
    message: &Object<'a>,
    types: &mut Types,
    texts: &[String],
) -> Result<Message<'a>> {
    let table = table_path(message, &["database", "table"]);
    let kind = message.text("type").map(|kind| kind.to_uppercase());
    let action = match kind.as_deref() {
        Some(kind @ ("INSERT" | "UPDATE" | "DELETE" | "INIT")) => {
            types.update(message.get("mysqlType").map_or("{}", RawValue::get), texts)?;
            Action::Change(change(message, kind, types)?)
        }
        Some(kind)
            if message
                .get("data")
                .is_some_and(|rows| rows.get().contains('{')) =>
        {
            refuse!(
                "the message has rows, but its 'type' is '{kind}' and not INSERT, UPDATE or DELETE"
            )
        }
        Some(kind) if kind == "TRUNCATE" || message.get("isDdl").is_some() => {
            let sql = message.text("sql").unwrap_or_default();
            let mut removals = ddl::removals(&sql, message.text("database").as_deref());
            match kind {
                "TRUNCATE" => removals.push(Removal::of("is truncated", table.as_deref())),
                "ERASE" if sql.is_empty() => {
                    removals.push(Removal::of("is dropped", table.as_deref()))
                }
                _ => {}
            }
            Action::Remove(removals)
        }
        _ => refuse!("this is no Canal flat message: it lacks 'type' or 'isDdl'; check [`format`]"),
    };
    Ok(Message { table, action })
}

fn change<'a>(message: &Object<'a>, kind: &str, types: &Types) -> Result<Change<'a>> {
    let rows = |name| -> Result<Vec<Option<Cells<'a>>>> {
        let rows: Vec<Option<Object<'a>>> =
            json::parse(message.get(name).map_or("[]", RawValue::get))?;
        rows.into_iter()
            .map(|row| row.map(|row| types.cells(row)).transpose())
            .collect()
    };
    let mut old = rows("old")?.into_iter();
    let images = |row| match kind {
        "DELETE" => Images {
            before: row,
            after: None,
        },
        _ => Images {
            before: old.next().flatten(),
            after: row,
        },
    };
    let mut position = Vec::new();
    if let Some(sent) = message.text("ts") {
        sequence::push_text(&mut position, &sent);
        sequence::push_text(&mut position, &message.text("id").unwrap_or("0".into()));
    }
    Ok(Change {
        instant: instant(message, "es", 1000)?,
        position,
        origin: Some(if kind == "INIT" {
            Origin::SnapshotRow
        } else {
            Origin::Change
        }),
        transaction: message.text("gtid").filter(|gtid| !gtid.is_empty()),
        rows: rows("data")?.into_iter().map(images).collect(),
    })
}

impl Types {
    fn update(&mut self, text: &str, texts: &[String]) -> Result<()> {
        if self.text != text {
            let declared: Object<'_> = json::parse(text)?;
            let column = |(name, _): &(Cow<'_, str>, _)| {
                Some((
                    name.to_string(),
                    Decoding::new(&declared.text(name)?, is_among(name, texts)),
                ))
            };
            self.columns = declared.0.iter().filter_map(column).collect();
            self.text = text.into();
        }
        Ok(())
    }

    fn cells<'a>(&self, row: Object<'a>) -> Result<Cells<'a>> {
        let cell = |(name, value): (Cow<'a, str>, &'a RawValue)| {
            let Some((_, decoding)) = self.columns.iter().find(|(known, _)| *known == name) else {
                return Ok((name, Cell::Json(value)));
            };
            let unnamed = || {
                refusal!(
                    "column '{name}': 'mysqlType' has no name for {}",
                    value.get()
                )
                .in_column(&name)
            };
            let cell = decoding.cell(json::text(value)?).ok_or_else(unnamed)?;
            Ok((name, cell))
        };
        row.0.into_iter().map(cell).collect()
    }
}

impl Decoding {
    fn new(declared: &str, is_stored_as_text: bool) -> Self {
        let lower = declared.to_lowercase();
        let names = || {
            let tokens = Tokenizer::new(&MySqlDialect {}, declared)
                .tokenize()
                .unwrap_or_default();
            let name = |token| match token {
                Token::SingleQuotedString(name) | Token::DoubleQuotedString(name) => Some(name),
                _ => None,
            };
            tokens.into_iter().filter_map(name).collect()
        };
        match (
            lower.split(['(', ' ']).next(),
            lower.contains('('),
            parse_type(declared),
        ) {
            (Some("enum"), true, _) => Self::Enum(names()),
            (Some("set"), true, _) => Self::Set(names()),
            // Some producers leave out the digits.
            (Some("decimal"), false, _) => Self::Typed(Type::ANY_NUMERIC),
            (.., Ok((_, Some(Subtype::Json)))) => Self::Json,
            // Canal prints a blob's bytes as Latin-1 characters, which only text holds as they are.
            (.., Err(_) | Ok((Type::Binary, _))) => Self::Typed(Type::String),
            (.., Ok((kind, _))) if !lower.contains("zerofill") => Self::Typed(kind),
            _ if is_stored_as_text => Self::Typed(Type::String),
            (.., Ok((kind, _))) => Self::Zerofill(kind),
        }
    }

    fn cell<'a>(&self, text: Option<Cow<'a, str>>) -> Option<Cell<'a>> {
        // Some producers give the names already.
        let number = text.as_deref().and_then(|text| text.parse::<u64>().ok());
        let named = |name: String| Cell::Typed(Some(name.into()), Type::String);
        Some(match (self, number) {
            (Self::Typed(kind), _) => Cell::Typed(text, kind.clone()),
            (Self::Json, _) => Cell::Subtyped(text, Subtype::Json),
            (Self::Zerofill(kind), _) => {
                let unpadded = |text: Cow<'_, str>| {
                    let zeros = text
                        .as_bytes()
                        .windows(2)
                        .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit());
                    text[zeros.count()..].to_owned().into()
                };
                Cell::Typed(text.map(unpadded), kind.clone())
            }

            (Self::Enum(_) | Self::Set(_), None) => Cell::Typed(text, Type::String),
            (Self::Enum(_), Some(0)) => named(String::new()),
            (Self::Enum(names), Some(number)) => {
                named(names.get(usize::try_from(number - 1).ok()?)?.clone())
            }
            (Self::Set(names), Some(bits)) => {
                let chosen = (0..u64::BITS as usize).filter(|bit| bits >> bit & 1 == 1);
                let chosen: Option<Vec<_>> = chosen
                    .map(|bit| names.get(bit).map(String::as_str))
                    .collect();
                named(chosen?.join(","))
            }
        })
    }
}
