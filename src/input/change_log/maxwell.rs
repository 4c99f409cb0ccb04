//! Maxwell's data format: `data` is the row, `old` the columns that an update changed, `ts` seconds.

use super::message::{Action, Images, Message, binlog_position, instant, table_path};
use crate::error::{Result, refuse};
use crate::input::json_value::{self as json, Object};
use crate::model::time::SECOND;

pub(super) fn message<'a>(event: &Object<'a>) -> Result<Message<'a>> {
    let image = |name| {
        event
            .get(name)
            .map(|image| json::parse(image.get()).map(json::cells))
            .transpose()
    };
    let table = table_path(event, &["database", "table"]);
    let images = match event.text("type").as_deref() {
        Some("insert" | "update" | "bootstrap-insert") => Images {
            before: image("old")?,
            after: image("data")?,
        },
        Some("delete") => Images {
            before: image("data")?,
            after: None,
        },
        Some(kind) if kind.contains("truncate") => {
            return Ok(Message {
                table,
                action: Action::Truncate,
            });
        }
        Some(kind)
            if ["bootstrap-", "table-", "database-", "heartbeat"]
                .iter()
                .any(|prefix| kind.starts_with(prefix)) =>
        {
            return Ok(Message {
                table,
                action: Action::Nothing,
            });
        }
        _ => refuse!(
            "this is no Maxwell event: its 'type' is not insert, update or delete; check [`format`]"
        ),
    };
    let position = event.text("position").and_then(|position| {
        position
            .rsplit_once(':')
            .map(|(file, offset)| binlog_position(file, offset))
    });
    Ok(Message {
        table,
        action: Action::Change {
            instant: instant(event, "ts", SECOND)?,
            position: position.unwrap_or_default(),
            rows: vec![images],
        },
    })
}
