//! A lake is a folder of tables, and has no file of its own.

use tokio::runtime::Handle;

use super::blocking;
use crate::error::Result;
use crate::storage::Storage;
use crate::storage::location::{Location, Root};
use crate::store::names::LOG_FOLDER;

/// The tables in a folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lake {
    /// Each table's name, which is that of its folder, and its place. They are in order of name.
    pub tables: Vec<(String, Location)>,
}

impl Lake {
    /// Lists the tables directly below a folder, and opens none. A folder that is itself a table is a
    /// lake of one, and a folder that is not there has none.
    pub async fn open(location: impl Into<Location>) -> Result<Self> {
        let location = location.into();
        let storage = Storage::new(&location, Handle::current())?;
        blocking(move || {
            let folders = folders(&storage, "")?;
            if folders.iter().any(|name| name == LOG_FOLDER) {
                let path = storage.absolute("")?;
                let name = path
                    .trim_end_matches('/')
                    .rsplit('/')
                    .next()
                    .unwrap_or_default();
                return Ok(Self {
                    tables: vec![(name.into(), location)],
                });
            }
            let mut tables = Vec::new();
            for name in folders
                .into_iter()
                .filter(|name| !name.starts_with(['.', '_']))
            {
                if self::folders(&storage, &name)?
                    .iter()
                    .any(|inner| inner == LOG_FOLDER)
                {
                    tables.push((name.clone(), location.with_text(&storage.show(&name))));
                }
            }
            Ok(Self { tables })
        })
        .await
    }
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
