//! Streams rows out as Parquet, JSON, CSV or Hive text.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::error::{Error, Result, refuse};

pub(crate) const CANNOT_WRITE: &str = "cannot write the result";
const HIVE_NULL: &str = "\\N";
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OutputFormat {
    Parquet,
    Json,
    JsonLines,
    Csv { null: String, for_spreadsheet: bool },
    Hive,
}

pub(crate) struct RowWriter<W> {
    layout: OutputFormat,
    out: W,
    /// Buffers a row group, which is then passed on to `out`.
    parquet: Option<ArrowWriter<Vec<u8>>>,
    pub rows: u64,
    /// Whether CSV has held empty text, which reads back as NULL.
    pub has_blurred_null: bool,
}

pub(crate) fn cannot_write(error: io::Error) -> Error {
    Error::failed(CANNOT_WRITE, error)
}

impl<W: Write> RowWriter<W> {
    pub(crate) fn new(layout: OutputFormat, schema: &SchemaRef, mut out: W) -> Result<Self> {
        let mut head = Vec::new();
        if let OutputFormat::Csv {
            for_spreadsheet, ..
        } = layout
        {
            // Without the mark, Excel reads UTF-8 as the local code page.
            head.extend(if for_spreadsheet { "\u{FEFF}" } else { "" }.bytes());
            for (index, field) in schema.fields().iter().enumerate() {
                head.extend((index > 0).then_some(b','));
                push_csv(&mut head, field.name(), for_spreadsheet);
            }
            head.push(b'\n');
        }
        out.write_all(&head).map_err(cannot_write)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .build();
        let parquet = (layout == OutputFormat::Parquet)
            .then(|| ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties)))
            .transpose()?;
        Ok(Self {
            layout,
            out,
            parquet,
            rows: 0,
            has_blurred_null: false,
        })
    }

    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let bytes = match (&mut self.parquet, &self.layout) {
            (Some(parquet), _) => {
                parquet.write(batch)?;
                if parquet.in_progress_size() > ROW_GROUP_BYTES {
                    parquet.flush()?;
                }
                std::mem::take(parquet.inner_mut())
            }
            (None, OutputFormat::Json | OutputFormat::JsonLines) => self.json(batch)?,
            (None, _) => self.delimited(batch)?,
        };
        self.rows += batch.num_rows() as u64;
        self.out.write_all(&bytes).map_err(cannot_write)
    }

    pub(crate) fn finish(mut self) -> Result<W> {
        let rest = match (self.parquet, self.layout) {
            (Some(parquet), _) => parquet.into_inner()?,
            (None, OutputFormat::Json) => if self.rows == 0 { "[]\n" } else { "\n]\n" }.into(),
            _ => Vec::new(),
        };
        self.out
            .write_all(&rest)
            .and_then(|()| self.out.flush())
            .map_err(cannot_write)?;
        Ok(self.out)
    }

    fn json(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (rows, mut bytes) = (arrow::array::StructArray::from(batch.clone()), Vec::new());
        let (field, options) = (
            arrow::datatypes::Field::new("", rows.data_type().clone(), false).into(),
            json_options(),
        );
        let mut encoder = make_encoder(&field, &rows, &options)?;
        for row in 0..batch.num_rows() {
            if self.layout == OutputFormat::Json {
                bytes.extend(if self.rows + row as u64 == 0 {
                    b"[\n"
                } else {
                    b",\n"
                });
            }
            encoder.encode(row, &mut bytes);
            bytes.extend((self.layout == OutputFormat::JsonLines).then_some(b'\n'));
        }
        Ok(bytes)
    }

    fn delimited(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (schema, is_hive) = (batch.schema(), self.layout == OutputFormat::Hive);
        if let Some(field) = schema.fields().iter().find(|field| {
            is_hive && (field.data_type().is_nested() || field.data_type().is_binary())
        }) {
            refuse!(
                "Hive text cannot hold the column '{}', which is {}; export Parquet instead",
                field.name(),
                field.data_type()
            );
        }
        let columns = schema
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, values)| flattened(field, values))
            .collect::<Result<Vec<_>>>()?;
        // Hive's timestamps have no offset.
        let options = if is_hive {
            text_options().with_timestamp_tz_format(Some(WALL_CLOCK))
        } else {
            text_options()
        };
        let formatters = columns
            .iter()
            .map(|values| ArrayFormatter::try_new(values, &options))
            .collect::<Result<Vec<_>, _>>()?;
        let nulls: Vec<_> = columns
            .iter()
            .map(|values| values.logical_nulls())
            .collect();
        let (null, for_spreadsheet) = if let OutputFormat::Csv {
            null,
            for_spreadsheet,
        } = &self.layout
        {
            (null.as_str(), *for_spreadsheet)
        } else {
            (HIVE_NULL, false)
        };
        let (mut bytes, mut text) = (Vec::new(), String::new());
        for row in 0..batch.num_rows() {
            let line_start = bytes.len();
            for (column, field) in schema.fields().iter().enumerate() {
                bytes.extend((column > 0).then_some(if is_hive { 1 } else { b',' }));
                if nulls[column]
                    .as_ref()
                    .is_some_and(|nulls| nulls.is_null(row))
                {
                    bytes.extend(null.bytes());
                    continue;
                }
                text.clear();
                formatters[column].value(row).write(&mut text)?;
                self.has_blurred_null |= text.is_empty() && null.is_empty();
                if (text == null && !null.is_empty())
                    || (is_hive && text.contains(['\x01', '\n', '\r']))
                {
                    let why = if text == null {
                        "it would read back as NULL"
                    } else {
                        "Hive text has no way to hold it"
                    };
                    refuse!(
                        "the column '{}' holds {text:?}, and {why}; export Parquet instead",
                        field.name()
                    );
                }
                match (is_hive, text.as_str()) {
                    (true, "inf" | "-inf") if field.data_type().is_floating() => {
                        bytes.extend(text.replace("inf", "Infinity").bytes())
                    }
                    (true, _) => bytes.extend(text.bytes()),
                    (false, _) => push_csv(
                        &mut bytes,
                        &text,
                        for_spreadsheet && !field.data_type().is_numeric(),
                    ),
                }
            }
            // An empty line would be no row at all.
            bytes.extend(
                if bytes.len() == line_start && !is_hive {
                    "\"\"\n"
                } else {
                    "\n"
                }
                .bytes(),
            );
        }
        Ok(bytes)
    }
}

fn push_csv(bytes: &mut Vec<u8>, text: &str, guards_formulas: bool) {
    let is_formula = guards_formulas && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula || text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        bytes.extend(
            format!(
                "\"{}{}\"",
                if is_formula { "'" } else { "" },
                text.replace('"', "\"\"")
            )
            .bytes(),
        );
    } else {
        bytes.extend(text.bytes());
    }
}

const WALL_CLOCK: &str = "%Y-%m-%d %H:%M:%S%.f";

pub(crate) fn text_options() -> FormatOptions<'static> {
    FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some(WALL_CLOCK))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"))
}

/// Lists, maps and structs as JSON text, which is how they are read back.
fn flattened(field: &FieldRef, values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_nested() {
        return Ok(values.clone());
    }
    let options = json_options();
    let mut encoder = make_encoder(field, values, &options)?;
    let encode = |row| {
        let mut bytes = Vec::new();
        values
            .is_valid(row)
            .then(|| encoder.encode(row, &mut bytes))
            .map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Arc::new(
        (0..values.len()).map(encode).collect::<StringArray>(),
    ))
}

fn json_options() -> EncoderOptions {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NamedFloats))
}

/// Arrow writes NaN and the infinities as null, which is another value. This writes their names.
#[derive(Debug)]
struct NamedFloats;

struct Floats(ArrayRef, ArrayRef);

impl EncoderFactory for NamedFloats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !values.data_type().is_floating() {
            return Ok(None);
        }
        let floats = Floats(
            arrow::compute::cast(values, &DataType::Float64)?,
            arrow::compute::cast(values, &DataType::Utf8)?,
        );
        Ok(Some(NullableEncoder::new(
            Box::new(floats),
            values.nulls().cloned(),
        )))
    }
}

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let (quote, text) = (
            if self.0.as_primitive::<Float64Type>().value(row).is_finite() {
                ""
            } else {
                "\""
            },
            self.1.as_string::<i32>().value(row),
        );
        out.extend([quote, text, quote].into_iter().flat_map(str::bytes));
    }
}
