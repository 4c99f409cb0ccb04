//! A live PostgreSQL, MySQL or MariaDB as an input.
//!
//! A [`DatabaseUrl`] is opened as a [`Source`], which is one read-only, consistent transaction. Each
//! selection from it is decoded on the [`session`]'s thread, and reaches a load through a [`Spool`].

mod address;
mod batcher;
pub(crate) mod dating;
mod driver;
mod mysql;
mod mysql_types;
mod postgres;
mod postgres_types;
pub(crate) mod select;
mod session;
pub(crate) mod spool;
mod tls;

use std::fmt;
use std::sync::Arc;

use self::address::{Address, Dialect};
use self::batcher::Batcher;
use self::dating::Dating;
use self::select::{Relation, SourceColumn, Statement, Wanted};
use self::session::Session;
use self::spool::{Arrived, Spool};
use super::notes::Notepad;
use super::options::ReadOptions;
use crate::error::{Error, Result, refuse};
use crate::model::settings::check_distinct;

/// A URL as it was typed, which may hold a password and so is never shown.
#[derive(Clone)]
pub(crate) struct DatabaseUrl(pub(super) String);

impl DatabaseUrl {
    pub(crate) fn is_one(text: &str) -> bool {
        Dialect::of_url(text).is_some()
    }

    pub(crate) async fn open(&self, options: &ReadOptions) -> Result<Source> {
        let address = Address::parse(&self.0)?;
        let (server, dialect) = (address.to_string(), address.dialect);
        let relation = Relation::new(dialect, options).map_err(|error| error.within(&server))?;
        let name = match &options.source_table {
            Some(table) => format!("{table} in {server}"),
            None => format!("a query of {server}"),
        };
        let blame = |error: Error| error.within(&name).in_file(&name);
        let session = Session::begin(address).await.map_err(blame)?;
        let columns = session.columns(relation.clone()).await.map_err(blame)?;
        if columns.is_empty() {
            refuse!("{name} has no columns");
        }
        check_distinct(columns.iter().map(|column| column.name.as_str())).map_err(blame)?;
        Ok(Source {
            name,
            columns,
            dialect,
            relation,
            session: session.into(),
        })
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Address::parse(&self.0) {
            Ok(address) => write!(f, "{address}"),
            Err(_) => f.write_str("a malformed URL"),
        }
    }
}

/// A table or a query, as one transaction sees it.
pub(crate) struct Source {
    /// For messages and the ledger.
    pub name: String,
    pub columns: Vec<SourceColumn>,
    dialect: Dialect,
    relation: Relation,
    session: Arc<Session>,
}

impl Source {
    /// Empty for a query, and for a table that has none.
    pub(super) async fn primary_key(&self) -> Result<Vec<String>> {
        let Relation::Table(table) = &self.relation else {
            return Ok(Vec::new());
        };
        let key = self.session.primary_key(table.clone()).await;
        key.map_err(|error| error.within(&self.name))
    }

    /// Its columns, of which those that nothing needs stay on the server.
    pub(crate) fn columns_without(&self, is_unread: impl Fn(&str) -> bool) -> Vec<SourceColumn> {
        let column = |column: &SourceColumn| match is_unread(column.name.trim()) {
            true => column.unread(),
            false => column.clone(),
        };
        self.columns.iter().map(column).collect()
    }

    /// Asks for rows. They start to come once every earlier selection has been read to its end.
    pub(crate) fn select(
        &self,
        columns: Vec<SourceColumn>,
        wanted: &Wanted,
        dating: Option<Dating>,
    ) -> Result<Arc<Spool>> {
        let statements = Statement::selecting(self.dialect, &self.relation, &columns, wanted)?;
        let notepad = Notepad::default();
        let (batcher, receiver) = Batcher::new(self.dialect, columns, notepad.clone());
        let spool = Spool {
            name: self.name.clone(),
            schema: batcher.schema.clone(),
            notepad,
            dating,
            arrived: Arrived::new(receiver)?.into(),
            _keeps_open: self.session.clone(),
        };
        self.session.read(statements, batcher);
        Ok(spool.into())
    }
}
