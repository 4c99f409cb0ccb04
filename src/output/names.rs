//! Keeps columns of one name apart, as the two sides of a join may give them.

use arrow::datatypes::{Fields, Schema};

use crate::model::is_among;

/// The names of the columns, with a second `id` as `id_1`, a third as `id_2`, and so on.
pub(crate) fn distinct(schema: &Schema) -> Vec<String> {
    let given = || schema.fields().iter().map(|field| field.name());
    let mut names: Vec<String> = Vec::new();
    for name in given() {
        let is_free = |other: &String| !is_among(other, given()) && !is_among(other, &names);
        let numbered = if is_among(name, &names) {
            (1..).map(|number| format!("{name}_{number}")).find(is_free)
        } else {
            None
        };
        names.push(numbered.unwrap_or_else(|| name.clone()));
    }
    names
}

pub(super) fn distinct_fields(schema: &Schema) -> Fields {
    let named = schema.fields().iter().zip(distinct(schema));
    named
        .map(|(field, name)| field.as_ref().clone().with_name(name))
        .collect()
}
