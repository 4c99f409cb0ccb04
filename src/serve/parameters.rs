//! A query's parameters, as the tokens of constants. So one can be the time of a temporal function.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use datafusion_postgres::pgwire::types::FromSqlText;
use datafusion_postgres::pgwire::types::format::FormatOptions;
use fallible_iterator::FallibleIterator;
use postgres_protocol::types::array_from_sql;
use tokio_postgres::types::{FromSql, Kind, Type};

use super::numeric;
use crate::sql::planner::ANY_TIME;

type Parsed<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The N of `$N`.
pub(super) fn number(token: &TokenWithSpan) -> Option<usize> {
    let Token::Placeholder(name) = &token.token else {
        return None;
    };
    let number: std::num::NonZeroU16 = name.strip_prefix('$')?.parse().ok()?;
    Some(number.get().into())
}

/// A parameter that has a type, and no value yet.
pub(super) fn stand_in((number, kind): (usize, &Type)) -> Vec<Token> {
    let placeholder = Token::Placeholder(format!("${number}"));
    match kind.kind() {
        Kind::Array(item) => call("make_array", [typed(placeholder, item, 0)]),
        _ => typed(placeholder, kind, 0),
    }
}

pub(super) fn any_time() -> Vec<Token> {
    call(ANY_TIME, [])
}

pub(super) fn constant(kind: &Type, value: Option<&[u8]>, is_binary: bool) -> Parsed<Vec<Token>> {
    let Some(bytes) = value else {
        return Ok(typed(Token::make_keyword("NULL"), kind, 0));
    };
    if let Kind::Array(item) = kind.kind() {
        let items: Vec<Option<Vec<u8>>> = if is_binary {
            let array = array_from_sql(bytes)?;
            array
                .values()
                .map(|item| Ok(item.map(Vec::from)))
                .collect()?
        } else {
            let texts = Vec::<Option<String>>::from_sql_text(
                &Type::TEXT_ARRAY,
                bytes,
                &FormatOptions::default(),
            )?;
            texts.into_iter().map(|text| text.map(Vec::from)).collect()
        };
        let items = items
            .iter()
            .map(|value| constant(item, value.as_deref(), is_binary));
        return Ok(call("make_array", items.collect::<Parsed<Vec<_>>>()?));
    }
    let text = match is_binary {
        true => spelled(kind, bytes)?,
        false => String::from_utf8(bytes.into())?,
    };
    if *kind == Type::BYTEA {
        let digits = text
            .strip_prefix("\\x")
            .ok_or("bytes must be written in hex")?;
        return Ok(vec![Token::HexStringLiteral(digits.into())]);
    }
    let scale = text
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len());
    let text = match *kind {
        Type::UNKNOWN | Type::DATE => without_zone_of_date(&text),
        _ => &text,
    };
    Ok(typed(Token::SingleQuotedString(text.into()), kind, scale))
}

/// JDBC writes a date as `2024-04-07 +08`, and leaves its type open.
fn without_zone_of_date(text: &str) -> &str {
    match text.split_once(' ') {
        Some((date, zone))
            if NaiveDate::parse_from_str(text, "%F %#z").is_ok()
                && zone.starts_with(['+', '-']) =>
        {
            date
        }
        _ => text,
    }
}

/// A value of the binary format as text.
fn spelled(kind: &Type, bytes: &[u8]) -> Parsed<String> {
    fn read<'a, T: FromSql<'a> + ToString>(kind: &Type, bytes: &'a [u8]) -> Parsed<String> {
        Ok(T::from_sql(kind, bytes)?.to_string())
    }
    match *kind {
        Type::BOOL => read::<bool>(kind, bytes),
        Type::INT2 => read::<i16>(kind, bytes),
        Type::INT4 => read::<i32>(kind, bytes),
        Type::INT8 => read::<i64>(kind, bytes),
        Type::OID => read::<u32>(kind, bytes),
        Type::FLOAT4 => read::<f32>(kind, bytes),
        Type::FLOAT8 => read::<f64>(kind, bytes),
        Type::DATE => read::<NaiveDate>(kind, bytes),
        Type::TIMESTAMP => read::<NaiveDateTime>(kind, bytes),
        Type::TIMESTAMPTZ => Ok(DateTime::<Utc>::from_sql(kind, bytes)?.to_rfc3339()),
        Type::NUMERIC => Ok(numeric::decode(bytes).ok_or("it is no finite number")?),
        Type::UUID => Ok(uuid::Uuid::from_slice(bytes)
            .map_err(|_| "it is no UUID")?
            .to_string()),
        Type::BYTEA => Ok(format!("\\x{}", hex::encode(bytes))),
        _ if <&str>::accepts(kind) || *kind == Type::JSON => read::<&str>(kind, bytes),
        _ => Err(format!("send a value of type {kind} as text").into()),
    }
}

/// Text stays as it is, and then takes the type of whatever it is compared with.
fn typed(value: Token, kind: &Type, scale: usize) -> Vec<Token> {
    let most = DECIMAL128_MAX_PRECISION;
    let kind = match *kind {
        Type::BOOL => DataType::Boolean,
        // A driver sends the narrowest type that holds a number, and sums must not wrap round in it.
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => DataType::Decimal128(most, scale.min(most.into()) as i8),
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => return vec![value],
    };
    call(
        "arrow_cast",
        [
            vec![value],
            vec![Token::SingleQuotedString(kind.to_string())],
        ],
    )
}

fn call(function: &str, arguments: impl IntoIterator<Item = Vec<Token>>) -> Vec<Token> {
    let arguments = arguments
        .into_iter()
        .collect::<Vec<_>>()
        .join(&Token::Comma);
    [
        vec![Token::make_word(function, None), Token::LParen],
        arguments,
        vec![Token::RParen],
    ]
    .concat()
}
