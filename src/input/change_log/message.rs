//! What one line of a change log says, whoever wrote it.

use std::borrow::Cow;

use super::ddl::Removal;
use crate::error::{Result, refusal};
use crate::input::json_value::{Cells, Object};
use crate::model::sequence::Origin;

pub(super) struct Message<'a> {
    /// The database and the schema, as far as they are given, and then the table.
    pub table: Option<Vec<String>>,
    pub action: Action<'a>,
}

pub(super) enum Action<'a> {
    /// A heartbeat, a marker, or DDL that removes no rows.
    Nothing,
    /// Every row of these tables goes, or an unknown share of them.
    Remove(Vec<Removal>),
    Change(Change<'a>),
}

pub(super) struct Change<'a> {
    pub instant: i64,
    /// Bytes that sort; empty if the log does not give it.
    pub position: Vec<u8>,
    /// `None` for a row whose position says nothing of its place among the changes.
    pub origin: Option<Origin>,
    pub transaction: Option<Cow<'a, str>>,
    pub rows: Vec<Images<'a>>,
}

/// A row before and after. An update's `before` may hold only the columns that changed.
pub(super) struct Images<'a> {
    pub before: Option<Cells<'a>>,
    pub after: Option<Cells<'a>>,
}

/// The members that place a table, if the last of them is there.
pub(super) fn table_path(object: &Object<'_>, members: &[&str]) -> Option<Vec<String>> {
    object.get(members.last()?)?;
    Some(
        members
            .iter()
            .filter_map(|member| object.text(member))
            .map(Into::into)
            .collect(),
    )
}

/// A clock reading in units of `unit` microseconds.
pub(super) fn instant(object: &Object<'_>, name: &str, unit: i64) -> Result<i64> {
    let count = object
        .text(name)
        .and_then(|text| crate::model::number::Number::read(&text)?.at_scale(unit.ilog10()));
    count
        .and_then(|count| count.try_into().ok())
        .ok_or_else(|| refusal!("the event has no time in '{name}'"))
}

/// `mysql-bin.000012` and an offset in it, as bytes that sort.
pub(super) fn binlog_position(file: &str, offset: &str) -> Vec<u8> {
    let mut position = Vec::new();
    [file.rsplit('.').next().unwrap_or(file), offset]
        .iter()
        .for_each(|part| crate::model::sequence::push_decimal(&mut position, part));
    position
}
