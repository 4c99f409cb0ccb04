//! Encodes a start or end column of days, as ordinary dictionary pages.
//!
//! Every load does this for each row of each file that it splices. Days lie close together, with
//! the open end far beyond, so a day's place in the dictionary is a subtraction, where Parquet's
//! general writer would hash each one.

use std::borrow::Cow;

use arrow::array::{Array, Date32Array};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::assemble::ColumnChunk;
use super::pages::{self, Pages};
use crate::error::Result;
use crate::exec::rows::BLOCK_ROWS;

/// Over twenty years.
const MOST_DAYS: usize = 1 << 13;

/// `None` if there are no days, or they lie too far apart.
pub(super) fn chunk(column: ColumnDescPtr, days: &Date32Array) -> Result<Option<ColumnChunk>> {
    let all = present(days);
    let Some((first, last)) = bounds(&all) else {
        return Ok(None);
    };
    let before_last = all
        .iter()
        .map(|&day| if day < last { day } else { first })
        .fold(first, i32::max);
    let last_place = before_last.abs_diff(first) + u32::from(first < last);
    if last_place as usize > all.len().min(MOST_DAYS) {
        return Ok(None);
    }
    let width = (u32::BITS - last_place.leading_zeros()).max(1) as usize;

    let (mut pages, mut column_index) = (Pages::new(), ColumnIndexBuilder::new(Physical::INT32));
    let dictionary = (first..first + last_place as i32)
        .chain([last])
        .flat_map(i32::to_le_bytes)
        .collect();
    pages.dictionary(dictionary, last_place + 1)?;
    for start in (0..days.len()).step_by(BLOCK_ROWS) {
        let block = days.slice(start, BLOCK_ROWS.min(days.len() - start));
        let present = present(&block);
        let places: Vec<_> = present
            .iter()
            .map(|day| (day.wrapping_sub(first) as u32).min(last_place))
            .collect();
        let mut page = Vec::new();
        pages::levels(&block, &mut page);
        page.push(width as u8);
        pages::runs(&places, width, &mut page);
        let length = page.len();
        pages.data(block.len(), Encoding::RLE_DICTIONARY, page, length)?;
        let [least, greatest] = bounds(&present)
            .map(|(a, b)| [a, b].map(|day| day.to_le_bytes().to_vec()))
            .unwrap_or_default();
        column_index.append(
            present.is_empty(),
            least,
            greatest,
            block.null_count() as i64,
        );
    }
    let metadata = ColumnChunkMetaData::builder(column)
        .set_encodings(vec![
            Encoding::PLAIN,
            Encoding::RLE,
            Encoding::RLE_DICTIONARY,
        ])
        .set_compression(Compression::UNCOMPRESSED)
        .set_statistics(Statistics::new(
            Some(first),
            Some(last),
            None,
            Some(days.null_count() as u64),
            false,
        ));
    pages.finish(metadata, column_index.build()?).map(Some)
}

fn present(days: &Date32Array) -> Cow<'_, [i32]> {
    if days.null_count() == 0 {
        Cow::Borrowed(&days.values()[..])
    } else {
        days.iter().flatten().collect()
    }
}

fn bounds(days: &[i32]) -> Option<(i32, i32)> {
    let first = *days.first()?;
    Some(days.iter().fold((first, first), |(least, greatest), &day| {
        (least.min(day), greatest.max(day))
    }))
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::{DataType, Date32Type, Field};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn read_back(days: &Date32Array) -> Option<Date32Array> {
        let field = Field::new("end", DataType::Date32, true);
        let chunk = chunk(crate::store::file::encode::leaf(&field).unwrap(), days).unwrap()?;
        Some(
            pages::read_back(&field, days.len(), vec![chunk])
                .as_primitive::<Date32Type>()
                .clone(),
        )
    }

    #[test]
    fn parquet_reads_back_every_width_and_share_of_open_ends() {
        let mut random = StdRng::seed_from_u64(0);
        for (bits, open) in (0..=13).flat_map(|bits| [(bits, Some(2_932_896)), (bits, None)]) {
            let rows = random.random_range(3 * BLOCK_ROWS..4 * BLOCK_ROWS);
            let ended = [0.0005, 1.0, 0.3][bits % 3];
            let spread = if ended < 0.1 { 1 } else { 1 << bits };
            let day = |row: usize| {
                let is_ended = row == 0 || (row / BLOCK_ROWS != 1 && random.random_bool(ended));
                if is_ended {
                    Some(random.random_range(0..spread) - 100)
                } else {
                    open
                }
            };
            let days: Date32Array = (0..rows).map(day).collect();
            assert!(read_back(&days) == Some(days), "{bits} bits, {open:?}");
        }
        let one = Date32Array::from(vec![7]);
        assert_eq!(read_back(&one), Some(one));
    }

    #[test]
    fn the_rest_is_left_to_the_general_writer() {
        assert_eq!(
            read_back(&Date32Array::from(vec![0, 20_000, 2_932_896])),
            None
        );
        assert_eq!(read_back(&Date32Array::from(vec![None::<i32>, None])), None);
    }
}
