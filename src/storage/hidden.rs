//! The name that a data file has until just before its commit, wherever files can be renamed.

/// Whether the readers that list a folder pass over this file.
pub(super) fn is_skipped(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with(['_', '.']))
}

/// Hive and Spark skip it for its start, and a glob of `*.parquet` for its end. It keeps a table file's stamp.
pub(super) fn name_for(name: &str) -> String {
    let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folder}_{file}.tmp")
}
