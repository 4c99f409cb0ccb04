//! A set of a table's columns, as bits.

/// The columns that a partial row holds: a bit for each, without zero bytes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held<'a>(pub &'a [u8]);

impl Held<'_> {
    #[inline]
    pub(crate) fn has(self, column: usize) -> bool {
        let byte = self.0.get(column / 8);
        byte.is_some_and(|byte| byte >> (column % 8) & 1 == 1)
    }

    /// Sets a column's bit in `bytes`.
    pub(crate) fn add(bytes: &mut Vec<u8>, column: usize) {
        bytes.resize(bytes.len().max(column / 8 + 1), 0);
        bytes[column / 8] |= 1 << (column % 8);
    }
}
