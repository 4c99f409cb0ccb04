//! Where an export may go, and what it may replace.

use std::path::Path;

use futures::TryStreamExt;

use crate::error::{Result, refuse};
use crate::storage::location::Root;
use crate::storage::{Listed, Storage, finished_name, key};
use crate::store::names::{LOG_FOLDER, OWN_FOLDERS, SIDE_FOLDER};

/// An empty, hidden file. Other tools name their files as an export does, so names alone prove nothing.
pub(super) const MARKER: &str = ".zipper-export";
const EXTENSIONS: [&str; 4] = ["parquet", "csv", "jsonl", "txt"];
/// A folder that holds one of these is a table, even if it has lost the other.
const SIGNS_OF_A_TABLE: [&str; 2] = [LOG_FOLDER, SIDE_FOLDER];

pub(super) fn file_name(number: u64, extension: &str) -> String {
    format!("part-{number:05}.{extension}")
}

fn is_exported(name: &str) -> bool {
    let parts = name
        .strip_prefix("part-")
        .and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(digits, extension)| {
        EXTENSIONS.contains(&extension)
            && digits
                .parse()
                .is_ok_and(|number| file_name(number, extension) == name)
    })
}

/// Refuses a folder that is a table or lies inside one, whichever table that is.
pub(super) fn check_outside_tables(table: &Storage, folder: &Storage) -> Result<()> {
    let address = folder.absolute("")?;
    let address = Path::new(&address);
    let is_segment = |path: &Path| OWN_FOLDERS.iter().any(|own| path.ends_with(own));
    if address.starts_with(table.absolute("")?)
        || address.ancestors().any(is_segment)
        || has_table_above(folder, address)?
    {
        return refuse_table(folder);
    }
    Ok(())
}

fn refuse_table<T>(folder: &Storage) -> Result<T> {
    let shown = folder.show("");
    refuse!("{shown} is a table, holds one or lies inside one; export to another folder")
}

fn has_table_above(folder: &Storage, address: &Path) -> Result<bool> {
    let Root::Remote { store, prefix, .. } = &folder.root else {
        // The folder need not exist yet, and the way to it may lead through links.
        let real = address
            .ancestors()
            .find_map(|path| path.canonicalize().ok());
        let is_table = |path: &Path| SIGNS_OF_A_TABLE.iter().any(|sign| path.join(sign).is_dir());
        return Ok(real.is_some_and(|real| real.ancestors().any(is_table)));
    };
    for depth in 0..=prefix.parts().count() {
        let above = prefix.parts().take(depth).collect();
        for sign in SIGNS_OF_A_TABLE {
            let mut listing = store.list(Some(&key(&above, sign)));
            // Keys that reach only the export's own prefix cannot list what lies above it.
            if let Ok(Some(_)) = folder.wait(listing.try_next()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The files of the earlier export in a folder. Refuses a folder that holds anything else.
pub(super) fn replaced(folder: &Storage, overwrite: bool) -> Result<Vec<Listed>> {
    let shown = folder.show("");
    if folder.file_size()?.is_some() {
        refuse!(
            "{shown} is a file, and an export is a folder; for one file, use `zipper history --output`"
        );
    }
    let mut survey = folder.survey("")?;
    survey.files.retain(|file| file.name != MARKER);
    // What an interrupted export left in HDFS goes with the next one.
    let is_whole = |name: &&String| !finished_name(name).is_some_and(is_exported);
    let files = survey.files.iter().map(|file| &file.name).filter(is_whole);
    let names: Vec<_> = files
        .chain(survey.unlisted.iter().map(|entry| &entry.name))
        .collect();
    if names
        .iter()
        .any(|name| name.split('/').any(|part| SIGNS_OF_A_TABLE.contains(&part)))
    {
        return refuse_table(folder);
    }
    if names.is_empty() {
        return Ok(survey.files);
    }
    if let Some(other) = names.iter().find(|name| !is_exported(name)) {
        refuse!(
            "{shown} already holds {other}, which no export wrote; [`overwrite`] replaces only an earlier export"
        );
    }
    if !folder.has(MARKER)? {
        refuse!(
            "{shown} already holds {}, but not the {MARKER} that marks an export; [`overwrite`] replaces only an earlier export, so remove the folder yourself if it may go",
            names[0]
        );
    }
    if !overwrite {
        refuse!("{shown} already holds files; pass [`overwrite`] to replace an earlier export");
    }
    Ok(survey.files)
}
