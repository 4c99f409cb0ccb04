//! Arrow values as Python's own, for those who have no library of frames.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use zipper::arrow::array::{Array, ArrayRef, AsArray};
use zipper::arrow::compute::{CastOptions, cast_with_options};
use zipper::arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type};

use crate::fault::raised;

type Values<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

pub fn of<'py>(py: Python<'py>, array: &ArrayRef) -> Values<'py> {
    let datetime = py.import("datetime")?;
    // The microseconds since `origin`.
    let counted = |kind: DataType, origin: Bound<'py, PyAny>| {
        let (counts, delta) = (
            cast(&cast(array, &kind)?, &DataType::Int64)?,
            datetime.getattr("timedelta")?,
        );
        each(py, counts.as_primitive::<Int64Type>(), |count| {
            origin.add(delta.call1((0, 0, count))?)
        })
    };
    let texts = || cast(array, &DataType::LargeUtf8);
    match array.data_type() {
        DataType::Boolean => plain(py, array.as_boolean()),
        DataType::UInt64 => plain(py, array.as_primitive::<UInt64Type>()),
        kind if kind.is_integer() => plain(
            py,
            cast(array, &DataType::Int64)?.as_primitive::<Int64Type>(),
        ),
        kind if kind.is_floating() => plain(
            py,
            cast(array, &DataType::Float64)?.as_primitive::<Float64Type>(),
        ),
        kind if kind.is_numeric() => {
            let decimal = py.import("decimal")?.getattr("Decimal")?;
            each(py, texts()?.as_string::<i64>(), |text| {
                decimal.call1((text,))
            })
        }
        DataType::Date32 | DataType::Date64 => counted(
            DataType::Timestamp(TimeUnit::Microsecond, None),
            datetime.call_method1("date", (1970, 1, 1))?,
        ),
        DataType::Timestamp(_, zone) => {
            let utc = datetime.getattr("timezone")?.getattr("utc")?;
            let epoch = (1970, 1, 1, 0, 0, 0, 0, zone.as_ref().map(|_| utc));
            counted(
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
                datetime.call_method1("datetime", epoch)?,
            )
        }
        DataType::Duration(_) => counted(
            DataType::Duration(TimeUnit::Microsecond),
            datetime.call_method0("timedelta")?,
        ),
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => {
            plain(py, cast(array, &DataType::LargeBinary)?.as_binary::<i64>())
        }
        DataType::Dictionary(_, kind) => of(py, &cast(array, kind)?),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let lists = cast(array, &DataType::LargeList(item.clone()))?;
            each(py, lists.as_list::<i64>().iter(), |items| {
                Ok(PyList::new(py, of(py, &items)?)?.into_any())
            })
        }
        DataType::Map(..) => each(py, array.as_map().iter(), |entries| {
            dict(
                py,
                of(py, entries.column(0))?
                    .into_iter()
                    .zip(of(py, entries.column(1))?),
            )
        }),
        DataType::Struct(fields) => {
            let columns = array
                .as_struct()
                .columns()
                .iter()
                .map(|column| of(py, column));
            let columns = columns.collect::<PyResult<Vec<_>>>()?;
            let rows = (0..array.len()).map(|row| array.is_valid(row).then_some(row));
            each(py, rows, |row| {
                let names = fields.iter().map(|field| field.name());
                dict(
                    py,
                    names.zip(columns.iter().map(|column| column[row].clone())),
                )
            })
        }
        _ => plain(py, texts()?.as_string::<i64>()),
    }
}

/// A value that does not fit is an error, and not NULL.
fn cast(array: &ArrayRef, kind: &DataType) -> PyResult<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, kind, &options).map_err(raised)
}

fn each<'py, T>(
    py: Python<'py>,
    values: impl IntoIterator<Item = Option<T>>,
    convert: impl Fn(T) -> PyResult<Bound<'py, PyAny>>,
) -> Values<'py> {
    let one = |value: Option<T>| value.map_or_else(|| Ok(py.None().into_bound(py)), &convert);
    values.into_iter().map(one).collect()
}

fn plain<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    values: impl IntoIterator<Item = Option<T>>,
) -> Values<'py> {
    each(py, values, |value| value.into_bound_py_any(py))
}

fn dict<'py>(
    py: Python<'py>,
    entries: impl Iterator<Item = (impl IntoPyObject<'py>, Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyAny>> {
    let dict = PyDict::new(py);
    for (key, value) in entries {
        dict.set_item(key, value)?;
    }
    Ok(dict.into_any())
}
