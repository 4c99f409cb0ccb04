//! The names of the library's options in Python.

use std::collections::HashSet;
use std::sync::LazyLock;

use zipper::cli::embedded;

pub fn keyword(field: &str) -> &str {
    match field {
        "filter" => "where",
        "for_spreadsheet" => "spreadsheet",
        "format" => "input_format",
        "replace_several" => "yes",
        same => same,
    }
}

/// How a message names one of the library's options.
pub fn spell(option: &str) -> String {
    static SWITCHES: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let flags = embedded::commands().into_iter().flat_map(|(_, all)| all);
        let switches = flags.filter(|flag| flag.value.is_none());
        switches.map(|flag| flag.name.replace('-', "_")).collect()
    });
    match keyword(option) {
        "table" => "a keyword:".into(),
        name if SWITCHES.contains(name) => format!("{name}=True"),
        name => format!("`{name}`"),
    }
}
