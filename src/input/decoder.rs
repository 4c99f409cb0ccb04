//! What the binary formats share: decoders that may panic, and files that come in units of rows.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::files::InputFile;
use super::raw::{BATCH_BYTES, Piece};
use crate::error::{Error, Result};
use crate::exec::context::Context;
use crate::exec::rows::BLOCK_ROWS;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn unsound(file: &InputFile, format: &str, cause: impl Display) -> Error {
    file.refusal(format!(
        "cannot be read as {format}, and may be truncated or damaged: {cause}"
    ))
}

/// Runs a decoder that can panic on damaged bytes. Such a panic becomes a refusal, and prints nothing;
/// any other still reaches the program's own hook.
pub(super) fn guarded<T, E: Display>(
    file: &InputFile,
    format: &str,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                previous(panic);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_GUARDED.set(was_guarded);
    decoded
        .map_err(|_| unsound(file, format, "the decoder gave up"))?
        .map_err(|error| unsound(file, format, error))
}

/// The rows of a batch. A value that takes a bit in the file still takes about eight bytes once decoded.
pub(super) fn batch_rows(columns: usize, encoded_row_bytes: usize) -> usize {
    (BATCH_BYTES / encoded_row_bytes.max(8 * columns).max(1)).clamp(1, BLOCK_ROWS)
}

/// Joins row groups or stripes, given by their place and rows, into pieces of a task's size.
pub(super) fn pieces(context: &Context, units: Vec<(u64, u64)>) -> Vec<Piece> {
    let total: u64 = units.iter().map(|unit| unit.1).sum();
    let enough =
        (total / (context.tuning.threads as u64 * 4)).clamp(8 * BLOCK_ROWS as u64, 1 << 20);
    let each = context.tuning.even_share(total, enough);
    let (mut pieces, mut next_row) = (Vec::<Piece>::new(), 1);
    for (place, rows) in units {
        let due = each.saturating_mul(pieces.len() as u64);
        match pieces.last_mut() {
            Some(piece) if next_row + rows / 2 <= due => piece.span.end = place + 1,
            _ => pieces.push(Piece::new(place..place + 1, next_row)),
        }
        next_row += rows;
        if let Some(piece) = pieces.last_mut() {
            piece.known_rows = (next_row - piece.first) as usize;
        }
    }
    if pieces.is_empty() {
        vec![Piece::new(0..0, 1)]
    } else {
        pieces
    }
}
