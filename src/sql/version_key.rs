//! A version's surrogate key. Warehouses store it, so it must never change.
//!
//! Each key value, and then the start, is written as its length in bytes, a colon and its text. A
//! date is its days since 1970 and a timestamp its microseconds; a decimal has no trailing zeros.
//! The key is the first half of the SHA-256 of all that, in hexadecimal.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use sha2::{Digest, Sha256};

const KEY_BYTES: usize = 16;

pub(super) fn function() -> ScalarUDF {
    VersionKey(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct VersionKey(Signature);

impl ScalarUDFImpl for VersionKey {
    fn name(&self) -> &str {
        "zipper_version_key"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let columns = call
            .args
            .iter()
            .map(|values| spelled(&values.to_array(call.number_rows)?));
        let columns = columns.collect::<PlanResult<Vec<_>>>()?;
        let mut keys =
            StringBuilder::with_capacity(call.number_rows, call.number_rows * 2 * KEY_BYTES);
        let mut bytes = Vec::new();
        for row in 0..call.number_rows {
            bytes.clear();
            for value in columns.iter().map(|column| column.value(row)) {
                write!(bytes, "{}:", value.len())?;
                bytes.extend(value);
            }
            keys.append_value(hex::encode(&Sha256::digest(&bytes)[..KEY_BYTES]));
        }
        Ok(ColumnarValue::Array(Arc::new(keys.finish())))
    }
}

fn spelled(values: &ArrayRef) -> PlanResult<BinaryArray> {
    let texts = match values.data_type() {
        DataType::Binary => values.clone(),
        kind if kind.is_temporal() => cast(&cast(values, &DataType::Int64)?, &DataType::Utf8)?,
        DataType::Decimal128(_, 1..) => {
            let texts = cast(values, &DataType::Utf8)?;
            let texts = texts.as_string::<i32>().iter();
            return Ok(texts
                .map(|text| Some(text?.trim_end_matches('0').trim_end_matches('.')))
                .collect());
        }
        _ => cast(values, &DataType::Utf8)?,
    };
    Ok(cast(&texts, &DataType::Binary)?.as_binary().clone())
}
