//! The scalar functions that temporal plans need. None has state: the table's clock comes as
//! an argument, so a plan means the same on any machine.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::DataType;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::scalar::ScalarValue;
use itertools::izip;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refusal};
use crate::input::ReadOptions;
use crate::input::convert::Converter;
use crate::model::clock::{Clock, Grain, Tick, Zone};
use crate::model::hash;
use crate::model::layout::Layout;
use crate::model::ledger::check_kept;
use crate::model::time::Time;
use crate::model::types::{Column, Subtype, Type};

pub(super) const TICK: &str = "zipper_tick";

pub(crate) fn all() -> [ScalarUDF; 4] {
    [
        Unkeyed(Signature::any(1, Volatility::Immutable)).into(),
        StoredTicks(Signature::any(2, Volatility::Immutable)).into(),
        TickOf(Signature::any(2, Volatility::Immutable)).into(),
        Changed(Signature::any(3, Volatility::Immutable)).into(),
    ]
}

/// The second argument of `zipper_tick`.
pub(super) fn clock_argument(clock: &Clock, earliest: Option<Tick>) -> Result<String> {
    Ok(serde_json::to_string(&(clock, earliest))?)
}

/// Values of any type as times.
pub(super) fn times(clock: &Clock, values: &ArrayRef) -> Result<Vec<Option<Time>>> {
    let converter = Converter {
        zone: &clock.zone,
        options: &ReadOptions::default(),
        declared: true,
    };
    converter.times(values).map_err(|misfit| {
        refusal!(
            "'{}' is not a time; write it year first, as '2024-04-07'",
            misfit.value
        )
    })
}

fn ticks(clock: &Clock, values: &ArrayRef) -> Result<Int64Array> {
    // Nothing starts at the open end or later, so the table stands then as it does just before.
    let last = clock.limit() - 1;
    let tick = |time: Option<Time>| Some(clock.tick(time?).min(last));
    Ok(times(clock, values)?.into_iter().map(tick).collect())
}

/// How `zipper_changed` treats each field of two rows.
const COMPARED: char = '=';
const COMPARED_BY_VALUE: [(char, Subtype); 4] = [
    ('j', Subtype::Json),
    ('t', Subtype::Time(0)),
    ('z', Subtype::ZonedTime),
    ('i', Subtype::Interval),
];
const SKIPPED: char = '-';

/// The names of the compared columns in which two rows differ, by the rules of row equality. Each row is
/// a struct that starts with the source's columns. It is NULL if none differs, or if a row is.
pub(super) fn changed(layout: &Layout, old: Expr, new: Expr) -> Expr {
    let mut ways = vec![SKIPPED; layout.settings.columns.len()];
    for column in &layout.compared_columns {
        let own = layout.settings.columns[*column]
            .subtype
            .as_ref()
            .map(std::mem::discriminant);
        let mut by_value = COMPARED_BY_VALUE.iter();
        let way = by_value.find(|(_, subtype)| Some(std::mem::discriminant(subtype)) == own);
        ways[*column] = way.map_or(COMPARED, |(way, _)| *way);
    }
    let function = ScalarUDF::from(Changed(Signature::any(3, Volatility::Immutable)));
    function.call(vec![old, new, lit(String::from_iter(ways))])
}

fn differ(old: &ArrayRef, new: &ArrayRef, way: char) -> Result<BooleanBuffer> {
    let subtype = COMPARED_BY_VALUE.iter().find(|(own, _)| *own == way);
    if !(subtype.is_some() || old.data_type().is_nested() || old.data_type().is_floating()) {
        return Ok(cmp::distinct(old, new)?.into_parts().0);
    }
    let column = Column {
        subtype: subtype.map(|(_, subtype)| *subtype),
        ..Column::new("", Type::String)
    };
    let (zone, seed) = (Zone::try_from("UTC".to_owned())?, rand::random());
    let hashes =
        |values: &ArrayRef| hash::rows([(&column, values)].into_iter(), values.len(), seed, &zone);
    let pairs = hashes(old)?.into_iter().zip(hashes(new)?);
    Ok(pairs.map(|(old, new)| old != new).collect())
}

fn clock_of(argument: Option<&ScalarValue>) -> Result<(Clock, Option<Tick>)> {
    let text = argument.and_then(|argument| argument.try_as_str().flatten());
    text.and_then(|text| serde_json::from_str(text).ok())
        .ok_or_else(|| refusal!("{TICK} is internal; write FOR SYSTEM_TIME AS OF"))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TickOf(Signature);

impl ScalarUDFImpl for TickOf {
    fn name(&self) -> &str {
        TICK
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Err(Error::bug("the type of a tick depends on the clock").into())
    }

    fn return_field_from_args(
        &self,
        arguments: datafusion::logical_expr::ReturnFieldArgs<'_>,
    ) -> PlanResult<arrow::datatypes::FieldRef> {
        let (clock, _) = clock_of(arguments.scalar_arguments.get(1).copied().flatten())?;
        Ok(arrow::datatypes::Field::new(TICK, clock.data_type(), true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let (clock, earliest) = clock_of(if let ColumnarValue::Scalar(clock) = &call.args[1] {
            Some(clock)
        } else {
            None
        })?;
        let times = call.args[0].to_array(call.number_rows)?;
        let is_tick = clock.grain == Grain::Day
            && earliest.is_none()
            && *times.data_type() == DataType::Date32;
        if is_tick
            && arrow::compute::max(times.as_primitive::<arrow::datatypes::Date32Type>())
                .is_none_or(|day| i64::from(day) < clock.limit())
        {
            return Ok(ColumnarValue::Array(times));
        }
        let ticks = ticks(&clock, &times)?;
        arrow::compute::min(&ticks)
            .map(|first| check_kept(earliest, &clock, first))
            .transpose()?;
        Ok(ColumnarValue::Array(clock.column(ticks)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Changed(Signature);

impl ScalarUDFImpl for Changed {
    fn name(&self) -> &str {
        "zipper_changed"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let rows = call.number_rows;
        let (old, new) = (call.args[0].to_array(rows)?, call.args[1].to_array(rows)?);
        let ways = match &call.args[2] {
            ColumnarValue::Scalar(ways) => ways.try_as_str().flatten(),
            ColumnarValue::Array(_) => None,
        };
        let (Some(old), Some(new), Some(ways)) = (old.as_struct_opt(), new.as_struct_opt(), ways)
        else {
            return Err(refusal!("{} is internal", self.name()).into());
        };
        let mut names = vec![String::new(); rows];
        let columns = izip!(ways.chars(), old.fields(), old.columns(), new.columns());
        for (way, field, before, after) in columns.filter(|(way, ..)| *way != SKIPPED) {
            for row in differ(before, after, way)?.set_indices() {
                names[row].extend([",", field.name().as_str()]);
            }
        }
        let listed = |row: usize| {
            names[row]
                .get(1..)
                .filter(|_| old.is_valid(row) && new.is_valid(row))
        };
        let names: StringArray = (0..rows).map(listed).collect();
        Ok(ColumnarValue::Array(Arc::new(names)))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Bound {
    Start,
    End,
}

/// A stored start or end as the bound of a half-open period, in integer ticks of `grain`.
pub(super) fn stored_ticks(
    column: Expr,
    clock: &Clock,
    bound: Bound,
    grain: Grain,
) -> Result<Expr> {
    let meaning = lit(serde_json::to_string(&(clock, bound, grain))?);
    let function = ScalarUDF::from(StoredTicks(Signature::any(2, Volatility::Immutable)));
    Ok(function.call(vec![column, meaning]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StoredTicks(Signature);

impl ScalarUDFImpl for StoredTicks {
    fn name(&self) -> &str {
        "zipper_stored_ticks"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        let column = call.args[0].to_array(call.number_rows)?;
        let meaning = match &call.args[1] {
            ColumnarValue::Scalar(meaning) => meaning.try_as_str().flatten(),
            ColumnarValue::Array(_) => None,
        };
        let (clock, bound, grain) = meaning
            .and_then(|text| serde_json::from_str::<(Clock, Bound, Grain)>(text).ok())
            .filter(|(clock, ..)| clock.data_type() == *column.data_type())
            .ok_or_else(|| refusal!("{} is internal", self.name()))?;
        let mut ticks = match bound {
            Bound::Start => clock.ticks(&column),
            Bound::End => clock.ends(&column),
        };
        if grain != clock.grain {
            ticks
                .iter_mut()
                .for_each(|tick| *tick = clock.tick_at(*tick, grain));
        }
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from(ticks))))
    }
}

/// The value itself. DataFusion believes that a group's columns identify a row even after one of
/// its lists has been unnested, and would drop "needless" keys from a later sort or grouping. It
/// believes nothing of a function's result.
pub(super) fn unkeyed(value: Expr) -> Expr {
    ScalarUDF::from(Unkeyed(Signature::any(1, Volatility::Immutable))).call(vec![value])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unkeyed(Signature);

impl ScalarUDFImpl for Unkeyed {
    fn name(&self) -> &str {
        "zipper_unkeyed"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> PlanResult<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        Ok(call.args[0].clone())
    }
}
