//! Canal's flat message: several rows of one statement, every value a string, `es` milliseconds.
//! Its `id` numbers batches and starts over with the server, so it is no log position.

use super::message::{Action, Images, Message, instant, table_path};
use crate::error::{Result, refuse};
use crate::input::json_value::{self as json, Cell, Cells, Object};
use crate::model::column_list::parse_type;
use crate::model::types::Type;

pub(super) fn message<'a>(message: &Object<'a>) -> Result<Message<'a>> {
    let table = table_path(message, &["database", "table"]);
    let is_delete = match message.text("type").as_deref() {
        Some("TRUNCATE") => {
            return Ok(Message {
                table,
                action: Action::Truncate,
            });
        }
        Some("INSERT" | "UPDATE" | "INIT") => false,
        Some("DELETE") => true,
        Some(_) if message.get("isDdl").is_some() => {
            return Ok(Message {
                table,
                action: Action::Nothing,
            });
        }
        _ => refuse!("this is no Canal flat message: it lacks 'type' or 'isDdl'; check [`format`]"),
    };
    let declared: Object<'_> = message
        .get("mysqlType")
        .map(|types| json::parse(types.get()))
        .transpose()?
        .unwrap_or_default();
    // Canal prints a blob's bytes as Latin-1 characters, which only text holds as they are.
    let kind = |name: &str| {
        let declared = declared.text(name)?;
        let is_padded = declared.to_lowercase().contains("zerofill");
        Some(
            parse_type(&declared)
                .ok()
                .filter(|kind| *kind != Type::Binary && !is_padded)
                .unwrap_or(Type::String),
        )
    };
    let kinds: Vec<_> = declared
        .0
        .iter()
        .filter_map(|(name, _)| Some((name, kind(name)?)))
        .collect();
    let cells = |row: Object<'a>| -> Result<Cells<'a>> {
        let cell = |(name, value)| match kinds.iter().find(|(known, _)| **known == name) {
            Some((_, kind)) => Ok((name, Cell::Typed(json::text(value)?, kind.clone()))),
            None => Ok((name, Cell::Json(value))),
        };
        row.0.into_iter().map(cell).collect()
    };
    let list = |name| {
        Ok::<Vec<Option<Object<'a>>>, crate::Error>(
            message
                .get(name)
                .map(|rows| json::parse(rows.get()))
                .transpose()?
                .unwrap_or_default(),
        )
    };
    let mut old = list("old")?.into_iter();
    let images = |row: Option<Object<'a>>| {
        let (row, old) = (
            row.map(cells).transpose()?,
            old.next().flatten().map(cells).transpose()?,
        );
        Ok(if is_delete {
            Images {
                before: row,
                after: None,
            }
        } else {
            Images {
                before: old,
                after: row,
            }
        })
    };
    let rows = list("data")?
        .into_iter()
        .map(images)
        .collect::<Result<_>>()?;
    Ok(Message {
        table,
        action: Action::Change {
            instant: instant(message, "es", 1000)?,
            position: Vec::new(),
            rows,
        },
    })
}
