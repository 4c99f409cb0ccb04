//! Puts column chunks together as a Parquet file of one row group.
//!
//! A chunk is freshly encoded, or a stretch of an older file that is copied unread. That is the
//! splice: ending a version encodes one column anew and copies the rest.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder,
    ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::writer::TrackedWrite;

use crate::error::{Error, Result};
use crate::model::keys::KeyText;
use crate::storage::Part;

pub(crate) const MAGIC: &[u8] = b"PAR1";
pub(crate) const CHECKSUMS_KEY: &str = "zipper.checksums";
pub(crate) const FENCES_KEY: &str = "zipper.fences";
/// Each chunk has a CRC-32 for every so many bytes, so that a read of a few pages can be checked.
pub(crate) const CHECKED_BYTES: u64 = 32 << 10;

pub(crate) struct ColumnChunk {
    bytes: Part,
    checksums: Vec<u32>,
    metadata: ColumnChunkMetaData,
    column_index: ColumnIndexMetaData,
    offset_index: OffsetIndexMetaData,
}

impl ColumnChunk {
    /// The chunk of one leaf column of the file that `metadata` describes.
    pub(crate) fn new(
        metadata: &ParquetMetaData,
        leaf: usize,
        checksums: Vec<u32>,
        bytes: Part,
    ) -> Result<Self> {
        Ok(Self {
            bytes,
            checksums,
            metadata: metadata.row_group(0).column(leaf).clone(),
            column_index: metadata
                .column_index()
                .map_or(ColumnIndexMetaData::NONE, |index| index[0][leaf].clone()),
            offset_index: metadata
                .offset_index()
                .ok_or_else(|| Error::bug("a file has no offset index"))?[0][leaf]
                .clone(),
        })
    }

    /// A chunk whose offsets count from the start of `bytes`.
    pub(crate) fn encoded(
        bytes: Bytes,
        metadata: ColumnChunkMetaData,
        column_index: ColumnIndexMetaData,
        offset_index: OffsetIndexMetaData,
    ) -> Self {
        Self {
            checksums: Self::checksums(&bytes),
            bytes: Part::Bytes(bytes),
            metadata,
            column_index,
            offset_index,
        }
    }

    pub(crate) fn range(metadata: &ColumnChunkMetaData) -> Range<u64> {
        let (start, length) = metadata.byte_range();
        start..start + length
    }

    pub(crate) fn checksums(bytes: &[u8]) -> Vec<u32> {
        bytes
            .chunks(CHECKED_BYTES as usize)
            .map(crc32fast::hash)
            .collect()
    }
}

pub(crate) struct Assembled {
    pub parts: Vec<Part>,
    pub bytes: u64,
    pub tail: (u64, u32),
}

pub(crate) fn file(
    schema: &Schema,
    rows: u64,
    chunks: Vec<ColumnChunk>,
    fences: &[KeyText],
) -> Result<Assembled> {
    let (mut parts, mut position) = (
        vec![Part::Bytes(Bytes::from_static(MAGIC))],
        MAGIC.len() as u64,
    );
    let (mut columns, mut column_indexes, mut offset_indexes, mut checksums) =
        (vec![], vec![], vec![], vec![]);
    for mut chunk in chunks {
        let range = ColumnChunk::range(&chunk.metadata);
        let shift = position as i64 - range.start as i64;
        position += range.end - range.start;
        chunk
            .offset_index
            .page_locations
            .iter_mut()
            .for_each(|page| page.offset += shift);
        let (data, dictionary) = (
            chunk.metadata.data_page_offset(),
            chunk.metadata.dictionary_page_offset(),
        );
        let moved = chunk
            .metadata
            .into_builder()
            .set_data_page_offset(data + shift)
            .set_dictionary_page_offset(dictionary.map(|at| at + shift));
        columns.push(
            moved
                .set_column_index_offset(None)
                .set_column_index_length(None)
                .build()?,
        );
        column_indexes.push(chunk.column_index);
        offset_indexes.push(chunk.offset_index);
        checksums.extend(
            chunk
                .checksums
                .iter()
                .flat_map(|checksum| checksum.to_le_bytes()),
        );
        match (parts.last_mut(), chunk.bytes) {
            (Some(Part::Copied(_, last)), Part::Copied(_, next)) if last.end == next.start => {
                last.end = next.end
            }
            // Blocks can be shared only if they start at the same place in both files.
            (Some(first @ Part::Bytes(_)), Part::Copied(source, next))
                if columns.len() == 1 && shift == 0 =>
            {
                *first = Part::Copied(source, 0..next.end)
            }
            (_, part) => parts.push(part),
        }
    }

    let descriptor = Arc::new(ArrowSchemaConverter::new().convert(schema)?);
    let group = RowGroupMetaData::builder(descriptor.clone())
        .set_num_rows(rows as i64)
        .set_total_byte_size(
            columns
                .iter()
                .map(ColumnChunkMetaData::uncompressed_size)
                .sum(),
        )
        .set_file_offset(MAGIC.len() as i64)
        .set_ordinal(0)
        .set_column_metadata(columns);
    let notes = vec![
        KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(schema)),
        KeyValue::new(CHECKSUMS_KEY.into(), BASE64_STANDARD.encode(checksums)),
        KeyValue::new(FENCES_KEY.into(), serde_json::to_string(fences)?),
    ];
    let writer = parquet::file::properties::DEFAULT_CREATED_BY.to_owned();
    let metadata = ParquetMetaDataBuilder::new(FileMetaData::new(
        1,
        rows as i64,
        Some(writer),
        Some(notes),
        descriptor,
        None,
    ))
    .add_row_group(group.build()?)
    .set_column_index(Some(vec![column_indexes]))
    .set_offset_index(Some(vec![offset_indexes]))
    .build();
    let tail = tail(&metadata, position)?;
    let (bytes, checksum) = (position + tail.len() as u64, crc32fast::hash(&tail));
    parts.push(Part::Bytes(tail.into()));
    Ok(Assembled {
        parts,
        bytes,
        tail: (position, checksum),
    })
}

/// The page indexes and the footer, as they are when they start at `position`.
fn tail(metadata: &ParquetMetaData, position: u64) -> Result<Vec<u8>> {
    static FILLER: [u8; 1 << 16] = [0; 1 << 16];
    // The footer writer takes offsets from a count of the bytes written, which cannot be set.
    let mut out = Skipping {
        skip: position,
        kept: Vec::new(),
    };
    let mut counted = TrackedWrite::new(&mut out);
    while let left @ 1.. = position as usize - counted.bytes_written() {
        counted
            .write_all(&FILLER[..left.min(FILLER.len())])
            .map_err(|error| Error::failed("cannot write a footer", error))?;
    }
    ParquetMetaDataWriter::new_with_tracked(counted, metadata).finish()?;
    Ok(out.kept)
}

struct Skipping {
    skip: u64,
    kept: Vec<u8>,
}

impl Write for Skipping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        self.kept.extend(&bytes[skipped as usize..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
