//! SQL expressions from options such as `--where`, with column names matched without regard to case.

use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::Temporal;
use super::same_name;
use super::sql_times::SqlTimes;
use crate::error::{Error, Result, refusal, refuse};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Expression {
    option: String,
    text: String,
}

impl Expression {
    pub(crate) fn new(option: &str, text: &str) -> Result<Self> {
        let expression = Self {
            option: option.into(),
            text: text.into(),
        };
        expression.parse()?;
        Ok(expression)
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
        parsed.map_err(|error| self.blame(error))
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
