//! The edits that wait for a file, laid over its end column as it is read.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, PrimitiveArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, TimestampMicrosecondType};

use crate::error::Result;

/// Stands for an end column's NULL.
const NULL: i64 = i64::MAX;

/// What one write made of some of a file's ends, in the column's own terms.
#[derive(Debug)]
pub(crate) struct EditList {
    /// Ascending.
    rows: ScalarBuffer<u32>,
    /// One for each row, or just one if they are all the same.
    ends: Vec<i64>,
}

impl EditList {
    pub(crate) fn new(edits: impl Iterator<Item = (u32, Option<i64>)>) -> Self {
        let (rows, mut ends): (Vec<_>, Vec<_>) =
            edits.map(|(row, end)| (row, end.unwrap_or(NULL))).unzip();
        if ends.iter().all(|end| *end == ends[0]) {
            ends.truncate(1);
        }
        Self {
            rows: rows.into(),
            ends,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<u32>() * (1 + self.rows.len()) + size_of_val(&self.ends[..])
    }

    /// The number of rows, the rows and the ends, all little-endian.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.rows.len() as u32).to_le_bytes());
        out.extend(self.rows.iter().flat_map(|row| row.to_le_bytes()));
        out.extend(self.ends.iter().flat_map(|end| end.to_le_bytes()));
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = u32::from_le_bytes(*count) as usize;
        let (rows, ends) = rest.split_at_checked(count * size_of::<u32>())?;
        let rows = rows.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let ends: Vec<_> = ends
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(i64::from_le_bytes)
            .collect();
        [1, count].contains(&ends.len()).then(|| Self {
            rows: rows.collect(),
            ends,
        })
    }

    #[inline]
    fn end(&self, edit: usize) -> i64 {
        self.ends[edit.min(self.ends.len() - 1)]
    }
}

/// A file's lists, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Overlay(pub(super) Vec<EditList>);

impl Overlay {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One list that does what those from `first` on do, and then `newest`.
    pub(crate) fn joined_with(&self, first: usize, newest: &EditList) -> EditList {
        let mut ends = BTreeMap::new();
        for list in self.0[first..].iter().chain([newest]) {
            ends.extend(
                list.rows
                    .iter()
                    .enumerate()
                    .map(|(edit, row)| (*row, list.end(edit))),
            );
        }
        EditList::new(ends.into_iter().map(|(row, end)| (row, Some(end))))
    }

    /// `column` holds the ends of `rows`, one range after the other.
    fn apply(&self, column: &ArrayRef, rows: &[Range<usize>]) -> ArrayRef {
        match column.data_type() {
            DataType::Date32 => self.edited::<Date32Type>(column, rows, |end| end as i32),
            _ => self.edited::<TimestampMicrosecondType>(column, rows, |end| end),
        }
    }

    fn edited<T: ArrowPrimitiveType>(
        &self,
        column: &ArrayRef,
        rows: &[Range<usize>],
        narrow: impl Fn(i64) -> T::Native,
    ) -> ArrayRef {
        let mut ends = column.as_primitive::<T>().values().to_vec();
        let mut is_valid = BooleanBufferBuilder::new(ends.len());
        match column.nulls() {
            Some(nulls) => is_valid.append_buffer(nulls.inner()),
            None => is_valid.append_n(ends.len(), true),
        }
        // Without a NULL on either side, which is usual, no bit changes.
        let may_set_null = |list: &EditList| list.ends.len() > 1 || list.ends == [NULL];
        let has_nulls = column.null_count() > 0 || self.0.iter().any(may_set_null);
        for list in &self.0 {
            let mut offset = 0;
            for range in rows {
                let first = list
                    .rows
                    .partition_point(|row| (*row as usize) < range.start);
                let within = list.rows[first..]
                    .iter()
                    .take_while(|row| (**row as usize) < range.end);
                for (edit, row) in (first..).zip(within) {
                    let place = offset + *row as usize - range.start;
                    ends[place] = narrow(list.end(edit));
                    if has_nulls {
                        is_valid.set_bit(place, list.end(edit) != NULL);
                    }
                }
                offset += range.len();
            }
        }
        let nulls = Some(arrow::buffer::NullBuffer::new(is_valid.finish()))
            .filter(|nulls| nulls.null_count() > 0);
        let ends = PrimitiveArray::<T>::new(ends.into(), nulls);
        Arc::new(ends.with_data_type(column.data_type().clone()))
    }
}

/// Keeps track of which rows a scan's batches hold, so that their ends can be edited.
pub(super) struct EditedEnds {
    /// The end's place in a batch.
    column: usize,
    rows_left: VecDeque<Range<usize>>,
}

impl EditedEnds {
    pub(super) fn new(column: usize, rows: Vec<Range<usize>>) -> Self {
        Self {
            column,
            rows_left: rows.into(),
        }
    }

    pub(super) fn edit(&mut self, overlay: &Overlay, batch: RecordBatch) -> Result<RecordBatch> {
        let (schema, mut columns, mut count) = batch.into_parts();
        let mut rows = Vec::new();
        while count > 0
            && let Some(range) = self.rows_left.pop_front()
        {
            let taken = range.start..range.end.min(range.start + count);
            if taken.end < range.end {
                self.rows_left.push_front(taken.end..range.end);
            }
            count -= taken.len();
            rows.push(taken);
        }
        columns[self.column] = overlay.apply(&columns[self.column], &rows);
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Date32Array;

    use super::*;

    fn stored(edits: &[(u32, Option<i64>)]) -> EditList {
        let mut bytes = Vec::new();
        EditList::new(edits.iter().copied()).encode(&mut bytes);
        EditList::decode(&bytes).unwrap()
    }

    #[test]
    fn later_lists_win_whether_or_not_they_are_joined() {
        let older = stored(&[(1, Some(7)), (4, Some(7)), (5, Some(7))]);
        let newer = stored(&[(2, Some(8)), (5, None)]);
        let joined = Overlay(vec![stored(&[(1, Some(7)), (4, Some(7)), (5, Some(7))])])
            .joined_with(0, &newer);
        let column: ArrayRef = Arc::new(Date32Array::from(vec![Some(0), None, None, Some(3)]));
        for overlay in [Overlay(vec![older, newer]), Overlay(vec![joined])] {
            let ends = overlay.apply(&column, &[0..2, 5..7]);
            let expected = Date32Array::from(vec![Some(0), Some(7), None, Some(3)]);
            assert_eq!(ends.as_primitive::<Date32Type>(), &expected);
        }
    }
}
