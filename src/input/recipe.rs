//! `--set`, `--where`, `--deleted-when` and `--exclude`: what happens to rows on their way in.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and, cast, is_null, or};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SessionState;
use datafusion::physical_expr::PhysicalExpr;
use serde::{Deserialize, Serialize};

use super::convert::Converter;
use super::guess::Guess;
use super::raw::{Raw, definite};
use super::reader::Reader;
use crate::error::{Error, Result};
use crate::model::expression::{self, Expression};
use crate::model::settings::Settings;
use crate::model::types::Type;
use crate::model::{is_among, same_name};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub sets: Vec<(String, Expression)>,
    pub filter: Option<Expression>,
    pub deleted_when: Option<Expression>,
    pub excluded: Vec<String>,
    /// Whether a column that a row leaves out has a value that is unknown, and not NULL.
    pub is_partial: bool,
    #[serde(skip)]
    pub session: OnceLock<SessionState>,
}

/// What a pass over the input saw of one column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnProfile {
    pub guess: Guess,
    /// The types that some value did not fit.
    pub misfits: Vec<Type>,
}

/// Columns by name, in the order in which they were first seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnProfiles(pub Vec<(String, ColumnProfile)>);

impl ColumnProfiles {
    pub(crate) fn get(&self, name: &str) -> Option<&ColumnProfile> {
        self.0
            .iter()
            .find(|(known, _)| same_name(known, name))
            .map(|(_, seen)| seen)
    }

    pub(crate) fn of(&mut self, name: &str) -> &mut ColumnProfile {
        let place = self
            .0
            .iter()
            .position(|(known, _)| known == name)
            .or_else(|| self.0.iter().position(|(known, _)| same_name(known, name)));
        let place = place.unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push((name.into(), ColumnProfile::default()));
        }
        &mut self.0[place].1
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (name, theirs) in &other.0 {
            let seen = self.of(name);
            seen.guess.merge(&theirs.guess);
            theirs
                .misfits
                .iter()
                .for_each(|kind| seen.note_misfit(kind));
        }
    }

    /// The type in which expressions see a column that came as text: the table's if every value
    /// fits it, else the one that the values suggest.
    pub(crate) fn read_type(&self, name: &str, settings: &Settings) -> Type {
        let seen = self.get(name);
        let fits = |kind: &Type| seen.is_none_or(|seen| !seen.misfits.contains(kind));
        let stored = settings.column(settings.current_name(name));
        let stored = stored.map(|column| column.kind.clone());
        stored
            .into_iter()
            .chain(seen.map(|seen| seen.guess.kind()))
            .find(fits)
            .unwrap_or(Type::String)
    }
}

impl ColumnProfile {
    pub(crate) fn note_misfit(&mut self, kind: &Type) {
        if !self.misfits.contains(kind) {
            self.misfits.push(kind.clone());
        }
    }
}

impl Recipe {
    /// The columns of a reader's rows after `--set`: its own, then those that are added.
    pub(crate) fn names(&self, reader: &Reader) -> Vec<String> {
        let mut names: Vec<_> = reader
            .columns
            .iter()
            .map(|column| column.name.clone())
            .collect();
        for (name, _) in &self.sets {
            if !is_among(name, &names) {
                names.push(name.clone());
            }
        }
        names
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        is_among(name, self.sets.iter().map(|(name, _)| name))
    }

    /// The columns that its expressions read.
    pub(crate) fn columns(&self) -> Result<Vec<String>> {
        let sets = self.sets.iter().map(|(_, expression)| expression);
        let mut names = Vec::new();
        for expression in sets.chain(&self.filter).chain(&self.deleted_when) {
            names.extend(expression.columns()?);
        }
        Ok(names)
    }

    /// The input's columns from which `name` is made.
    pub(crate) fn sources_of(&self, name: &str) -> Result<Vec<String>> {
        let mut names = vec![name.to_owned()];
        for (set, expression) in self.sets.iter().rev() {
            if is_among(set, &names) {
                names.retain(|name| !same_name(name, set));
                names.extend(expression.columns()?);
            }
        }
        Ok(names)
    }

    fn session(&self, settings: &Settings) -> &SessionState {
        self.session
            .get_or_init(|| expression::session(&settings.clock.zone))
    }
}

/// Applies a recipe to the batches of one reader.
pub(crate) struct Evaluator<'a> {
    pub recipe: &'a Recipe,
    pub reader: &'a Reader,

    pub settings: &'a Settings,
    /// What earlier passes saw of the columns that expressions read.
    pub known: &'a ColumnProfiles,
    /// What this pass sees of them.
    pub seen: ColumnProfiles,
    pub names: Vec<String>,
    pub plans: HashMap<(usize, Vec<DataType>), Arc<dyn PhysicalExpr>>,
}

impl Evaluator<'_> {
    /// Sets columns and drops rows. Returns which of the rows that stay are deletes.
    pub(crate) fn apply(&mut self, raw: &mut Raw) -> Result<BooleanArray> {
        let recipe = self.recipe;
        let mut is_set = vec![false; self.names.len()];
        for (step, (name, expression)) in recipe.sets.iter().enumerate() {
            // `nullif(born, '0000-00-00')` makes sense only of the text, even when every value is a date.
            let values = self
                .evaluate(step, expression, raw, &is_set)
                .or_else(|error| {
                    self.evaluate(step, expression, raw, &vec![true; is_set.len()])
                        .map_err(|_| error)
                })?;
            let values = if matches!(values.data_type(), DataType::Utf8View | DataType::LargeUtf8) {
                cast(&values, &DataType::Utf8)?
            } else {
                values
            };
            let place = self
                .names
                .iter()
                .position(|known| same_name(known, name))
                .ok_or_else(|| Error::bug("a set column has no place"))?;
            let omitted = self.omitted_from_set(name, expression, raw)?;
            raw.omitted.resize(raw.omitted.len().max(place + 1), None);
            raw.omitted[place] = omitted;
            if place < raw.columns.len() {
                raw.columns[place] = values
            } else {
                raw.columns.push(values)
            }
            is_set[place] = true;
        }
        if let Some(filter) = &recipe.filter {
            let kept = self.test(recipe.sets.len(), filter, raw, &is_set)?;
            if let Some([any, _]) = self.omitted_sources(filter, raw)? {
                let what = "[`filter`] cannot tell whether to load it";
                self.refuse_omission(filter, raw, &(&any & is_null(&kept)?.values()), what)?;
            }
            // A log's delete may hold only the key, and must not be lost for its NULLs.
            let undecided = raw
                .events
                .as_ref()
                .map(|events| and(&events.deleted, &is_null(&kept)?))
                .transpose()?;
            raw.retain(&undecided.map_or(Ok(kept.clone()), |undecided| {
                or(&definite(&kept), &undecided)
            })?)?;
        }
        let logged = raw.events.as_ref().map_or_else(
            || vec![false; raw.rows()].into(),
            |events| events.deleted.clone(),
        );
        match &recipe.deleted_when {
            Some(deleted) => Ok(or(
                &logged,
                &definite(&self.test(recipe.sets.len() + 1, deleted, raw, &is_set)?),
            )?),
            None => Ok(logged),
        }
    }

    /// The partial rows that leave out any of the columns that an expression reads, and those that
    /// leave out all of them.
    fn omitted_sources(
        &self,
        expression: &Expression,
        raw: &Raw,
    ) -> Result<Option<[BooleanBuffer; 2]>> {
        if !self.recipe.is_partial || raw.omitted.iter().all(Option::is_none) {
            return Ok(None);
        }
        let read = expression.columns()?;
        let places = (0..raw.columns.len()).filter(|place| is_among(&self.names[*place], &read));
        let none = BooleanBuffer::new_unset(raw.rows());
        let masks = places.map(|place| raw.omitted(place).unwrap_or(&none));
        let masks = masks.map(|mask| [mask.clone(), mask.clone()]);
        Ok(masks.reduce(|[any, all], [mask, _]| [&any | &mask, &all & &mask]))
    }

    /// A partial row leaves out a column that is set from nothing but columns that it leaves out.
    fn omitted_from_set(
        &self,
        name: &str,
        expression: &Expression,
        raw: &Raw,
    ) -> Result<Option<BooleanBuffer>> {
        let Some([any, all]) = self.omitted_sources(expression, raw)? else {
            return Ok(None);
        };
        let settings = self.settings;
        let places_row = settings
            .key
            .iter()
            .chain(&settings.time)
            .chain(&settings.sequence);
        if !is_among(settings.current_name(name), places_row) {
            let what = format!("[`set`] cannot work out '{name}'");
            self.refuse_omission(expression, raw, &(&any & &!&all), &what)?;
        }
        Ok(Some(all))
    }

    /// Refuses the first of `rows` that is no delete of a log.
    fn refuse_omission(
        &self,
        expression: &Expression,
        raw: &Raw,
        rows: &BooleanBuffer,
        what: &str,
    ) -> Result<()> {
        let is_delete = |row| {
            raw.events
                .as_ref()
                .is_some_and(|events| events.deleted.value(row))
        };
        let Some(row) = rows.set_indices().find(|row| !is_delete(*row)) else {
            return Ok(());
        };
        let read = expression.columns()?;
        let is_culprit = |(place, name): &(usize, &String)| {
            is_among(name, &read) && raw.omitted(*place).is_some_and(|rows| rows.value(row))
        };
        let culprit = self.names.iter().enumerate().find(is_culprit);
        let name = culprit.map_or("", |(_, name)| name);
        let what = format!("the partial row leaves it out, so {what}");
        Err(raw.blame(&self.reader.name, row, name, what))
    }

    fn test(
        &mut self,
        step: usize,
        expression: &Expression,
        raw: &Raw,
        as_is: &[bool],
    ) -> Result<BooleanArray> {
        let values = self.evaluate(step, expression, raw, as_is)?;
        if values.logical_null_count() == values.len() {
            return Ok(BooleanArray::new_null(values.len()));
        }
        values.as_boolean_opt().cloned().ok_or_else(|| {
            expression.blame("it is not a condition; compare the column with a value")
        })
    }

    /// Watches every column, as read, that any expression reads.
    pub(crate) fn profile(&mut self, columns: &[ArrayRef]) {
        let recipe = self.recipe;
        let sets = recipe.sets.iter().map(|(_, expression)| expression);
        let all = sets.chain(&recipe.filter).chain(&recipe.deleted_when);
        let read: Vec<_> = all.flat_map(Expression::columns).flatten().collect();
        for (place, values) in columns.iter().enumerate() {
            if is_among(&self.names[place], &read) {
                self.typed(place, values);
            }
        }
    }

    /// A column in the type in which expressions read it; `None` if some value does not fit that.
    fn typed(&mut self, place: usize, values: &ArrayRef) -> Option<ArrayRef> {
        let Some(column) = self
            .reader
            .columns
            .get(place)
            .filter(|column| column.is_spelled)
        else {
            return Some(values.clone());
        };
        let name = &self.names[place];
        let options = &self.reader.options;
        let kind = self.known.read_type(name, self.settings);
        let seen = self.seen.of(name);
        match &column.guess {
            Some(guess) => seen.guess.merge(guess),
            None => seen.guess.observe_texts(values.as_string(), options),
        }
        let own = self.settings.column(self.settings.current_name(name));
        let is_declared = own.is_some_and(|own| own.declared);
        let converter = Converter {
            zone: &self.settings.clock.zone,
            options,
            declared: is_declared || kind == Type::String,
        };
        let converted = converter.convert(values, &kind);
        converted.inspect_err(|_| seen.note_misfit(&kind)).ok()
    }

    fn evaluate(
        &mut self,
        step: usize,
        expression: &Expression,
        raw: &Raw,
        as_is: &[bool],
    ) -> Result<ArrayRef> {
        let read = expression.columns()?;
        let (mut fields, mut columns, mut misfit) = (Vec::new(), Vec::new(), None);
        for (place, values) in raw.columns.iter().enumerate() {
            if !is_among(&self.names[place], &read) {
                continue;
            }
            let typed = if as_is[place] {
                Some(values.clone())
            } else {
                self.typed(place, values)
            };
            let name = &self.names[place];
            let values = typed.unwrap_or_else(|| {
                misfit = Some(name.clone());
                values.clone()
            });
            fields.push(Field::new(name, values.data_type().clone(), true));
            columns.push(values);
        }
        if let Some(name) = misfit {
            // The next pass reads the column in a type that holds it, and this error goes with this pass.
            return Err(
                expression.blame(format!("the column '{name}' has values of several types"))
            );
        }
        let batch = RecordBatch::try_new_with_options(
            Schema::new(fields).into(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(raw.rows())),
        )?;
        let key = (
            step,
            batch
                .columns()
                .iter()
                .map(|column| column.data_type().clone())
                .collect(),
        );
        if !self.plans.contains_key(&key) {
            self.plans.insert(
                key.clone(),
                expression
                    .physical(self.recipe.session(self.settings), batch.schema_ref())
                    .map_err(|error| error.within(&self.reader.name))?,
            );
        }
        let values = self.plans[&key]
            .evaluate(&batch)
            .and_then(|values| values.into_array(batch.num_rows()));
        values.map_err(|error| {
            expression
                .blame(Error::from(error))
                .within(&self.reader.name)
        })
    }
}
