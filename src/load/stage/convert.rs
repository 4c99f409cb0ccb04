//! Stages one piece of input: types it, checks it, hashes it, and puts it aside in sorted chunks.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array, new_null_array,
};
use arrow::compute::{cast, max, min, not, nullif};
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunker, SortedRun, staged_batch};
use super::opener::{Opened, Opener};
use super::sieve::Sieve;
use super::timing::{Rows, Timing};
use crate::error::{Error, ErrorKind, Result, refusal};

use crate::input::convert::{Converter, Misfit};
use crate::input::guess::Guess;
use crate::input::raw::{ExpectedColumns, Piece, Raw};
use crate::input::reader::Reader;
use crate::input::recipe::{ColumnProfiles, Evaluator, Recipe};
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::model::types::{Column, Type};
use crate::model::{is_among, same_name};
use crate::store::workspace::{Job, Workspace};

#[derive(Serialize, Deserialize)]
pub(crate) struct Stage {
    /// The table as it will be, if this pass's guesses hold.
    pub(crate) layout: Layout,

    pub(crate) expected: ExpectedColumns,
    pub(crate) recipe: Recipe,
    pub(crate) timing: Timing,
    /// What earlier passes saw of the columns that expressions read.
    pub(crate) read: ColumnProfiles,
    /// Whether the input may add columns and widen them.
    pub(crate) is_open: bool,
    /// Columns that are never stored.
    pub(crate) unstored: Vec<String>,
    /// Columns that this load turns into text.
    pub(crate) turning_to_text: Vec<String>,
    /// Whether to look at one batch only, and keep nothing.
    pub(crate) is_sample: bool,
    /// Whether to write data files at once, for as long as the rows come sorted by key.
    pub(crate) streams: bool,
    /// Whether a column that `--evolve` added may be missing, until the digest shows that this is no repeat.
    pub(crate) may_repeat: bool,
    #[serde(skip)]
    pub(crate) sieve: Option<Sieve>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) input: usize,
    pub(crate) reader: Reader,
    pub(crate) piece: Piece,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) chunks: Vec<SortedRun>,
    pub(crate) opened: Option<Opened>,
    pub(crate) read: ColumnProfiles,
    pub(crate) stored: ColumnProfiles,
    pub(crate) span: Option<(Tick, Tick)>,
    /// Stands only if the types that this pass assumed do.
    pub(crate) refusal: Option<Error>,
    pub(crate) lack: Option<Error>,
}

impl Job for Stage {
    const NAME: &'static str = "reading";
    type Task = Task;
    type Output = Staged;

    fn run(
        &self,
        workspace: &Workspace,
        Task {
            input,
            reader,
            piece,
        }: Task,
    ) -> Result<Staged> {
        let (recipe, settings) = (&self.recipe, &self.layout.settings);
        let names = recipe.names(&reader);
        let (seen, plans) = Default::default();
        let mut evaluator = Evaluator {
            recipe,
            reader: &reader,
            settings,
            known: &self.read,
            seen,
            names,
            plans,
        };
        let (mut staged, mut chunker) = (
            Staged::default(),
            Chunker::new(workspace, &self.layout, self.sieve.as_ref(), input),
        );
        if self.is_open && reader.columns.iter().any(|column| column.guess.is_some()) {
            self.observe(&reader, &evaluator.names, None, &mut staged.stored);
        }
        let mut opener = self
            .streams
            .then(|| Opener::new(workspace, &self.layout, self.timing.at, !self.is_sample));
        reader.read(&workspace.context, &piece, &mut |raw| {
            match (self.prepare(raw, &mut evaluator, &mut staged), &mut opener) {
                (Ok(Some(batch)), Some(opener)) if staged.refusal.is_none() => {
                    opener.push(&batch)?
                }
                (Ok(Some(batch)), None) if staged.refusal.is_none() && !self.is_sample => {
                    chunker.push(batch)?
                }
                (Ok(_), _) => {}
                // Later rows may call for other types, under which this is no fault.
                (Err(error), _) if error.kind() == ErrorKind::Refused && self.is_guessing() => {
                    staged.refusal.get_or_insert(error);
                }
                (Err(error), _) => return Err(error),
            }
            let is_in_vain = opener.as_ref().is_some_and(Opener::is_unsorted);
            Ok(if self.is_sample || is_in_vain {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(Staged {
            chunks: chunker.finish()?,
            opened: opener.map(Opener::finish).transpose()?,
            read: evaluator.seen,
            ..staged
        })
    }
}

impl Stage {
    pub(crate) fn is_guessing(&self) -> bool {
        self.is_open
            || !self.recipe.sets.is_empty()
            || self.recipe.filter.is_some()
            || self.recipe.deleted_when.is_some()
    }

    fn prepare(
        &self,
        mut raw: Raw,
        evaluator: &mut Evaluator<'_>,
        staged: &mut Staged,
    ) -> Result<Option<RecordBatch>> {
        let (settings, kind) = (&self.layout.settings, self.timing.kind);
        let mut deleted = evaluator.apply(&mut raw)?;
        if kind != Kind::Apply {
            raw.retain(&not(&deleted)?)?;
            deleted = vec![false; raw.rows()].into();
        }
        let converter = Converter {
            zone: &settings.clock.zone,
            options: &evaluator.reader.options,
            declared: true,
        };
        let rows = Rows {
            raw: &raw,
            reader: evaluator.reader,
            names: &evaluator.names,
            converter,
        };
        // Of a delete only the key counts.
        let blank = |(name, values): (&String, &ArrayRef)| {
            if deleted.true_count() == 0 || settings.is_key(name) {
                Ok(values.clone())
            } else {
                nullif(values, &deleted)
            }
        };
        let values: Vec<_> = evaluator
            .names
            .iter()
            .zip(&raw.columns)
            .map(blank)
            .collect::<Result<_, _>>()?;
        if self.is_open {
            self.observe(
                evaluator.reader,
                &evaluator.names,
                Some(&values),
                &mut staged.stored,
            );
        }
        if raw.rows() == 0 || settings.columns.is_empty() {
            return Ok(None);
        }

        let given = |name: &str| {
            evaluator
                .names
                .iter()
                .position(|other| same_name(other, name))
                .filter(|_| !is_among(name, &self.unstored))
        };
        let convert =
            |(column, field): (&Column, &arrow::datatypes::FieldRef)| match given(&column.name) {
                Some(place) => {
                    self.convert(&rows, column, &values[place], place, &mut staged.stored)
                }
                None => Ok(new_null_array(field.data_type(), raw.rows())),
            };
        // Every column is tried before any error is raised, so that one pass finds all the misfits.
        let converted: Vec<_> = settings
            .columns
            .iter()
            .zip(self.layout.source.fields())
            .map(convert)
            .collect();
        let mut columns = converted.into_iter().collect::<Result<Vec<_>>>()?;
        for &key in &self.layout.key_columns {
            if let Some(row) = columns[key]
                .nulls()
                .and_then(|nulls| nulls.iter().position(|is_valid| !is_valid))
            {
                return Err(rows.blame(
                    row,
                    &settings.columns[key].name,
                    "the key is NULL; fill it in with [`set`], or drop such rows with [`filter`]",
                ));
            }
            columns[key] = crate::model::keys::canonical(&columns[key]);
        }
        let source = RecordBatch::try_new(self.layout.source.clone(), columns)?;
        let mut extras: Vec<ArrayRef> = vec![Arc::new(UInt64Array::from(
            self.layout.row_hashes(&source)?,
        ))];
        match kind {
            Kind::Apply => extras.extend(
                self.timing
                    .changes(settings, &rows)?
                    .into_iter()
                    .chain([Arc::new(deleted.clone()) as ArrayRef]),
            ),
            Kind::Import => extras.extend(self.timing.spans(&settings.clock, &rows)?),
            _ => {}
        }
        let ticks = extras.get(1).map(|ticks| ticks.as_primitive::<Int64Type>());
        let (first, mut last) = ticks
            .and_then(|ticks| min(ticks).zip(max(ticks)))
            .unwrap_or((self.timing.at, self.timing.at));
        if let Some(column) = self.missing(&deleted, last, |name| given(name).is_none()) {
            let lack = refusal!(
                "{} lacks the column '{}'; pass [`evolve`] to read it as NULL, or supply it with [`set`]",
                rows.reader.name,
                column.name
            );
            if !self.may_repeat || column.added_by.is_none() {
                return Err(lack);
            }
            staged.lack.get_or_insert(lack);
        }
        if kind == Kind::Import {
            last = extras[3]
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .filter(|end| **end != crate::model::clock::OPEN)
                .fold(last, |last, end| last.max(*end));
        }
        staged.span = Some(
            staged
                .span
                .map_or((first, last), |span| (span.0.min(first), span.1.max(last))),
        );
        Ok(Some(staged_batch(source, extras)?))
    }

    fn observe(
        &self,
        reader: &Reader,
        names: &[String],
        values: Option<&[ArrayRef]>,
        stored: &mut ColumnProfiles,
    ) {
        for (place, name) in names
            .iter()
            .enumerate()
            .filter(|(_, name)| !is_among(name, &self.unstored))
        {
            let guess = &mut stored.of(name).guess;
            let own = reader
                .columns
                .get(place)
                .filter(|_| !self.recipe.is_set(name))
                .and_then(|column| column.guess.as_ref());
            match (own, values.map(|values| &values[place])) {
                (Some(own), _) => guess.merge(own),
                (None, None) => {}
                (None, Some(values)) => match values
                    .as_string_opt()
                    .filter(|_| self.is_spelled(reader, name))
                {
                    Some(texts) => guess.observe_texts(texts, &reader.options),
                    None if *values.data_type() == DataType::Null => {}
                    None => guess.merge(
                        &Type::from_arrow(values.data_type())
                            .map(Guess::typed)
                            .unwrap_or_default(),
                    ),
                },
            }
        }
    }

    /// Text that `--set` made of a text file's columns may spell a number or a date, as any other may.
    fn is_spelled(&self, reader: &Reader, name: &str) -> bool {
        !self.recipe.is_set(name)
            || reader
                .columns
                .iter()
                .any(|column| column.is_spelled && same_name(&column.name, name))
    }

    fn convert(
        &self,
        rows: &Rows<'_>,
        column: &Column,
        values: &ArrayRef,
        place: usize,
        stored: &mut ColumnProfiles,
    ) -> Result<ArrayRef> {
        let is_from_text = rows.reader.columns.get(place).is_some_and(|raw| {
            raw.is_spelled && (raw.guess.is_none() || column.kind != Type::String)
        });
        let converter = Converter {
            declared: column.declared || !is_from_text || self.recipe.is_set(&column.name),
            ..rows.converter
        };
        let converted = converter.convert(values, &column.kind).map_err(|misfit| {
            stored.of(&column.name).note_misfit(&column.kind);
            let wider = if self.is_open {
                "mend it with [`set`], or drop the row with [`filter`]"
            } else {
                "mend the value with [`set`] or [`null`], or pass [`evolve`] to widen the column for good"
            };
            let advice = misfit.ambiguity().unwrap_or(wider);
            rows.blame(
                misfit.row,
                &column.name,
                format!("'{}' does not fit the type {}; {advice}", misfit.value, column.kind),
            )
        })?;
        if let Some(former) = column
            .former
            .as_ref()
            .filter(|_| is_among(&column.name, &self.turning_to_text))
        {
            let texts = converted.as_string::<i32>();
            let printed = cast(&converter.parse_leniently(texts, former), &DataType::Utf8)?;
            let respelled = printed
                .as_string::<i32>()
                .iter()
                .zip(texts)
                .position(|(printed, text)| printed.is_some() && printed != text);
            if let Some(Misfit { row, value }) = respelled.map(|row| Misfit {
                row,
                value: texts.value(row).into(),
            }) {
                let stored = printed.as_string::<i32>().value(row);
                let what = format!(
                    "other values do not fit the type {former}, and as text '{value}' would no longer equal the stored '{stored}'; mend them with [`set`]"
                );
                return Err(rows.blame(row, &column.name, what));
            }
        }
        Ok(converted)
    }

    /// The first column that rows up to `last` must have, and lack.
    fn missing(
        &self,
        deleted: &BooleanArray,
        last: Tick,
        is_missing: impl Fn(&str) -> bool,
    ) -> Option<&Column> {
        if self.expected.whole_row.is_none() || deleted.true_count() == deleted.len() {
            return None;
        }
        let is_due = |column: &&Column| {
            column
                .since
                .is_none_or(|since| since <= last.min(self.timing.at))
        };
        self.layout
            .settings
            .columns
            .iter()
            .filter(is_due)
            .find(|column| is_missing(&column.name))
    }
}
