//! Recognizes the columns of a history that another tool kept.

use crate::error::{Result, refuse};
use crate::input::reader::Reader;
use crate::input::recipe::Recipe;
use crate::model::expression::Expression;
use crate::model::is_among;
use crate::model::settings::Settings;

const SPAN_COLUMNS: [[&str; 2]; 2] = [
    ["dbt_valid_from", "dbt_valid_to"],
    ["_dlt_valid_from", "_dlt_valid_to"],
];
/// What dbt and dlt add for their own use. Later loads from the source will not have it.
const BOOKKEEPING: [&str; 5] = [
    "dbt_scd_id",
    "dbt_updated_at",
    "dbt_is_deleted",
    "_dlt_id",
    "_dlt_load_id",
];

/// Finds the input's start and end columns, and leaves out its keeper's own.
pub(crate) fn recognize(
    settings: &Settings,
    reader: &Reader,
    recipe: &mut Recipe,
) -> Result<Vec<String>> {
    let names = recipe.names(reader);
    let own = [settings.start_column.as_str(), settings.end_column.as_str()];
    let Some(span) = [own]
        .into_iter()
        .chain(SPAN_COLUMNS)
        .find(|span| span.iter().all(|name| is_among(name, &names)))
    else {
        refuse!(
            "{} lacks '{}' or '{}'; name its own with [`start_column`] and [`end_column`]. It has {}",
            reader.name,
            own[0],
            own[1],
            names.join(", ")
        );
    };
    if is_among("dbt_is_deleted", &names) && recipe.deleted_when.is_none() {
        recipe.deleted_when = Some(Expression::new(
            "[`deleted_when`]",
            "lower(CAST(dbt_is_deleted AS VARCHAR)) = 'true'",
        )?);
    }
    let is_unwanted = |name: &&str| {
        is_among(name, &names) && settings.column(name).is_none() && !settings.is_key(name)
    };
    recipe.excluded.extend(
        BOOKKEEPING
            .into_iter()
            .filter(is_unwanted)
            .map(str::to_owned),
    );
    Ok(span.map(str::to_owned).into())
}
