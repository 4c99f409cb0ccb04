//! `pg_catalog` and `information_schema`, from which tools learn what tables there are.
//!
//! Their queries must be rewritten before DataFusion can plan them, and some of the rewrites put NULL in
//! the place of a subquery. So such a query runs in a session of its own, where no table has rows.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use arrow::array::Int32Array;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider, Session, TableProvider,
};
use datafusion::common::cast::as_string_array;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::create_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, TableType, Volatility,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{SelectItem, Statement};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::PG_CATALOG_TABLES;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use itertools::Itertools;
use tokio_postgres::types::Type;

use super::settings::VERSION;
use crate::error::{Result, refusal};

pub(super) const DATABASE: &str = "zipper";
pub(super) const SCHEMA: &str = "public";

/// PostgreSQL's own types have lower numbers.
const FIRST_OWN_OID: u32 = 10_000;
/// A query that has one of these words is about the server.
const WORDS: [&str; 8] = [
    "pg_catalog",
    "information_schema",
    "current_database",
    "current_schema",
    "current_schemas",
    "current_user",
    "session_user",
    "pg_backend_pid",
];
/// Tools ask these of every table, and here they have nothing to tell.
const BLANK_FUNCTIONS: [&str; 8] = [
    "obj_description",
    "pg_size_pretty",
    "pg_table_size",
    "col_description",
    "shobj_description",
    "pg_get_viewdef",
    "pg_get_indexdef",
    "pg_tablespace_location",
];

/// JDBC's queries for indexes and foreign keys have one of these. DataFusion cannot plan them, and there are none.
const OF_KEYS: [&str; 2] = ["_pg_expandarray", "AS FKTABLE_NAME"];

/// It lasts as long as the server, since a tool finds a table's number with one query and uses it in the next.
pub(super) struct Catalog {
    context: SessionContext,
    listing: Arc<Listing>,
}

impl Catalog {
    pub(super) fn new(state: SessionState) -> Result<Self> {
        let (listing, database) = (Arc::<Listing>::default(), MemoryCatalogProvider::new());
        database.register_schema(SCHEMA, listing.clone())?;
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(DATABASE.into(), Arc::new(database));
        let config = state
            .config()
            .clone()
            .with_create_default_catalog_and_schema(false);
        let state = SessionStateBuilder::new_from_existing(state)
            .with_config(config.with_target_partitions(1));
        let context = SessionContext::from(state.with_catalog_list(Arc::new(catalogs)).build());
        setup_pg_catalog(&context, DATABASE, EmptyContextProvider).map_err(|error| *error)?;
        let version = format!(
            "PostgreSQL {VERSION} (zipper {})",
            env!("CARGO_PKG_VERSION")
        );
        let version = move |_: &[ColumnarValue]| Ok(ScalarValue::from(version.as_str()).into());
        context.register_udf(create_udf(
            "version",
            vec![],
            DataType::Utf8,
            Volatility::Stable,
            Arc::new(version),
        ));
        context.register_udf(create_udf(
            "to_regtype",
            vec![DataType::Utf8],
            DataType::Int32,
            Volatility::Stable,
            Arc::new(type_numbers),
        ));
        for name in BLANK_FUNCTIONS {
            context.register_udf(Blank(name, Signature::variadic_any(Volatility::Stable)).into());
        }
        Ok(Self { context, listing })
    }

    /// A session whose catalog lists these.
    pub(super) fn listing(&self, relations: Vec<(String, Arc<dyn TableProvider>)>) -> SessionState {
        let described = |(name, table): (_, Arc<dyn TableProvider>)| {
            (name, Described(table.schema(), table.table_type()))
        };
        *self
            .listing
            .0
            .write()
            .unwrap_or_else(PoisonError::into_inner) =
            relations.into_iter().map(described).collect();
        self.context.state()
    }
}

pub(super) fn is_asked_by(tokens: &[TokenWithSpan]) -> bool {
    let has = |text: &&str| {
        let is_it = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(text));
        tokens.iter().any(is_it)
    };
    // A table may well have a column of that name.
    let asks_version = has(&"version") && !has(&"from");
    asks_version || WORDS.iter().chain(PG_CATALOG_TABLES).any(has)
}

pub(super) fn rewritten(query: &str) -> Result<String> {
    if query.ends_with("pg_settings WHERE name='max_index_keys'") {
        return Ok("SELECT '32' AS setting".into());
    }
    let statements = PostgresCompatibilityParser::new().parse(query);
    let statements = statements.map_err(|error| refusal!("{error}"))?;
    if let [Statement::Query(parsed)] = &statements[..]
        && let Some(select) = parsed.body.as_select()
        && OF_KEYS.iter().any(|words| query.contains(words))
    {
        let name = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.to_string(),
            other => other
                .to_string()
                .rsplit('.')
                .next()
                .unwrap_or_default()
                .into(),
        };
        let columns = select
            .projection
            .iter()
            .map(|item| format!("NULL AS {}", name(item)));
        return Ok(format!("SELECT {} WHERE false", columns.format(", ")));
    }
    Ok(statements.iter().join(""))
}

/// SQLAlchemy asks for that of `hstore` as it connects.
fn type_numbers(names: &[ColumnarValue]) -> PlanResult<ColumnarValue> {
    let known = || (0..FIRST_OWN_OID).filter_map(Type::from_oid);
    let number =
        |name: Option<&str>| Some(known().find(|kind| Some(kind.name()) == name)?.oid() as i32);
    let names = ColumnarValue::values_to_arrays(names)?;
    let numbers: Int32Array = as_string_array(&names[0])?.iter().map(number).collect();
    Ok(ColumnarValue::Array(Arc::new(numbers)))
}

#[derive(Debug, Default)]
struct Listing(RwLock<HashMap<String, Described>>);

impl Listing {
    fn tables(&self) -> std::sync::RwLockReadGuard<'_, HashMap<String, Described>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl SchemaProvider for Listing {
    fn table_names(&self) -> Vec<String> {
        self.tables().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> PlanResult<Option<Arc<dyn TableProvider>>> {
        Ok(self
            .tables()
            .get(name)
            .map(|table| Arc::new(table.clone()) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables().contains_key(name)
    }
}

#[derive(Clone, Debug)]
struct Described(SchemaRef, TableType);

#[async_trait]
impl TableProvider for Described {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        self.1
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Err(refusal!("a query can read tables or the catalog, but not both").into())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Blank(&'static str, Signature);

impl ScalarUDFImpl for Blank {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::Utf8(None)))
    }
}
