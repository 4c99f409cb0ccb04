//! Which folders of the form `name=value` give a column.

use std::collections::BTreeSet;

use super::files::{InputFile, first_date};
use super::raw::ExpectedColumns;
use crate::model::{is_among, same_name};

/// Together these say when the rows were exported.
const DATE_PARTS: [&str; 4] = ["year", "month", "day", "hour"];

/// Leaves to each file the folders that give a column. Returns the names of the others that vary.
pub(super) fn choose(
    files: &mut [InputFile],
    expected: &ExpectedColumns,
    is_log: bool,
) -> Vec<String> {
    let names: BTreeSet<_> = files
        .iter()
        .flat_map(InputFile::folder_names)
        .map(str::to_lowercase)
        .collect();
    let is_dated_by_parts = DATE_PARTS[..3].iter().all(|part| names.contains(*part));
    let mut varying = Vec::new();
    for name in names {
        let folders = files.iter().flat_map(|file| &file.folders);
        let values: BTreeSet<_> = folders
            .filter(|(other, _)| same_name(other, &name))
            .map(|(_, value)| value)
            .collect();
        let mut given = values.iter().copied().flatten().peekable();
        let are_dates = given.peek().is_some() && given.all(|value| first_date(value).is_some());
        let is_of_export = are_dates || (is_dated_by_parts && is_among(&name, DATE_PARTS));
        // A log's folders are those of its queue, such as `partition=0`.
        if expected.wants(&name) || (expected.stored.is_empty() && !is_of_export && !is_log) {
            continue;
        }
        if values.len() > 1 {
            varying.push(name.clone());
        }
        for file in &mut *files {
            file.folders.retain(|(other, _)| !same_name(other, &name));
        }
    }
    varying
}
