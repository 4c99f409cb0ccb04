//! Keys that a user names, to be looked up or erased.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;

use super::convert::{Converter, Verbatim};
use super::origin::Input;
use super::raw::ExpectedColumns;
use super::reader::Reader;
use crate::error::{Result, refusal, refuse};
use crate::exec::context::Context;
use crate::model::layout::Layout;
use crate::model::same_name;

/// The key columns of an input, in the table's types. Its other columns do not matter.
pub(crate) fn read_keys(
    context: &Context,
    layout: &Layout,
    input: &Input,
) -> Result<Vec<ArrayRef>> {
    if layout.width() == 0 {
        refuse!("the table has no columns yet, and so no keys");
    }
    let key = layout.settings.key.clone();
    let expected = ExpectedColumns {
        fields: key.clone(),
        least_fields: key.len(),
        key,
        stored: layout.settings.columns.clone(),
        may_end_in_total: true,
        former_names: layout.settings.former_names.clone(),
        ..ExpectedColumns::default()
    };
    let (schema, mut batches) = (
        std::sync::Arc::new(layout.source.project(&layout.key_columns)?),
        Vec::new(),
    );
    for reader in Reader::open_all(context, input, &expected)? {
        let names = reader.columns.iter().map(|column| column.name.clone());
        let names = layout.settings.current_names(names.collect(), &[]);
        for piece in reader.pieces(context)? {
            reader.read(context, &piece, &mut |raw| {
                let convert = |&key: &usize| {
                    let column = &layout.settings.columns[key];
                    let place = names.iter().position(|name| same_name(name, &column.name));
                    let place = place.ok_or_else(|| {
                        refusal!("{} lacks the key column '{}'", reader.name, column.name)
                            .in_file(&reader.name)
                            .in_column(&column.name)
                    })?;
                    let converter = Converter {
                        zone: &layout.clock().zone,
                        options: &reader.options,
                        declared: true,
                    };
                    let given = &raw.columns[place];
                    let values = converter.to_column(given, column).and_then(|values| {
                        // Keys that were typed come as text in memory, whatever they stand for.
                        if reader.has_address() && !reader.columns[place].is_spelled {
                            Verbatim::Key.check(given, &values)?;
                        }
                        Ok(values)
                    });
                    match values.map_err(|misfit| {
                        refusal!(
                            "'{}' does not fit the key column '{}', which is {}",
                            misfit.value,
                            column.name,
                            column.type_name()
                        )
                        .in_file(&reader.name)
                        .in_column(&column.name)
                    })? {
                        values if values.null_count() > 0 => Err(refusal!(
                            "{}: the key column '{}' is NULL",
                            reader.name,
                            column.name
                        )
                        .in_file(&reader.name)
                        .in_column(&column.name)),
                        values => Ok(crate::model::keys::canonical(&values)),
                    }
                };
                batches.push(RecordBatch::try_new(
                    schema.clone(),
                    layout
                        .key_columns
                        .iter()
                        .map(convert)
                        .collect::<Result<_>>()?,
                )?);
                Ok(ControlFlow::Continue(()))
            })?;
        }
    }
    Ok(concat_batches(&schema, &batches)?.into_parts().1)
}
