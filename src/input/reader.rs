//! One input, opened: its columns, the pieces in which it can be read side by side, and its rows.

use std::ops::{ControlFlow, Range};

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow::compute::{filter, prep_null_mask_filter};
use arrow::datatypes::{DataType, Schema};
use datafusion::dataframe::DataFrame;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::delimited::{self, Dialect};
use super::files::{self, InputFile};
use super::guess::Guess;
use super::text::Text;
use super::{Input, InputFormat, Origin, ReadOptions, change_log, columnar, header, json};
use crate::error::{Result, refusal, refuse};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;
use crate::model::is_among;
use crate::model::settings::check_distinct;
use crate::model::types::Type;

/// What a reader must know of the table and the load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ExpectedColumns {
    /// The input's columns that make the key.
    pub key: Vec<String>,
    /// The fields of a line without a header.
    pub fields: Vec<String>,
    /// How many of those the table had at first.
    pub least_fields: usize,
    /// Names for any fields after those.
    pub spare_fields: Vec<String>,
    pub excluded: Vec<String>,
    /// The columns that every row of a change log must have; `None` if columns may come and go.
    pub whole_row: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RawColumn {
    pub name: String,
    /// What the input itself says of the type; `None` if only the values can tell.
    pub guess: Option<Guess>,
    /// Whether its values come as text that stands for other types.
    pub is_spelled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Body {
    Parquet(InputFile),
    Orc(InputFile),
    Delimited(Text, Dialect),
    Json(Text, InputFormat),
    #[serde(skip)]
    Frame(Box<DataFrame>),
    #[serde(skip)]
    Batches(Vec<RecordBatch>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reader {
    pub name: String,
    pub columns: Vec<RawColumn>,
    pub(super) body: Body,
    /// The source table that a change log speaks of.
    pub(super) table: Option<Vec<String>>,
}

/// A stretch of an input: bytes of text or of ORC, or row groups of Parquet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(super) span: Range<u64>,
    /// The number of its first line or row, from 1.
    pub(super) first: u64,
}

/// Where each row of a batch came from.
#[derive(Clone, Debug)]
pub(crate) enum Places {
    Lines(Vec<u64>),
    Rows(Vec<u64>),
}

/// What a change log says of its rows besides their values.
#[derive(Clone, Debug)]
pub(crate) struct Events {
    pub instants: Vec<i64>,
    pub deleted: BooleanArray,
    pub positions: BinaryArray,
}

#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub columns: Vec<ArrayRef>,
    pub places: Places,
    pub events: Option<Events>,
}

pub(crate) type Emit<'a> = &'a mut dyn FnMut(Raw) -> Result<ControlFlow<()>>;

impl Raw {
    pub(super) fn typed(batch: RecordBatch, next_row: &mut u64) -> Self {
        let first = std::mem::replace(next_row, *next_row + batch.num_rows() as u64);
        Self {
            places: Places::Rows((first..*next_row).collect()),
            columns: batch.into_parts().1,
            events: None,
        }
    }

    pub(crate) fn rows(&self) -> usize {
        let (Places::Lines(numbers) | Places::Rows(numbers)) = &self.places;
        numbers.len()
    }

    /// A row's place, for a message.
    pub(crate) fn place(&self, reader: &Reader, row: usize) -> String {
        match &self.places {
            Places::Lines(lines) => format!("{} line {}", reader.name, lines[row]),
            Places::Rows(rows) => format!("{} row {}", reader.name, rows[row]),
        }
    }

    /// A refusal of one row's value.
    pub(crate) fn blame(
        &self,
        reader: &Reader,
        row: usize,
        column: &str,
        what: impl std::fmt::Display,
    ) -> crate::Error {
        let (Places::Lines(numbers) | Places::Rows(numbers)) = &self.places;
        refusal!("{}, column '{column}': {what}", self.place(reader, row))
            .in_file(&reader.name)
            .at_line(numbers[row])
            .in_column(column)
    }

    pub(crate) fn retain(&mut self, mask: &BooleanArray) -> Result<()> {
        fn retain<T>(items: &mut Vec<T>, mask: &BooleanArray) {
            let mut stays = mask.values().iter();
            items.retain(|_| stays.next() == Some(true));
        }
        let mask = &definite(mask);
        if mask.true_count() == mask.len() {
            return Ok(());
        }
        self.columns = self
            .columns
            .iter()
            .map(|column| filter(column, mask))
            .collect::<Result<_, _>>()?;
        let (Places::Lines(numbers) | Places::Rows(numbers)) = &mut self.places;
        retain(numbers, mask);
        if let Some(events) = &mut self.events {
            retain(&mut events.instants, mask);
            events.deleted = filter(&events.deleted, mask)?.to_data().into();
            events.positions = filter(&events.positions, mask)?.to_data().into();
        }
        Ok(())
    }
}

/// NULL becomes false.
pub(crate) fn definite(mask: &BooleanArray) -> BooleanArray {
    if arrow::array::Array::nulls(mask).is_some() {
        prep_null_mask_filter(mask)
    } else {
        mask.clone()
    }
}

impl Reader {
    /// Opens every part of an input, in order.
    pub(crate) fn open_all(
        context: &Context,
        input: &Input,
        expected: &ExpectedColumns,
    ) -> Result<Vec<Self>> {
        let options = &input.options;
        let files = match &input.origin {
            Origin::Frame(frame) => {
                return Ok(vec![Self::typed(
                    "the data frame",
                    frame.schema().as_arrow(),
                    Body::Frame(frame.clone()),
                    expected,
                )?]);
            }
            Origin::Batches(batches) => {
                let schema = batches
                    .first()
                    .map_or_else(|| Schema::empty().into(), RecordBatch::schema);
                if batches
                    .iter()
                    .any(|batch| batch.schema().fields() != schema.fields())
                {
                    refuse!("the record batches differ in their schemas");
                }
                return Ok(vec![Self::typed(
                    "the record batches",
                    &schema,
                    Body::Batches(batches.clone()),
                    expected,
                )?]);
            }
            Origin::Paths(paths) => files::find(paths, context.runtime())?,
            Origin::Files(files) => files.clone(),
        };
        let readers = context.each("opening", files, |file| {
            Self::open(context, file, options, expected)
        })?;
        let mut tables = readers
            .iter()
            .filter_map(|reader| Some((reader.table.as_ref()?, &reader.name)));
        if let Some((first, _)) = tables.next() {
            tables.try_for_each(|(other, name)| {
                change_log::check_one_table(first, other).map_err(|error| error.within(name))
            })?;
        }
        Ok(readers)
    }

    fn open(
        context: &Context,
        file: InputFile,
        options: &ReadOptions,
        expected: &ExpectedColumns,
    ) -> Result<Self> {
        let magic = context
            .wait(file.open()?.read_one(0..file.bytes.min(4)))
            .map_err(|error| file.unreadable(error))?;
        let lower = file.name.to_lowercase();
        let bare = [".gz", ".gzip", ".zst", ".zstd"]
            .iter()
            .find_map(|suffix| lower.strip_suffix(suffix))
            .unwrap_or(&lower);
        let format = options
            .format
            .or(match (&magic[..], bare.rsplit('.').next()) {
                (b"PAR1", _) | (_, Some("parquet")) => Some(InputFormat::Parquet),
                ([b'O', b'R', b'C', ..=0x1F], _) | (_, Some("orc")) => Some(InputFormat::Orc),
                (b"PK\x03\x04" | b"\xD0\xCF\x11\xE0", _) => {
                    refuse!(
                        "{} is a workbook or an archive; save it as CSV, or unpack it",
                        file.name
                    )
                }
                (_, Some("json" | "jsonl" | "ndjson")) => Some(InputFormat::Jsonl),
                _ => None,
            });
        let name = file.name.clone();
        let reader = match format {
            Some(InputFormat::Parquet) => Self::typed(
                &name,
                &*columnar::parquet_schema(context, &file)?,
                Body::Parquet(file),
                expected,
            )?,
            Some(InputFormat::Orc) => Self::typed(
                &name,
                &*columnar::orc_schema(context, &file)?,
                Body::Orc(file),
                expected,
            )?,
            _ => {
                let text = Text::new(context, file, options)?;
                let head = text.head(context)?;
                match format.or_else(|| {
                    head.trim_ascii_start()
                        .starts_with(b"{\"")
                        .then_some(InputFormat::Jsonl)
                }) {
                    Some(format) if format == InputFormat::Jsonl || format.is_change_log() => {
                        json::open(context, text, format, options, expected)?
                    }
                    _ => {
                        let (dialect, names) =
                            header::read(&name, &head, format, options, expected)?;
                        let columns = names
                            .into_iter()
                            .map(|name| RawColumn {
                                name,
                                guess: None,
                                is_spelled: true,
                            })
                            .collect();
                        Self {
                            name,
                            columns,
                            body: Body::Delimited(text, dialect),
                            table: None,
                        }
                    }
                }
            }
        };
        check_distinct(reader.columns.iter().map(|column| column.name.as_str()))
            .map_err(|error| error.within(&reader.name))?;
        Ok(reader)
    }

    fn typed(name: &str, schema: &Schema, body: Body, expected: &ExpectedColumns) -> Result<Self> {
        let column = |field: &arrow::datatypes::FieldRef| {
            let guess = match Type::from_arrow(field.data_type()) {
                Some(kind) if *field.data_type() != DataType::Null => Guess::typed(kind),
                None if !is_among(field.name(), &expected.excluded) => {
                    return Err(refusal!(
                        "{name}: the column '{}' is a {}, which cannot be stored; pass [`exclude`]",
                        field.name(),
                        field.data_type()
                    ));
                }
                _ => Guess::default(),
            };
            Ok(RawColumn {
                name: field.name().trim().into(),
                guess: Some(guess),
                is_spelled: false,
            })
        };
        let columns: Vec<_> = schema.fields().iter().map(column).collect::<Result<_>>()?;
        check_distinct(columns.iter().map(|column| column.name.as_str()))
            .map_err(|error| error.within(name))?;
        Ok(Self {
            name: name.into(),
            columns,
            body,
            table: None,
        })
    }

    /// Whether another process could read it.
    pub(crate) fn has_address(&self) -> bool {
        match &self.body {
            Body::Parquet(file)
            | Body::Orc(file)
            | Body::Delimited(Text { file, .. }, _)
            | Body::Json(Text { file, .. }, _) => file.address.is_some(),
            Body::Frame(_) | Body::Batches(_) => false,
        }
    }

    /// Cuts the input into pieces, in order; there is always one.
    pub(crate) fn pieces(&self, context: &Context) -> Result<Vec<Piece>> {
        match &self.body {
            Body::Parquet(file) => columnar::parquet_pieces(context, file),
            Body::Orc(file) => columnar::orc_pieces(context, file),
            Body::Delimited(text, dialect) => {
                text.pieces(context, dialect.body_starts, dialect.line_ends())
            }
            Body::Json(text, _) => text.pieces(context, (0, 1), super::text::LineEnds::Always),
            Body::Frame(_) | Body::Batches(_) => Ok(vec![Piece {
                span: 0..0,
                first: 1,
            }]),
        }
    }

    pub(crate) fn read(
        &self,
        context: &Context,
        piece: &Piece,
        options: &ReadOptions,
        expected: &ExpectedColumns,
        emit: Emit<'_>,
    ) -> Result<()> {
        match &self.body {
            Body::Parquet(file) => columnar::read_parquet(context, file, piece, emit),
            Body::Orc(file) => columnar::read_orc(context, file, piece, emit),
            Body::Delimited(text, dialect) => delimited::read(
                self,
                text.open(context, &piece.span)?,
                &text.file,
                dialect,
                piece.first,
                emit,
            ),
            Body::Json(text, format) => json::Lines {
                context,
                text,
                format: *format,
                options,
                expected,
            }
            .read(&self.columns, piece, emit),
            Body::Batches(batches) => emit_typed(batches.iter().cloned().map(Ok), 1, emit),
            Body::Frame(frame) => {
                let mut stream = context.wait(frame.clone().execute_stream())?;
                emit_typed(
                    std::iter::from_fn(|| context.wait(stream.next())).map(|batch| Ok(batch?)),
                    1,
                    emit,
                )
            }
        }
    }
}

pub(super) fn emit_typed(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut next_row: u64,
    emit: Emit<'_>,
) -> Result<()> {
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(BLOCK_ROWS) {
            if emit(Raw::typed(
                batch.slice(start, BLOCK_ROWS.min(batch.num_rows() - start)),
                &mut next_row,
            ))?
            .is_break()
            {
                return Ok(());
            }
        }
    }
    Ok(())
}
