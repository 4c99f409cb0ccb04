//! SQL expressions from options such as `--where`, with column names matched without regard to case.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::clock::Zone;
use super::dialect::{self, Temporal};
use super::same_name;
use super::sql_times::SqlTimes;
use crate::error::{Error, Result, refusal, refuse};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Expression {
    option: String,
    text: String,
    /// Names in the text, and what each stands for.
    names: Vec<(String, String)>,
}

/// Where expressions over a table's rows are planned.
pub(crate) fn session(zone: &Zone) -> SessionState {
    let mut config = SessionConfig::new();
    config.options_mut().execution.time_zone = Some(zone.name().into());
    // So that `price * 1.1` stays exact.
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_type_planner(Arc::new(SqlTimes))
        .build()
}

impl Expression {
    pub(crate) fn new(option: &str, text: &str) -> Result<Self> {
        let expression = Self {
            option: option.into(),
            text: text.into(),
            names: Vec::new(),
        };
        expression.parse()?;
        Ok(expression)
    }

    pub(super) fn with_names(self, names: Vec<(String, String)>) -> Self {
        Self { names, ..self }
    }

    /// For comparing only: it is never parsed again.
    pub(super) fn canonical(&self) -> Result<String> {
        Ok(self.parse()?.to_string())
    }

    pub(crate) fn blame(&self, error: impl std::fmt::Display) -> Error {
        // DataFusion's message may hold a dump of the whole expression.
        refusal!(
            "{} \"{}\": {:.300}",
            self.option,
            self.text,
            error.to_string()
        )
    }

    fn parse(&self) -> Result<ast::Expr> {
        let parsed = Parser::new(&Temporal)
            .try_with_sql(&self.text)
            .and_then(|mut parser| {
                let expression = parser.parse_expr()?;
                parser.expect_token(&Token::EOF).map(|_| expression)
            });
        let mut parsed = parsed.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => dialect::too_deep().within(&self.option),
            other => self.blame(other),
        })?;
        each_column(&mut parsed, |name| {
            let mut names = self.names.iter();
            if let Some((_, meant)) = names.find(|(typed, _)| *typed == name.value) {
                *name = Ident::with_quote('"', meant);
            }
        });
        Ok(parsed)
    }

    /// Its text with other names for some columns.
    pub(super) fn respelled<'a>(&self, rename: impl Fn(&str) -> Option<&'a str>) -> Result<String> {
        let mut names = BTreeMap::new();
        each_column(&mut self.parse()?, |name| {
            names.extend(rename(&name.value).map(|new| (name.span, new)));
        });
        let offset = |Location { line, column }| {
            let earlier = self.text.split_inclusive('\n').take(line as usize - 1);
            let start: usize = earlier.map(str::len).sum();
            let earlier = self.text[start..].chars().take(column as usize - 1);
            start + earlier.map(char::len_utf8).sum::<usize>()
        };
        let mut text = self.text.clone();
        for (span, new) in names.into_iter().rev() {
            text.replace_range(offset(span.start)..offset(span.end), &spelled(new));
        }
        Ok(text)
    }

    /// The columns that it reads.
    pub(crate) fn columns(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        each_column(&mut self.parse()?, |name| names.push(name.value.clone()));
        Ok(names)
    }

    pub(crate) fn plan(&self, session: &SessionState, schema: &DFSchema) -> Result<Expr> {
        let (mut expr, mut unknown) = (self.parse()?, None);
        each_column(&mut expr, |name| {
            match schema
                .fields()
                .iter()
                .find(|field| same_name(field.name(), &name.value))
            {
                Some(field) => *name = Ident::with_quote('"', field.name()),
                None => unknown = Some(name.value.clone()),
            }
        });
        if let Some(name) = unknown {
            refuse!(
                "{}",
                self.blame(format!(
                    "there is no column '{name}' (text goes in single quotes)"
                ))
            );
        }
        let planned =
            session.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, schema);
        planned
            .and_then(|expr| SqlTimes::apply(expr, schema, session.config_options()))
            .map_err(|error| self.blame(Error::from(error)))
    }

    pub(crate) fn physical(
        &self,
        session: &SessionState,
        schema: &SchemaRef,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let schema = Arc::new(DFSchema::try_from(schema.clone())?);
        let logical = self.plan(session, &schema)?;
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(session.config_options().clone())
            .with_current_time();
        // Some functions, `coalesce` and `now` among them, exist only to be simplified away.
        let simplifier = ExprSimplifier::new(context.build());
        let simple = simplifier
            .coerce(logical, &schema)
            .and_then(|coerced| simplifier.simplify(coerced));
        simple
            .and_then(|simple| session.create_physical_expr(simple, &schema))
            .map_err(|error| self.blame(Error::from(error)))
    }

    /// Whether the same row always gives the same answer.
    pub(crate) fn is_immutable(&self, session: &SessionState, schema: &SchemaRef) -> Result<bool> {
        let logical = self.plan(session, &DFSchema::try_from(schema.clone())?)?;
        let varies = |part: &Expr| match part {
            Expr::ScalarFunction(call) => {
                Ok(call.func.signature().volatility != Volatility::Immutable)
            }
            _ => Ok(false),
        };
        Ok(!logical.exists(varies)?)
    }
}

/// A column's name as an expression, in quotes if it needs them.
pub(crate) fn spelled(name: &str) -> String {
    match Expression::new("", name).and_then(|bare| bare.parse()) {
        Ok(ast::Expr::Identifier(bare)) if bare.value == name => bare.value,
        _ => Ident::with_quote('"', name).to_string(),
    }
}

fn each_column(expression: &mut ast::Expr, mut visit: impl FnMut(&mut Ident)) {
    let _ = ast::visit_expressions_mut(expression, |part| {
        match part {
            ast::Expr::Identifier(name) => visit(name),
            ast::Expr::CompoundIdentifier(path) => path.iter_mut().take(1).for_each(&mut visit),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}
