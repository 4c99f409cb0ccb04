//! Encodes a column of text that does not repeat, as ordinary `DELTA_LENGTH_BYTE_ARRAY` pages.
//!
//! Such text is most of what a first load or a compaction writes. Arrow already holds it as a page
//! does, end to end, where Parquet's general writer would copy each value by itself. That writer
//! also offers no setting of zstd but its level.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::concat;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::assemble::ColumnChunk;
use super::pages::{self, Pages};
use crate::error::{Error, Result};
use crate::exec::rows::BLOCK_ROWS;

const PAGE_BYTES: usize = 1 << 20;
/// Among digits and names, shorter matches are chance: they cost time and save nothing.
const LEAST_MATCH: u32 = 7;
const DELTA_BLOCK: usize = 128;
const MINIBLOCKS: usize = 4;

pub(crate) struct Texts {
    column: ColumnDescPtr,
    pages: Pages,
    compressor: Compressor<'static>,
    /// Too little for a page.
    pending: Vec<ArrayRef>,
    pending_rows: usize,
    pending_bytes: usize,
}

fn cannot_compress(error: std::io::Error) -> Error {
    Error::failed("cannot compress a page", error)
}

impl Texts {
    pub(crate) fn new(column: ColumnDescPtr) -> Result<Self> {
        let mut compressor = Compressor::new(1).map_err(cannot_compress)?;
        compressor
            .set_parameter(CParameter::MinMatch(LEAST_MATCH))
            .map_err(cannot_compress)?;
        Ok(Self {
            column,
            pages: Pages::new(),
            compressor,
            pending: Vec::new(),
            pending_rows: 0,
            pending_bytes: 0,
        })
    }

    pub(crate) fn push(&mut self, array: &ArrayRef) -> Result<()> {
        let (texts, mut taken) = (array.as_string::<i32>(), 0);
        while taken < texts.len() {
            let offsets = &texts.value_offsets()
                [taken..texts.len().min(taken + BLOCK_ROWS - self.pending_rows)];
            let rows = offsets.partition_point(|at| {
                self.pending_bytes + ((at - offsets[0]) as usize) < PAGE_BYTES
            });
            self.pending.push(array.slice(taken, rows));
            taken += rows;
            self.pending_rows += rows;
            self.pending_bytes += (texts.value_offsets()[taken] - offsets[0]) as usize;
            if self.pending_rows == BLOCK_ROWS || self.pending_bytes >= PAGE_BYTES {
                self.write_page()?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<ColumnChunk> {
        if self.pending_rows > 0 {
            self.write_page()?;
        }
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_encodings(vec![Encoding::RLE, Encoding::DELTA_LENGTH_BYTE_ARRAY])
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?));
        self.pages.finish(metadata, ColumnIndexMetaData::NONE)
    }

    fn write_page(&mut self) -> Result<()> {
        let texts = concat(
            &self
                .pending
                .iter()
                .map(|array| array.as_ref())
                .collect::<Vec<_>>(),
        )?;
        let mut page = Vec::with_capacity(self.pending_bytes + 2 * texts.len() + 64);
        pages::levels(&texts, &mut page);
        values(texts.as_string(), &mut page);
        (self.pending, self.pending_rows, self.pending_bytes) = (Vec::new(), 0, 0);
        let compressed = self.compressor.compress(&page).map_err(cannot_compress)?;
        self.pages.data(
            texts.len(),
            Encoding::DELTA_LENGTH_BYTE_ARRAY,
            compressed,
            page.len(),
        )
    }
}

/// The lengths of the values, and then their bytes. A NULL may hide bytes, which are left out.
fn values(texts: &StringArray, out: &mut Vec<u8>) {
    let stretches = texts.nulls().map_or(vec![(0, texts.len())], |nulls| {
        nulls.valid_slices().collect()
    });
    let (offsets, mut lengths) = (texts.value_offsets(), Vec::with_capacity(texts.len()));
    for &(start, end) in &stretches {
        lengths.extend(
            offsets[start..=end]
                .windows(2)
                .map(|pair| pair[1] - pair[0]),
        );
    }
    deltas(&lengths, out);
    for (start, end) in stretches {
        out.extend_from_slice(&texts.value_data()[offsets[start] as usize..offsets[end] as usize]);
    }
}

/// Parquet's `DELTA_BINARY_PACKED`, with one width for all the miniblocks of a block.
fn deltas(numbers: &[i32], out: &mut Vec<u8>) {
    let zigzag = |number: i32| ((number << 1) ^ (number >> 31)) as u32 as usize;
    let first = numbers.first().copied().unwrap_or(0);
    [DELTA_BLOCK, MINIBLOCKS, numbers.len(), zigzag(first)]
        .into_iter()
        .for_each(|number| pages::varint(number, out));
    let steps: Vec<_> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for steps in steps.chunks(DELTA_BLOCK) {
        let (least, mut rises) = (
            steps.iter().copied().fold(i32::MAX, i32::min),
            [0; DELTA_BLOCK],
        );
        rises
            .iter_mut()
            .zip(steps)
            .for_each(|(rise, step)| *rise = step.abs_diff(least));
        let bits = u32::BITS
            - rises
                .iter()
                .fold(0, |bits, rise| bits | rise)
                .leading_zeros();
        let width = if bits > 16 { 32 } else { bits as usize };
        pages::varint(zigzag(least), out);
        let used = steps.len().div_ceil(DELTA_BLOCK / MINIBLOCKS);
        out.extend((0..MINIBLOCKS).map(|miniblock| if miniblock < used { width as u8 } else { 0 }));
        pages::pack(&rises[..used * DELTA_BLOCK / MINIBLOCKS], width, out);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::BooleanArray;
    use arrow::compute::nullif;
    use arrow::datatypes::{DataType, Field};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn parquet_reads_back_any_lengths_nulls_and_batches() {
        let (field, mut random) = (
            Field::new("v", DataType::Utf8, true),
            StdRng::seed_from_u64(0),
        );
        let shapes = [
            (1, 5),
            (2, 0),
            (33, 9),
            (129, 9),
            (130, 70_000),
            (3, 2 * PAGE_BYTES),
            (2 * BLOCK_ROWS + 1, 20),
        ];
        for ((rows, longest), nulls) in shapes
            .into_iter()
            .flat_map(|shape| [0.0, 0.3, 1.0].map(|nulls| (shape, nulls)))
        {
            let text =
                |row: usize| format!("{}é", row % 10).repeat(random.random_range(0..=longest) / 3);
            let texts = StringArray::from_iter_values((0..rows).map(text));
            let is_null: BooleanArray =
                (0..rows).map(|_| Some(random.random_bool(nulls))).collect();
            let texts = nullif(&texts, &is_null).unwrap();
            let mut encoder =
                Texts::new(crate::store::file::encode::leaf(&field).unwrap()).unwrap();
            (0..rows).step_by(5000).for_each(|start| {
                encoder
                    .push(&texts.slice(start, 5000.min(rows - start)))
                    .unwrap()
            });
            let read = pages::read_back(&field, rows, vec![encoder.finish().unwrap()]);
            assert!(
                *read == *texts,
                "{rows} rows of up to {longest} bytes, {nulls} NULL"
            );
        }
    }
}
