//! Debezium's change events as Kafka Connect's JSON converter writes them, with or without schemas.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::i256;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ddl::{self, Removal};
use super::message::{Action, Change, Images, Message, binlog_position, instant, table_path};
use crate::error::{Result, refusal, refuse};
use crate::input::json_value::{self as json, Cell, Cells, Object};
use crate::model::sequence::{self, Origin};
use crate::model::time;
use crate::model::types::{MAX_PRECISION, Subtype, Type};

/// Stands in for a large value that the database did not log.
const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// How an array, a map or bytes hold it, each without spaces: as text, inside JSON that is itself text, in Base64
/// and in hexadecimal, as a UUID made from it, and as a list of its bytes.
static UNAVAILABLE_FORMS: LazyLock<[String; 6]> = LazyLock::new(|| {
    [
        format!("\"{UNAVAILABLE}\""),
        format!("\"{UNAVAILABLE}\\\""),
        format!("\"{}\"", BASE64_STANDARD.encode(UNAVAILABLE)),
        format!("\"{}\"", hex::encode(UNAVAILABLE)),
        "[\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"]".into(),
        format!("{:?}", UNAVAILABLE.as_bytes()).replace(' ', ""),
    ]
});

/// The members of `source` that order events: PostgreSQL's, SQL Server's and Oracle's, and MySQL's row in its event.
const POSITIONS: [&str; 7] = [
    "lsn",
    "commit_lsn",
    "change_lsn",
    "event_serial_no",
    "commit_scn",
    "scn",
    "row",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Schema {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    field: Option<String>,
    fields: Vec<Schema>,
    parameters: HashMap<String, String>,
}

/// The schema of a row. Every event repeats it, so it is parsed only when its text changes.
#[derive(Default)]
pub(super) struct Schemas {
    text: String,
    columns: Vec<Schema>,
}

pub(super) fn message<'a>(
    mut event: Object<'a>,
    schemas: &mut Schemas,
    is_partial: bool,
) -> Result<Message<'a>> {
    let nothing = || {
        Ok(Message {
            table: None,
            action: Action::Nothing,
        })
    };
    let mut columns = &[][..];
    if event.0.iter().any(|(name, _)| name == "payload") {
        let Some(payload) = event.get("payload") else {
            return nothing();
        };
        if let Some(schema) = event.get("schema").map(RawValue::get) {
            if schemas.text != schema {
                let row = json::parse::<Schema>(schema)?
                    .fields
                    .into_iter()
                    .find(|field| matches!(field.field.as_deref(), Some("after" | "before")));
                *schemas = Schemas {
                    text: schema.into(),
                    columns: row.map(|row| row.fields).unwrap_or_default(),
                };
            }
            columns = &schemas.columns;
        }
        event = json::parse(payload.get())?;
    }
    let source: Object<'_> = event
        .get("source")
        .map(|source| json::parse(source.get()))
        .transpose()?
        .unwrap_or_default();
    let table = table_path(&source, &["db", "schema", "table"]);
    let snapshot = source.text("snapshot");
    let is_snapshot = snapshot
        .as_deref()
        .is_some_and(|snapshot| snapshot != "false");
    let remove = |removals| {
        Ok(Message {
            table: None,
            action: Action::Remove(removals),
        })
    };
    let is_housekeeping = event.get("ddl").is_some()
        || event.get("status").and(event.get("id")).is_some()
        || event.0.iter().all(|(name, _)| name == "ts_ms");
    let image = |name| {
        event
            .get(name)
            .map(|image| row(json::parse(image.get())?, columns))
            .transpose()
    };
    let mut images = match event.text("op").as_deref() {
        Some("c" | "r" | "u") => Images {
            before: image("before")?,
            after: image("after")?,
        },
        Some("d") => Images {
            before: image("before")?,
            after: None,
        },
        Some("t") => return remove(vec![Removal::of("is truncated", table.as_deref())]),
        // A snapshot announces each table by dropping and creating it.
        None if let Some(sql) = event.text("ddl").filter(|_| !is_snapshot) => {
            return remove(ddl::removals(
                &sql,
                event.text("databaseName").or(source.text("db")).as_deref(),
            ));
        }
        Some("m") => return nothing(),
        None if is_housekeeping && event.0.len() <= 10 => return nothing(),
        _ => refuse!(
            "this is no Debezium change event: its 'op' is not c, r, u or d; check [`format`]"
        ),
    };
    let after: Object<'_> = event
        .get("after")
        .map(|after| json::parse(after.get()))
        .transpose()?
        .unwrap_or_default();
    for (name, _) in after
        .0
        .iter()
        .filter(|(_, value)| is_unavailable(value.get()))
    {
        // An insert has it only where a key changed, and then the value stays with the old key.
        let is_update = event.text("op").as_deref() == Some("u");
        if let Some(row) = images.after.as_mut().filter(|_| is_partial && is_update) {
            row.retain(|(other, _)| other != name);
            continue;
        }
        let partial = if is_update {
            "pass [`partial`] to keep the stored one, or "
        } else {
            ""
        };
        let error = refusal!(
            "the column '{name}' holds Debezium's unavailable-value placeholder, not its value; \
             {partial}set REPLICA IDENTITY FULL on the source table"
        );
        return Err(error.in_column(name));
    }
    let mut position = source
        .text("file")
        .zip(source.text("pos"))
        .map(|(file, offset)| binlog_position(&file, &offset))
        .unwrap_or_default();
    POSITIONS
        .iter()
        .filter_map(|name| source.text(name))
        .for_each(|part| sequence::push_text(&mut position, &part));
    let instant = match instant(&source, "ts_ms", 1000).map_err(|error| error.within("source"))? {
        // Some connectors give the rows of their first snapshot no time of the source's.
        0 => instant(&event, "ts_ms", 1000)?,
        instant => instant,
    };
    let origin = match event.text("op").as_deref() {
        // An incremental snapshot runs beside the log, and its rows have no place in it.
        Some("r") if snapshot.as_deref() == Some("incremental") => None,
        Some("r") => Some(Origin::SnapshotRow),
        _ => Some(Origin::Change),
    };
    let transaction = ["txId", "gtid", "commit_lsn"]
        .iter()
        .find_map(|name| source.text(name));
    Ok(Message {
        table,
        action: Action::Change(Change {
            instant,
            position,
            origin,
            transaction,
            rows: vec![images],
        }),
    })
}

fn is_unavailable(json: &str) -> bool {
    let holds = |json: &str| UNAVAILABLE_FORMS.iter().any(|form| json.contains(form));
    json.len() > UNAVAILABLE.len()
        && (holds(json) || (json.starts_with('[') && holds(&json.replace(' ', ""))))
}

/// How the connector spells PostgreSQL's `infinity` and `-infinity`.
const INFINITE_TIMESTAMPS: [&str; 2] = ["9223372036825200000", "-9223372036832400000"];
const INFINITE_DATES: [&str; 2] = ["-2147472692", "-2147472691"];

fn infinity(text: &str, spellings: [&str; 2]) -> Option<String> {
    let (_, word) = spellings
        .into_iter()
        .zip(["infinity", "-infinity"])
        .find(|(spelling, _)| *spelling == text)?;
    time::infinity(word).map(Into::into)
}

fn row<'a>(image: Object<'a>, columns: &[Schema]) -> Result<Cells<'a>> {
    let cell = |(name, value): (Cow<'a, str>, &'a RawValue)| {
        let Some(schema) = columns
            .iter()
            .find(|column| column.field.as_deref() == Some(&name))
        else {
            return Ok((name, Cell::Json(value)));
        };
        let what = schema.name.as_ref().unwrap_or(&schema.kind);
        let cell = decode(value, schema).ok_or_else(|| {
            refusal!("column '{name}': {} is no {what}", value.get()).in_column(&name)
        })?;
        Ok((name, cell))
    };
    image.0.into_iter().map(cell).collect()
}

/// A value by its logical type, or else its plain one.
fn decode<'a>(value: &'a RawValue, schema: &Schema) -> Option<Cell<'a>> {
    let text = json::text(value).ok()?;
    let spelled = |kind, spell: &dyn Fn(&str) -> Option<String>| match &text {
        Some(text) => Some(Cell::Typed(Some(spell(text)?.into()), kind)),
        None => Some(Cell::Typed(None, kind)),
    };
    let moment = |text: &str, per_second: i64| {
        let count: i64 = text.parse().ok()?;
        DateTime::from_timestamp(
            count.div_euclid(per_second),
            (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
        )
    };
    let timestamp = |per_second| {
        spelled(Type::Timestamp, &|text| {
            infinity(text, INFINITE_TIMESTAMPS)
                .or_else(|| Some(moment(text, per_second)?.naive_utc().to_string()))
        })
    };
    // MySQL's TIME may be negative, or longer than a day.
    let time = |per_second| {
        spelled(Type::String, &|text| {
            let (sign, time) = (
                if text.starts_with('-') { "-" } else { "" },
                moment(text.trim_start_matches('-'), per_second)?,
            );
            Some(format!(
                "{sign}{:02}{}",
                time.timestamp() / 3600,
                time.format(":%M:%S%.f")
            ))
        })
    };
    let kind = match (
        schema
            .name
            .as_deref()
            .and_then(|name| name.rsplit('.').next()),
        schema.kind.as_str(),
    ) {
        (Some("Date"), "int32") => {
            return spelled(Type::Date, &|text| {
                infinity(text, INFINITE_DATES)
                    .or_else(|| Some(NaiveDate::from_epoch_days(text.parse().ok()?)?.to_string()))
            });
        }
        (Some("Timestamp"), "int64") => return timestamp(1000),
        (Some("MicroTimestamp"), "int64") => return timestamp(1_000_000),
        (Some("NanoTimestamp"), "int64") => return timestamp(1_000_000_000),
        (Some("Time"), "int32" | "int64") => return time(1000),
        (Some("MicroTime"), "int64") => return time(1_000_000),
        (Some("NanoTime"), "int64") => return time(1_000_000_000),
        (Some("Decimal"), "bytes") => {
            let parameter = |name| {
                schema
                    .parameters
                    .get(name)
                    .and_then(|text| text.parse::<i32>().ok())
            };
            let (scale, most) = (parameter("scale")?, i32::from(MAX_PRECISION));
            let precision = parameter("connect.decimal.precision").unwrap_or(most) - scale.min(0);
            let kind = Type::Decimal(
                precision.max(scale).clamp(1, most) as u8,
                scale.clamp(0, most) as u8,
            );
            // Under `decimal.format=NUMERIC` it is a plain number.
            return if value.get().starts_with('"') {
                spelled(kind, &|text| decimal(text, scale))
            } else {
                Some(Cell::Typed(text, kind))
            };
        }
        (Some("VariableScaleDecimal"), _) => {
            let spell = |text: &str| {
                let parts: Object<'_> = json::parse(text).ok()?;
                decimal(&parts.text("value")?, parts.text("scale")?.parse().ok()?)
            };
            return spelled(Type::ANY_NUMERIC, &spell);
        }
        (_, "bytes") => {
            return spelled(Type::Binary, &|text| {
                BASE64_STANDARD.decode(text).ok().map(hex::encode)
            });
        }
        (Some("ZonedTimestamp"), _) => {
            return spelled(Type::TimestampTz, &|text| {
                Some(time::infinity(text).unwrap_or(text).into())
            });
        }
        (Some("Json"), _) => return Some(Cell::Subtyped(text, Subtype::Json)),
        (Some("Uuid"), _) => return Some(Cell::Subtyped(text, Subtype::Uuid)),
        (Some("IsoDate" | "IsoTimestamp"), _) | (_, "struct" | "array" | "map") => {
            return Some(Cell::Json(value));
        }
        (_, "boolean") => Type::Boolean,
        (_, "int8") => Type::TinyInt,
        (_, "int16") => Type::SmallInt,
        (_, "int32") => Type::Int,
        (_, "int64") => Type::BigInt,
        (_, "float" | "float32") => Type::Float,
        (_, "double" | "float64") => Type::Double,
        _ => Type::String,
    };
    Some(Cell::Typed(text, kind))
}

/// A big-endian two's complement integer in Base64, scaled.
fn decimal(base64: &str, scale: i32) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64).ok()?;
    let mut padded = [if *bytes.first()? >= 0x80 { 0xFF } else { 0 }; 32];
    padded[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    let scale = i8::try_from(scale).ok()?;
    Some(
        <arrow::datatypes::Decimal256Type as arrow::datatypes::DecimalType>::format_decimal(
            i256::from_be_bytes(padded),
            76,
            scale,
        ),
    )
}
