//! Zip archives: those that are workbooks, and those that hold one file.

use std::io::{self, Read, Seek};

use zip::ZipArchive;

use super::decoder::guarded;
use super::files::{InputFile, is_hidden};
use super::text::Stretch;
use crate::error::{Error, Result, counted};
use crate::exec::context::Context;

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";
const FORMAT: &str = "a zip archive";
/// Every `.xlsx` has the first, and every `.ods` the second.
const PARTS_OF_WORKBOOKS: [&str; 2] = ["[Content_Types].xml", "META-INF/manifest.xml"];

fn open<'a>(
    context: &'a Context,
    file: &InputFile,
) -> Result<ZipArchive<impl Read + Seek + use<'a>>> {
    let bytes = Stretch::buffered(context, file)?;
    guarded(file, FORMAT, || ZipArchive::new(bytes))
}

/// The only file of an archive, as a temporary file; `None` if the archive is a workbook.
pub(super) fn only_file(context: &Context, file: &InputFile) -> Result<Option<InputFile>> {
    let mut archive = open(context, file)?;
    let names: Vec<_> = archive
        .file_names_raw()
        .map(String::from_utf8_lossy)
        .collect();
    if names
        .iter()
        .any(|name| PARTS_OF_WORKBOOKS.contains(&name.as_ref()))
    {
        return Ok(None);
    }
    let is_file = |index: &usize| {
        let name = names[*index].trim_start_matches("./");
        !name.ends_with('/') && !is_hidden(name)
    };
    let files: Vec<_> = (0..names.len()).filter(is_file).collect();
    let [index] = files[..] else {
        let count = counted(files.len(), "file");
        return Err(file.refusal(format!(
            "is an archive of {count}, and only one of a single file is read; unpack it"
        )));
    };
    let name = format!("{}/{}", file.name, names[index]);
    let cannot_copy = |error| Error::failed(format!("cannot unpack {name}"), error).in_file(&name);
    let mut packed = archive
        .by_index(index)
        .map_err(|error| file.refusal(format!("cannot be unpacked: {error}")))?;
    let mut copy = tempfile::tempfile().map_err(cannot_copy)?;
    io::copy(&mut packed, &mut copy).map_err(|error| file.unreadable(error))?;
    let mut unpacked = InputFile::temporary(&name, copy).map_err(cannot_copy)?;
    unpacked.folders.clone_from(&file.folders);
    Ok(Some(unpacked))
}

/// Whether an archive unpacks to no more than `limit` bytes, whatever sizes it states.
pub(super) fn is_within(context: &Context, file: &InputFile, limit: u64) -> Result<bool> {
    let mut archive = open(context, file)?;
    if archive.decompressed_size() > Some(limit.into()) {
        return Ok(false);
    }
    let mut room = limit + 1;
    for index in 0..archive.len() {
        room -= guarded(file, FORMAT, || {
            io::copy(&mut archive.by_index(index)?.take(room), &mut io::sink())
        })?;
    }
    Ok(room > 0)
}
