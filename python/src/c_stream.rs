//! Reads an Arrow C stream. Arrow's own reader would do, but that it refuses the columns of type NULL
//! that Polars gives.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use zipper::arrow::array::{RecordBatch, RecordBatchOptions, StructArray};
use zipper::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use zipper::arrow::error::{ArrowError, Result};
use zipper::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use zipper::arrow::ffi_stream::FFI_ArrowArrayStream;

pub const CAPSULE: &CStr = c"arrow_array_stream";

pub struct CStream {
    stream: FFI_ArrowArrayStream,
    pub schema: SchemaRef,
}

impl CStream {
    /// The outer error says that it is no capsule of a stream.
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> PyResult<Result<Self>> {
        let pointer = capsule.pointer_checked(Some(CAPSULE))?;
        // SAFETY: a capsule of this name holds a stream, which its consumer may move out.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) };
        Ok(capsule.py().detach(|| Self::open(stream)))
    }

    fn open(mut stream: FFI_ArrowArrayStream) -> Result<Self> {
        let get_schema = stream.release.and(stream.get_schema).ok_or_else(spent)?;
        let mut schema = FFI_ArrowSchema::empty();
        // SAFETY: the stream has not been released, and we own it.
        let code = unsafe { get_schema(&mut stream, &mut schema) };
        check(&mut stream, code)?;
        let schema = Schema::try_from(&schema)?.into();
        Ok(Self { stream, schema })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let get_next = self.stream.get_next.ok_or_else(spent)?;
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: as in `open`.
        let code = unsafe { get_next(&mut self.stream, &mut array) };
        check(&mut self.stream, code)?;
        if array.is_released() {
            return Ok(None);
        }
        let kind = DataType::Struct(self.schema.fields().clone());
        forget_buffers_of_nulls(&mut array, &kind);
        // SAFETY: each array of a stream has the type of the stream's schema.
        let data = unsafe { from_ffi_and_data_type(array, kind) }?;
        let rows = RecordBatchOptions::new().with_row_count(Some(data.len()));
        let (_, columns, _) = StructArray::from(data).into_parts();
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &rows).map(Some)
    }
}

fn spent() -> ArrowError {
    ArrowError::CDataInterface("the stream has been read already".into())
}

fn check(stream: &mut FFI_ArrowArrayStream, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the last call failed, and the text, if there is one, lasts until the next.
    let text = stream.get_last_error.and_then(|last_error| unsafe {
        let text = last_error(stream).as_ref()?;
        Some(CStr::from_ptr(text).to_string_lossy().into_owned())
    });
    let text = text.unwrap_or_else(|| format!("error {code}"));
    Err(ArrowError::ExternalError(text.into()))
}

/// Such an array has no buffer, but Polars counts one.
fn forget_buffers_of_nulls(array: &mut FFI_ArrowArray, kind: &DataType) {
    let children: &[FieldRef] = match kind {
        DataType::Null => return array.n_buffers = 0,
        DataType::Struct(fields) => fields,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    };
    for (place, field) in children.iter().enumerate().take(array.num_children()) {
        // SAFETY: the array has so many children, and whoever owns it owns them.
        let child = unsafe { &mut **array.children.add(place) };
        forget_buffers_of_nulls(child, field.data_type());
    }
}
