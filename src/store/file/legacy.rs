//! Parquet as Hive writes it, which is all that Hive 2.3, Impala and Spark 2.4 have in common.
//!
//! | | Ordinarily | For Hive |
//! |---|---|---|
//! | Compression | zstd | Snappy |
//! | Values | delta encodings | `PLAIN` |
//! | Dictionary pages | `RLE_DICTIONARY` | `PLAIN_DICTIONARY` |
//! | Decimals of up to 18 digits | integers | fixed-length bytes |
//! | Timestamps | microseconds | INT96 |
//!
//! Parquet's Arrow writer knows neither INT96 nor `PLAIN_DICTIONARY`. But an INT96 is stored as any
//! twelve bytes are, and the two dictionary encodings differ only in name. So it writes what it knows,
//! and the chunk is then labelled anew.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, StructArray,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit, TimestampMicrosecondType};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Encoding, LogicalType, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use crate::error::{Error, Result};
use crate::model::compat::Compat;

/// The note in a footer which says that its Arrow schema tells wall clocks from instants, as INT96 cannot.
pub(crate) const COMPAT_KEY: &str = "zipper.compat";
const INT96_BYTES: i32 = 12;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const MICROS_A_DAY: i64 = 86_400_000_000;

pub(crate) fn note() -> KeyValue {
    KeyValue::new(COMPAT_KEY.into(), Compat::Hive.to_string())
}

/// Parquet's schema for a file of these columns.
pub(crate) fn descriptor(schema: &Schema, compat: Compat) -> Result<SchemaDescriptor> {
    let ordinary = ArrowSchemaConverter::new().convert(schema)?;
    Ok(match compat {
        Compat::None => ordinary,
        Compat::Hive => SchemaDescriptor::new(old_type(ordinary.root_schema())?),
    })
}

fn old_type(node: &Type) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let leaf = |kind| Type::primitive_type_builder(node.name(), kind);
    Ok(Arc::new(match (node, info.logical_type_ref()) {
        (Type::GroupType { basic_info, fields }, _) => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|f| old_type(f)).collect::<Result<_>>()?,
        },
        (_, Some(LogicalType::Timestamp { .. })) => leaf(Physical::INT96)
            .with_repetition(info.repetition())
            .build()?,
        (_, Some(decimal @ LogicalType::Decimal { .. })) => leaf(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_repetition(info.repetition())
            .with_length(decimal_bytes(node.get_precision()))
            .with_logical_type(Some(decimal.clone()))
            .with_precision(node.get_precision())
            .with_scale(node.get_scale())
            .build()?,
        _ => node.clone(),
    }))
}

/// The fewest that hold so many digits and a sign, which is what the Arrow writer gives each value.
fn decimal_bytes(digits: i32) -> i32 {
    let holds = |bytes: &i32| 10_u128.pow(digits as u32) <= 1 << (8 * bytes - 1);
    (1..16).find(holds).unwrap_or(16)
}

/// The field as the Arrow writer is told of it, with twelve bytes for each timestamp.
pub(super) fn stand_in(field: &Field) -> Field {
    let inner = |field: &FieldRef| Arc::new(stand_in(field));
    field.clone().with_data_type(match field.data_type() {
        DataType::Timestamp(..) => DataType::FixedSizeBinary(INT96_BYTES),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(inner(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    })
}

/// The values of a field's [`stand_in`], whose type is `kind`.
pub(super) fn values(array: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), kind) {
        (same, _) if same == kind => array.clone(),
        (DataType::Timestamp(TimeUnit::Microsecond, _), _) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().values();
            let bytes: Vec<_> = micros.iter().map(|micros| int96(*micros)).collect();
            let bytes = bytes.into_flattened().into();
            Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes, nulls)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let lists = array.as_list::<i32>();
            let items = values(lists.values(), item.data_type())?;
            let offsets = lists.offsets().clone();
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let maps = array.as_map();
            let entries: ArrayRef = Arc::new(maps.entries().clone());
            let entries = values(&entries, entry.data_type())?.as_struct().clone();
            let offsets = maps.offsets().clone();
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                entries,
                nulls,
                *is_sorted,
            )?)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns = columns.map(|(column, field)| values(column, field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
        }
        _ => return Err(Error::bug("a column is not of its field's type")),
    })
}

/// The nanoseconds of the day, then the Julian day.
fn int96(micros: i64) -> [u8; 12] {
    let nanos = micros.rem_euclid(MICROS_A_DAY) * 1000;
    let day = micros.div_euclid(MICROS_A_DAY) + JULIAN_DAY_OF_1970;
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&nanos.to_le_bytes());
    bytes[8..].copy_from_slice(&(day as i32).to_le_bytes());
    bytes
}

/// Gives a freshly encoded chunk the type of `column`, and its pages the old name of their encoding.
pub(super) fn relabel(
    bytes: &mut [u8],
    chunk: &ColumnChunkMetaData,
    pages: &OffsetIndexMetaData,
    column: ColumnDescPtr,
) -> Result<ColumnChunkMetaData> {
    if let Some(start) = chunk.dictionary_page_offset() {
        *encoding_of(bytes)? = thrift(Encoding::PLAIN_DICTIONARY);
        for page in pages.page_locations() {
            let encoding = encoding_of(&mut bytes[(page.offset - start) as usize..])?;
            if *encoding == thrift(Encoding::RLE_DICTIONARY) {
                *encoding = thrift(Encoding::PLAIN_DICTIONARY);
            }
        }
    }
    // `PLAIN` stays in the list, so no reader takes the dictionary for all the values that there are.
    let encodings = chunk.encodings().map(|encoding| match encoding {
        Encoding::RLE_DICTIONARY => Encoding::PLAIN_DICTIONARY,
        other => other,
    });
    let mut labelled = ColumnChunkMetaData::builder(column)
        .set_encodings(encodings.collect())
        .set_compression(chunk.compression())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_data_page_offset(chunk.data_page_offset());
    if let Some(statistics) = chunk.statistics() {
        labelled = labelled.set_statistics(statistics.clone());
    }
    Ok(labelled.build()?)
}

/// A small number in Thrift's compact protocol.
fn thrift(encoding: Encoding) -> u8 {
    encoding as u8 * 2
}

/// The byte that names the encoding, in the header with which `page` starts. That is three numbers,
/// and then a structure whose second number it is.
fn encoding_of(page: &mut [u8]) -> Result<&mut u8> {
    const NEXT_FIELD_IS_A_NUMBER: u8 = 0x15;
    const DATA_OR_DICTIONARY_HEADER: [u8; 2] = [0x2c, 0x4c];
    let after_number = |at: usize| {
        let digits = page.get(at..)?.strip_prefix(&[NEXT_FIELD_IS_A_NUMBER])?;
        Some(at + 2 + digits.iter().position(|byte| *byte < 0x80)?)
    };
    let find = || {
        let inner = after_number(after_number(after_number(0)?)?)?;
        let is_known = DATA_OR_DICTIONARY_HEADER.contains(page.get(inner)?);
        let field = after_number(inner + 1).filter(|_| is_known)?;
        (after_number(field)? == field + 2).then_some(field + 1)
    };
    let at = find().ok_or_else(|| Error::bug("a page has a header of an unknown form"))?;
    Ok(&mut page[at])
}

/// The chunk with its bounds in the fields that old readers know too. Reading a footer drops those,
/// and Hive takes a count of NULLs without them for a column of zeros, and skips rows that match.
pub(super) fn with_old_bounds(chunk: ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    let statistics = match chunk.statistics().cloned() {
        Some(Statistics::Int32(bounds)) => {
            Statistics::Int32(bounds.with_backwards_compatible_min_max(true))
        }
        Some(Statistics::Int64(bounds)) => {
            Statistics::Int64(bounds.with_backwards_compatible_min_max(true))
        }
        _ => return Ok(chunk),
    };
    Ok(chunk.into_builder().set_statistics(statistics).build()?)
}
