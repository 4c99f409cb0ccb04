//! Dates from Java's old calendar, which is Julian before the 15th of October 1582, to the Gregorian one that
//! Arrow extends back for ever. A date keeps its year, month and day.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use chrono::NaiveDate;

use crate::error::Result;
use crate::model::time::DAY;

const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// The 1st of March of the Julian year 0. Years that start in March end with their leap day.
const JULIAN_ORIGIN: i64 = -719_470;
const FOUR_YEARS: i64 = 4 * 365 + 1;

pub(super) fn from_julian(batch: RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(rebase).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn rebase(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Date32 => {
            let days = values.as_primitive::<Date32Type>();
            Arc::new(
                days.unary::<_, Date32Type>(|day| day.saturating_add(shift(day.into()) as i32)),
            )
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let times = values.as_primitive::<TimestampMicrosecondType>();
            let rebased = times.unary::<_, TimestampMicrosecondType>(|micros| {
                micros.saturating_add(shift(micros.div_euclid(DAY)) * DAY)
            });
            Arc::new(rebased.with_timezone_opt(zone.clone()))
        }
        nested if nested.is_nested() => {
            let data = values.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(rebase(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values.clone(),
    })
}

/// The days to add to a day since 1970.
fn shift(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return 0;
    }
    let year = (4 * (day - JULIAN_ORIGIN) + 3).div_euclid(FOUR_YEARS);
    let julian_march = JULIAN_ORIGIN + (year * FOUR_YEARS).div_euclid(4);
    let march = NaiveDate::from_ymd_opt(year as i32, 3, 1);
    march.map_or(0, |march| i64::from(march.to_epoch_days()) - julian_march)
}
