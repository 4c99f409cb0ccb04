//! How much a load says: of which keys, and of which of their columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use serde::{Deserialize, Serialize};

use super::expression::{self, Expression};
use super::layout::Layout;
use super::settings::Settings;
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Extent {
    /// Whether its changes may leave columns as they were.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Whether it is a snapshot that says only which keys exist.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keys_only: bool,
    /// Whether its changes lie over what all other loads come to, until the end of its span.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrects: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

impl Extent {
    /// Whether what the load says stands by itself, whatever came before it.
    pub(crate) fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// Whether two loads of one kind and time speak of the same thing.
    pub(crate) fn rivals(&self, other: &Self) -> bool {
        let meaning = |extent: &Self| extent.scope.as_ref().map(Scope::meaning);
        !(self.corrects || other.corrects)
            && self.keys_only == other.keys_only
            && meaning(self) == meaning(other)
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = String> {
        let flags = [
            (self.partial && !self.corrects, "partial"),
            (self.keys_only, "keys only"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set);
        let scope = self
            .scope
            .iter()
            .map(|scope| format!("scope {}", scope.text));
        flags.map(|(_, word)| word.into()).chain(scope)
    }
}

/// A snapshot's extent as a fold needs it. The scope is a place in a list of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cover {
    pub keys_only: bool,
    pub scope: Option<usize>,
}

impl Cover {
    /// `covers` has those that are not full, by load number.
    pub(crate) fn of(covers: &[(u64, Self)], load: u64) -> Self {
        let place = covers.binary_search_by_key(&load, |(load, _)| *load);
        place.map_or(Self::default(), |place| covers[place].1)
    }

    pub(crate) fn is_full(self) -> bool {
        self == Self::default()
    }
}

/// The rows of which a snapshot speaks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scope {
    text: String,
    /// Each name in the text with its column's id, so that a rename does not matter.
    columns: Vec<(String, String)>,
}

const OPTION: &str = "[`scope`]";

impl Scope {
    pub(crate) fn new(text: &str, settings: &Settings) -> Result<Self> {
        let expression = Expression::new(OPTION, text)?;
        let mut columns = Vec::new();
        for name in expression.columns()? {
            let why = match settings.column(settings.current_name(&name)) {
                Some(own) if settings.is_key(&own.name) || settings.is_compared(&own.name) => {
                    columns.push((name, own.id()));
                    continue;
                }
                Some(_) => format!(
                    "the column '{name}' is not compared, so the history does not know it on every day"
                ),
                None => format!(
                    "the table stores no column '{name}' (text goes in single quotes); it has {}",
                    settings.column_names()
                ),
            };
            return Err(expression.blame(why).in_column(name));
        }
        let text = text.trim().into();
        Ok(Self { text, columns })
    }

    /// The same for two texts that differ only in spacing, case and former names.
    fn meaning(&self) -> Option<String> {
        let expression = Expression::new(OPTION, &self.text).ok()?;
        expression.with_names(self.columns.clone()).canonical().ok()
    }

    /// The places of the columns that it reads, in order.
    pub(crate) fn columns(&self, settings: &Settings) -> Vec<usize> {
        let is_read = |place: &usize| self.reads(&settings.columns[*place].id());
        (0..settings.columns.len()).filter(is_read).collect()
    }

    pub(crate) fn reads(&self, id: &str) -> bool {
        self.columns.iter().any(|(_, own)| own == id)
    }

    /// The scope over rows of `schema`, whose columns have the table's present names.
    pub(crate) fn predicate(
        &self,
        session: &SessionState,
        settings: &Settings,
        schema: &SchemaRef,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let present = |(name, id): &(String, String)| {
            let column = settings.columns.iter().find(|column| column.id() == *id)?;
            Some((name.clone(), column.name.clone()))
        };
        let names = self.columns.iter().filter_map(present).collect();
        let expression = Expression::new(OPTION, &self.text)?.with_names(names);
        if !expression.is_immutable(session, schema)? {
            return Err(expression.blame(
                "late data asks it again on other days, so it cannot use now(), random() or the like",
            ));
        }
        let predicate = expression.physical(session, schema)?;
        if predicate.data_type(schema)? != DataType::Boolean {
            return Err(expression.blame("it is not a condition; compare the column with a value"));
        }
        // Late data asks it of rows that came later, whose text may not spell a number.
        let lenient = |part: Arc<dyn PhysicalExpr>| {
            Ok(match part.downcast_ref::<CastExpr>() {
                Some(cast) => {
                    let cast = TryCastExpr::new(cast.expr().clone(), cast.cast_type().clone());
                    Transformed::yes(Arc::new(cast) as Arc<dyn PhysicalExpr>)
                }
                None => Transformed::no(part),
            })
        };
        Ok(predicate.transform_up(lenient)?.data)
    }

    pub(crate) fn condition(&self, layout: &Layout) -> Result<Condition> {
        self.condition_in(&expression::session(&layout.clock().zone), layout)
    }

    pub(crate) fn condition_in(
        &self,
        session: &SessionState,
        layout: &Layout,
    ) -> Result<Condition> {
        let columns = self.columns(&layout.settings);
        let schema = Arc::new(layout.source.project(&columns)?);
        Ok(Condition {
            predicate: self.predicate(session, &layout.settings, &schema)?,
            expression: Expression::new(OPTION, &self.text)?,
            columns,
            schema,
        })
    }
}

/// A scope that is ready to be asked.
pub(crate) struct Condition {
    /// The source columns that it reads.
    pub columns: Vec<usize>,
    expression: Expression,
    schema: SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
}

impl Condition {
    /// Which of so many rows meet it, given their values in [`Self::columns`].
    pub(crate) fn test(&self, values: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), values, &options)?;
        let answers = self.predicate.evaluate(&batch);
        let answers = answers.and_then(|answers| answers.into_array(rows));
        let answers = answers.map_err(|error| self.expression.blame(Error::from(error)))?;
        let meets = answers.as_boolean().values();
        let nulls = answers.nulls();
        Ok(nulls.map_or_else(|| meets.clone(), |nulls| meets & nulls.inner()))
    }

    /// The same for a batch that starts with the source's columns.
    pub(crate) fn test_rows(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let values = self.columns.iter().map(|place| rows.column(*place).clone());
        self.test(values.collect(), rows.num_rows())
    }
}
