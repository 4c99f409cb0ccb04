//! Arrow IPC input, as a file or as a stream.

use std::io::BufReader;

use arrow::array::RecordBatchReader;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::decoder::guarded;
use super::files::InputFile;
use super::raw::{Emit, emit_typed};
use super::text::Stretch;
use crate::error::Result;
use crate::exec::context::Context;

const FORMAT: &str = "Arrow IPC";
const FILE_MAGIC: &[u8] = b"ARROW1";

fn open<'a>(context: &'a Context, file: &InputFile) -> Result<Box<dyn RecordBatchReader + 'a>> {
    let source = file.open()?;
    let magic = context
        .wait(source.read_one(0..file.bytes.min(FILE_MAGIC.len() as u64)))
        .map_err(|error| file.unreadable(error))?;
    let bytes = BufReader::with_capacity(
        1 << 20,
        Stretch {
            context,
            source,
            range: 0..file.bytes,
        },
    );
    Ok(if magic == FILE_MAGIC {
        Box::new(guarded(file, FORMAT, || FileReader::try_new(bytes, None))?)
    } else {
        Box::new(guarded(file, FORMAT, || {
            StreamReader::try_new(bytes, None)
        })?)
    })
}

pub(super) fn schema(context: &Context, file: &InputFile) -> Result<SchemaRef> {
    Ok(open(context, file)?.schema())
}

pub(super) fn read(context: &Context, file: &InputFile, emit: Emit<'_>) -> Result<()> {
    let mut batches = open(context, file)?;
    let next = || guarded(file, FORMAT, || batches.next().transpose()).transpose();
    emit_typed(std::iter::from_fn(next), 1, emit)
}
