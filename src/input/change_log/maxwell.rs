//! Maxwell's data format: `data` is the row, `old` the columns that an update changed, `ts` the time.

use super::ddl::{self, Removal};
use super::message::{Action, Change, Images, Message, binlog_position, instant, table_path};
use crate::error::{Result, refuse};
use crate::input::json_value::{self as json, Object};
use crate::model::sequence::Origin;
use crate::model::time::SECOND;

/// In seconds this is the year 5138, and in milliseconds 1973.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;

pub(super) fn message<'a>(event: &Object<'a>) -> Result<Message<'a>> {
    let table = table_path(event, &["database", "table"]);
    let image = |name| {
        event
            .get(name)
            .map(|image| json::parse(image.get()).map(json::cells))
            .transpose()
    };
    let written = || {
        Ok::<_, crate::Error>(Images {
            before: image("old")?,
            after: image("data")?,
        })
    };
    let database = event.text("database");
    let is_housekeeping = |kind: &str| {
        ["bootstrap-", "table-", "database-", "heartbeat"]
            .iter()
            .any(|prefix| kind.starts_with(prefix))
    };
    let action = match event.text("type").as_deref() {
        Some("insert" | "update") => change(event, Origin::Change, written()?)?,
        Some("bootstrap-insert") => change(event, Origin::SnapshotRow, written()?)?,
        Some("delete") => change(
            event,
            Origin::Change,
            Images {
                before: image("data")?,
                after: None,
            },
        )?,
        Some(kind) if kind.contains("truncate") => {
            Action::Remove(vec![Removal::of("is truncated", table.as_deref())])
        }
        Some("table-drop") => Action::Remove(vec![Removal::of("is dropped", table.as_deref())]),
        Some("database-drop") => Action::Remove(vec![Removal {
            what: "is dropped",
            database: database.map(Into::into),
            table: None,
        }]),
        Some(kind) if is_housekeeping(kind) => Action::Remove(ddl::removals(
            &event.text("sql").unwrap_or_default(),
            database.as_deref(),
        )),
        _ => refuse!(
            "this is no Maxwell event: its 'type' is not insert, update or delete; check [`format`]"
        ),
    };
    Ok(Message { table, action })
}

fn change<'a>(event: &Object<'a>, origin: Origin, images: Images<'a>) -> Result<Action<'a>> {
    let position = event.text("position").unwrap_or_default();
    let position = position
        .rsplit_once(':')
        .map(|(file, offset)| binlog_position(file, offset));
    let in_seconds = instant(event, "ts", SECOND)?;
    Ok(Action::Change(Change {
        instant: if in_seconds < LEAST_MILLISECONDS * SECOND {
            in_seconds
        } else {
            in_seconds / 1000
        },
        position: position.unwrap_or_default(),
        origin: Some(origin),
        transaction: event.text("xid"),
        rows: vec![images],
    }))
}
