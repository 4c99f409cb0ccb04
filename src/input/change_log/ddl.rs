//! Statements that remove rows without logging them.

use datafusion::sql::sqlparser::dialect::MySqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

#[derive(Clone, Debug)]
pub(super) struct Removal {
    /// What happened to the table, as in "is truncated".
    pub what: &'static str,
    pub database: Option<String>,
    /// `None` for every table of the database.
    pub table: Option<String>,
}

impl Removal {
    pub(super) fn of(what: &'static str, path: Option<&[String]>) -> Self {
        let mut path = path.unwrap_or_default().iter().rev().cloned();
        let table = path.next();
        Self {
            what,
            table,
            database: path.next(),
        }
    }

    /// Whether it may be the table at `path`.
    pub(super) fn hits(&self, path: &[String]) -> bool {
        let Some((table, place)) = path.split_last() else {
            return true;
        };
        self.table.as_ref().is_none_or(|own| own == table)
            && self
                .database
                .as_ref()
                .is_none_or(|own| place.is_empty() || place.contains(own))
    }
}

/// What a statement removes, if it ran in `database`.
pub(super) fn removals(sql: &str, database: Option<&str>) -> Vec<Removal> {
    let mut tokens = Tokenizer::new(&MySqlDialect {}, sql)
        .tokenize()
        .unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let keyword = |token: &Token| match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
        _ => String::new(),
    };
    let keywords: Vec<_> = tokens.iter().map(keyword).collect();
    let keywords: Vec<_> = keywords.iter().map(String::as_str).collect();
    let cuts_partition = |rest: &[&str]| {
        rest.windows(2)
            .any(|pair| matches!(pair, ["truncate" | "drop" | "exchange", "partition"]))
    };
    let (what, mut start) = match keywords[..] {
        ["truncate", "table", ..] => ("is truncated", 2),
        ["truncate", ..] => ("is truncated", 1),
        ["drop", "table" | "tables" | "database" | "schema", ..] => ("is dropped", 2),
        ["create", "or", "replace", "table", ..] => ("is dropped and made again", 4),
        ["alter", "table", ref rest @ ..] if cuts_partition(rest) => {
            ("has a partition truncated or dropped", 2)
        }
        _ => return Vec::new(),
    };
    let is_database = matches!(keywords[..], ["drop", "database" | "schema", ..]);
    if keywords[start..].starts_with(&["if", "exists"]) {
        start += 2;
    }
    let name = |token: &Token| match token {
        Token::Word(word) => Some(word.value.clone()),
        Token::DoubleQuotedString(name) => Some(name.clone()),
        _ => None,
    };
    let removal = |path: &[Token]| {
        let (database, table) = match path {
            [database, ..] if is_database => (name(database), None),
            [database, Token::Period, table, ..] => (name(database), Some(name(table)?)),
            _ => (
                database.filter(|name| !name.is_empty()).map(Into::into),
                Some(name(path.first()?)?),
            ),
        };
        Some(Removal {
            what,
            database,
            table,
        })
    };
    let most = if matches!(keywords[0], "drop" | "truncate") {
        usize::MAX
    } else {
        1
    };
    tokens[start..]
        .split(|token| *token == Token::Comma)
        .take(most)
        .filter_map(removal)
        .collect()
}
