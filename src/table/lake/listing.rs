//! Finds the tables in a folder, without listing their files.

use crate::error::Result;
use crate::storage::Storage;
use crate::storage::location::Root;
use crate::store::names::{LOG_FOLDER, SIDE_FOLDER};

/// The folders directly below the root that are tables. `None` if the root is one itself.
pub(super) fn tables(storage: &Storage) -> Result<Option<Vec<String>>> {
    let has = |folders: &[String], name: &str| folders.iter().any(|own| own == name);
    let all = folders(storage, "")?;
    if has(&all, LOG_FOLDER) || has(&all, SIDE_FOLDER) {
        return Ok(None);
    }
    let mut tables = Vec::new();
    for name in all.into_iter().filter(|name| !name.starts_with(['.', '_'])) {
        let inner = folders(storage, &name)?;
        tables.extend((has(&inner, LOG_FOLDER) && has(&inner, SIDE_FOLDER)).then_some(name));
    }
    Ok(Some(tables))
}

/// The names of the folders directly below one, in order.
fn folders(storage: &Storage, folder: &str) -> Result<Vec<String>> {
    let failed = |error: std::io::Error| storage.cannot("list", folder, error);
    let mut names = Vec::new();
    match &storage.root {
        Root::Local(root) if !root.join(folder).is_dir() => {}
        Root::Local(root) => {
            for entry in std::fs::read_dir(root.join(folder)).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                names.extend(
                    entry
                        .file_name()
                        .into_string()
                        .ok()
                        .filter(|_| entry.path().is_dir()),
                );
            }
        }
        Root::Remote { store, prefix, .. } => {
            let listed =
                storage.wait(store.list_with_delimiter(Some(&crate::storage::key(prefix, folder))));
            let below = listed
                .map_err(|error| failed(error.into()))?
                .common_prefixes;
            names.extend(
                below
                    .iter()
                    .filter_map(|path| Some(path.filename()?.to_owned())),
            );
        }
    }
    names.sort_unstable();
    Ok(names)
}
