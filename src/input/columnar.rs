//! Parquet and ORC input.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use orc_rust::ArrowReaderBuilder;
use orc_rust::schema::TimestampPrecision;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::basic::Type as Physical;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};

use super::files::InputFile;
use super::reader::{Emit, Piece, emit_typed};
use super::text::Stretch;
use crate::error::{Error, Result, refusal};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;
use crate::storage::Source;

/// Batches of wide rows are cut to about this size.
const BATCH_BYTES: u64 = 8 << 20;

fn unsound(file: &InputFile, format: &str, cause: impl Display) -> Error {
    refusal!(
        "{} cannot be read as {format}, and may be truncated or damaged: {cause}",
        file.name
    )
}

/// Both decoders can panic on damaged bytes.
fn guarded<T, E: Display>(
    file: &InputFile,
    format: &str,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let decoded = catch_unwind(AssertUnwindSafe(decode))
        .map_err(|_| unsound(file, format, "the decoder gave up"))?;
    decoded.map_err(|error| unsound(file, format, error))
}

fn footer(context: &Context, file: &InputFile) -> Result<ArrowReaderMetadata> {
    let source = file.open()?;
    let mut decoder = guarded(file, "Parquet", || {
        ParquetMetaDataPushDecoder::try_new(file.bytes)
    })?
    .with_page_index_policy(PageIndexPolicy::Skip);
    let metadata = loop {
        match guarded(file, "Parquet", || decoder.try_decode())? {
            DecodeResult::NeedsData(ranges) => {
                decoder.push_ranges(ranges.clone(), fetch(context, file, &source, &ranges)?)?
            }
            DecodeResult::Data(metadata) => break Arc::new(metadata),
            DecodeResult::Finished => return Err(unsound(file, "Parquet", "it has no footer")),
        }
    };
    // Without the writer's Arrow hints, text is plain text and no column is a dictionary.
    let plain = guarded(file, "Parquet", || {
        ArrowReaderMetadata::try_new(
            metadata.clone(),
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        )
    })?;
    let mut is_int96 = plain
        .parquet_schema()
        .columns()
        .iter()
        .map(|leaf| leaf.physical_type() == Physical::INT96);
    if !is_int96.clone().any(|is_int96| is_int96) {
        return Ok(plain);
    }
    let fields: Vec<_> = plain
        .schema()
        .fields()
        .iter()
        .map(|field| with_instants(field, &mut is_int96))
        .collect();
    guarded(file, "Parquet", || {
        ArrowReaderMetadata::try_new(
            metadata,
            ArrowReaderOptions::new().with_schema(Schema::new(fields).into()),
        )
    })
}

/// INT96 is an instant, and would overflow nanoseconds at the 9999-12-31 that warehouses are full of.
fn with_instants(field: &FieldRef, is_int96: &mut impl Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::List(item) => DataType::List(with_instants(item, is_int96)),
        DataType::Map(entry, sorted) => DataType::Map(with_instants(entry, is_int96), *sorted),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| with_instants(field, is_int96))
                .collect(),
        ),
        _ if is_int96.next() == Some(true) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

fn fetch(
    context: &Context,
    file: &InputFile,
    source: &Source,
    ranges: &[std::ops::Range<u64>],
) -> Result<Vec<Bytes>> {
    if ranges
        .iter()
        .any(|range| range.end > file.bytes || range.start > range.end)
    {
        return Err(unsound(file, "Parquet", "its footer points outside it"));
    }
    context
        .wait(source.read(ranges))
        .map_err(|error| file.unreadable(error))
}

pub(super) fn parquet_schema(context: &Context, file: &InputFile) -> Result<SchemaRef> {
    Ok(footer(context, file)?.schema().clone())
}

/// Joins row groups or stripes, given by their place and rows, into pieces of a task's size.
fn pieces(context: &Context, units: Vec<(u64, u64)>) -> Vec<Piece> {
    let total: u64 = units.iter().map(|unit| unit.1).sum();
    let enough =
        (total / (context.tuning.threads as u64 * 4)).clamp(8 * BLOCK_ROWS as u64, 1 << 20);
    let each = context.tuning.even_share(total, enough);
    let (mut pieces, mut next_row) = (Vec::<Piece>::new(), 1);
    for (place, rows) in units {
        let due = each.saturating_mul(pieces.len() as u64);
        match pieces.last_mut() {
            Some(piece) if next_row + rows / 2 <= due => piece.span.end = place + 1,
            _ => pieces.push(Piece {
                span: place..place + 1,
                first: next_row,
            }),
        }
        next_row += rows;
    }
    if pieces.is_empty() {
        vec![Piece {
            span: 0..0,
            first: 1,
        }]
    } else {
        pieces
    }
}

pub(super) fn parquet_pieces(context: &Context, file: &InputFile) -> Result<Vec<Piece>> {
    Ok(pieces(
        context,
        (0..)
            .zip(
                footer(context, file)?
                    .metadata()
                    .row_groups()
                    .iter()
                    .map(|group| group.num_rows().max(0) as u64),
            )
            .collect(),
    ))
}

pub(super) fn read_parquet(
    context: &Context,
    file: &InputFile,
    piece: &Piece,
    emit: Emit<'_>,
) -> Result<()> {
    let (footer, source) = (footer(context, file)?, file.open()?);
    let groups: Vec<_> = piece.span.clone().map(|group| group as usize).collect();
    let row_bytes = footer
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size() / group.num_rows().max(1))
        .max();
    let batch_rows =
        (BATCH_BYTES / row_bytes.unwrap_or(1).max(1) as u64).clamp(1, BLOCK_ROWS as u64) as usize;
    // A local file is read a page at a time; in an object store that would be a request a page.
    if let (Source::Local(local), Some(_)) = (&source, &file.address) {
        let local = local.try_clone().map_err(|error| file.unreadable(error))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(local, footer)
            .with_row_groups(groups)
            .with_batch_size(batch_rows);
        let mut batches = guarded(file, "Parquet", || builder.build())?;
        return emit_typed(
            std::iter::from_fn(|| {
                guarded(file, "Parquet", || batches.next().transpose()).transpose()
            }),
            piece.first,
            emit,
        );
    }
    let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(footer)
        .with_row_groups(groups)
        .with_batch_size(batch_rows)
        .build()?;
    let mut next = || loop {
        match guarded(file, "Parquet", || decoder.try_decode())? {
            DecodeResult::NeedsData(ranges) => {
                decoder.push_ranges(ranges.clone(), fetch(context, file, &source, &ranges)?)?
            }
            DecodeResult::Data(batch) => return Ok(Some(batch)),
            DecodeResult::Finished => return Ok::<Option<RecordBatch>, Error>(None),
        }
    };
    emit_typed(std::iter::from_fn(|| next().transpose()), piece.first, emit)
}

struct OrcBytes<'a>(Stretch<'a>);

impl<'a> orc_rust::reader::ChunkReader for OrcBytes<'a> {
    type T = Stretch<'a>;

    fn len(&self) -> u64 {
        self.0.range.end
    }

    fn get_read(&self, start: u64) -> std::io::Result<Stretch<'a>> {
        Ok(Stretch {
            range: start.min(self.len())..self.len(),
            ..self.0.clone()
        })
    }

    fn get_bytes(&self, start: u64, length: u64) -> std::io::Result<Bytes> {
        let end = start
            .checked_add(length)
            .filter(|end| *end <= self.len())
            .ok_or(std::io::ErrorKind::UnexpectedEof)?;
        self.0.context.wait(self.0.source.read_one(start..end))
    }
}

fn orc<'a>(context: &'a Context, file: &InputFile) -> Result<ArrowReaderBuilder<OrcBytes<'a>>> {
    let bytes = OrcBytes(Stretch {
        context,
        source: file.open()?,
        range: 0..file.bytes,
    });
    Ok(guarded(file, "ORC", || ArrowReaderBuilder::try_new(bytes))?
        .with_timestamp_precision(TimestampPrecision::Microsecond))
}

pub(super) fn orc_schema(context: &Context, file: &InputFile) -> Result<SchemaRef> {
    let builder = orc(context, file)?;
    guarded(file, "ORC", || Ok::<_, Error>(builder.schema()))
}

pub(super) fn orc_pieces(context: &Context, file: &InputFile) -> Result<Vec<Piece>> {
    let stripes = orc(context, file)?
        .file_metadata()
        .stripe_metadatas()
        .iter()
        .map(|stripe| (stripe.offset(), stripe.number_of_rows()))
        .collect();
    Ok(pieces(context, stripes))
}

pub(super) fn read_orc(
    context: &Context,
    file: &InputFile,
    piece: &Piece,
    emit: Emit<'_>,
) -> Result<()> {
    let builder = orc(context, file)?
        .with_file_byte_range(piece.span.start as usize..piece.span.end as usize)
        .with_batch_size(BLOCK_ROWS);
    let mut batches = guarded(file, "ORC", || Ok::<_, Error>(builder.build()))?;
    emit_typed(
        std::iter::from_fn(|| guarded(file, "ORC", || batches.next().transpose()).transpose()),
        piece.first,
        emit,
    )
}
