//! Files under one root, on a local disk or in an object store.
//!
//! The local disk is used directly: `object_store` never calls fsync, reopens a file for each read,
//! and cannot let the kernel copy bytes from one file to another.

pub(crate) mod location;

use std::fs::{self, File};
use std::io::{self, ErrorKind as IoKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use self::location::{Location, Root};
use crate::error::{Error, Result};

const DELETING_THREADS: usize = 4;

pub(crate) struct Storage {
    pub root: Root,
    runtime: Handle,
    /// Syncs run beside the work that follows each write.
    syncs: Mutex<Vec<(PathBuf, JoinHandle<io::Result<()>>)>>,
}

/// An open file. A local one stays readable after it is deleted.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Local(Arc<File>),
    Remote(Arc<dyn ObjectStore>, Key),
}

/// A stretch of a file to be written.
pub(crate) enum Part {
    Bytes(Bytes),
    Copied(Source, Range<u64>),
}

pub(crate) struct Listed {
    /// Relative to the root, with `/` between folders.
    pub name: String,
    pub bytes: u64,
}

impl Source {
    pub(crate) async fn read(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        match self {
            Self::Remote(store, key) => Ok(store.get_ranges(key, ranges).await?),
            Self::Local(file) => {
                let read = |range: &Range<u64>| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, range.start)
                        .map(|()| bytes.into())
                };
                ranges.iter().map(read).collect()
            }
        }
    }

    pub(crate) async fn read_one(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read(&[range]).await?.pop().unwrap_or_default())
    }
}

impl Storage {
    pub(crate) fn new(location: &Location, runtime: Handle) -> Result<Self> {
        Ok(Self {
            root: location.resolve()?,
            runtime,
            syncs: Mutex::default(),
        })
    }

    /// The same root, for work that must wait for its own writes only.
    pub(crate) fn fork(&self) -> Self {
        Self {
            root: self.root.clone(),
            runtime: self.runtime.clone(),
            syncs: Mutex::default(),
        }
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// A file's name as the user would type it; the root's for an empty name.
    pub(crate) fn show(&self, name: &str) -> String {
        match &self.root {
            Root::Local(root) => under(root, name).display().to_string(),
            Root::Remote { bucket, prefix, .. } => format!("{bucket}/{}", key(prefix, name)),
        }
    }

    /// A file's name as a process in another folder would type it.
    pub(crate) fn absolute(&self, name: &str) -> Result<String> {
        let Root::Local(root) = &self.root else {
            return Ok(self.show(name));
        };
        let path = under(root, name);
        let path = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path));
        Ok(path
            .map_err(|error| self.cannot("find", name, error))?
            .display()
            .to_string())
    }

    pub(crate) fn cannot(
        &self,
        verb: &str,
        name: &str,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Error {
        Error::failed(format!("cannot {verb} {}", self.show(name)), cause)
    }

    pub(crate) fn open(&self, name: &str) -> io::Result<Source> {
        Ok(match &self.root {
            Root::Local(root) => Source::Local(File::open(under(root, name))?.into()),
            Root::Remote { store, prefix, .. } => Source::Remote(store.clone(), key(prefix, name)),
        })
    }

    /// A whole file, or `None` if there is none.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Bytes>> {
        let bytes = match &self.root {
            Root::Local(root) => fs::read(under(root, name)).map(Bytes::from),
            Root::Remote { store, prefix, .. } => self
                .wait(async { store.get(&key(prefix, name)).await?.bytes().await })
                .map_err(io::Error::from),
        };
        unless_absent(bytes).map_err(|error| self.cannot("read", name, error))
    }

    /// The size of the file that the root itself names, if it is one.
    pub(crate) fn file_size(&self) -> Result<Option<u64>> {
        let size = match &self.root {
            Root::Local(root) => {
                fs::metadata(root).map(|found| found.is_file().then_some(found.len()))
            }
            Root::Remote { prefix, .. } if prefix.as_ref().is_empty() => Ok(None),
            Root::Remote { store, prefix, .. } => self
                .wait(store.head(prefix))
                .map(|found| Some(found.size))
                .map_err(io::Error::from),
        };
        Ok(unless_absent(size)
            .map_err(|error| self.cannot("read", "", error))?
            .flatten())
    }

    /// Every file below a folder, by name.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let listed: io::Result<Vec<_>> = match &self.root {
            Root::Local(root) => {
                let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
                    let entry = entry?;
                    let found = entry.metadata()?;
                    let name = entry
                        .path()
                        .strip_prefix(root)
                        .unwrap_or(entry.path())
                        .to_string_lossy()
                        .into_owned();
                    Ok(found.is_file().then_some(Listed {
                        name,
                        bytes: found.len(),
                    }))
                };
                let entries = walkdir::WalkDir::new(under(root, folder))
                    .min_depth(1)
                    .follow_links(true)
                    .into_iter();
                entries
                    .filter_map(|entry| {
                        unless_absent(describe(entry))
                            .map(Option::flatten)
                            .transpose()
                    })
                    .collect()
            }
            Root::Remote { store, prefix, .. } => {
                let relative = |key: &Key| {
                    key.as_ref()[prefix.as_ref().len()..]
                        .trim_start_matches('/')
                        .to_owned()
                };
                let objects = store.list(Some(&key(prefix, folder))).map_ok(|o| Listed {
                    name: relative(&o.location),
                    bytes: o.size,
                });
                self.wait(objects.try_collect()).map_err(io::Error::from)
            }
        };
        let mut listed = listed.map_err(|error| self.cannot("list", folder, error))?;
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// Writes a file under a name that nothing else uses. It is durable after [`Storage::flush`].
    pub(crate) fn write(&self, name: &str, parts: Vec<Part>) -> Result<()> {
        let written = match &self.root {
            Root::Local(root) => self.write_local(under(root, name), parts),
            Root::Remote { store, prefix, .. } => self.wait(upload(
                BufWriter::new(store.clone(), key(prefix, name)),
                parts,
            )),
        };
        written.map_err(|error| self.cannot("write", name, error))
    }

    fn write_local(&self, path: PathBuf, parts: Vec<Part>) -> io::Result<()> {
        path.parent().map(create_folder).transpose()?;
        let mut file = File::create_new(&path)?;
        for part in parts {
            match part {
                Part::Bytes(bytes) => file.write_all(&bytes)?,
                // Between two files this is `copy_file_range`, which shares blocks on XFS and Btrfs.
                // It moves the source's cursor, which nothing else uses: other reads name their offset.
                Part::Copied(Source::Local(from), range) => {
                    let (mut from, length) = (&*from, range.end - range.start);
                    from.seek(SeekFrom::Start(range.start))?;
                    if io::copy(&mut from.take(length), &mut file)? < length {
                        return Err(IoKind::UnexpectedEof.into());
                    }
                }
                Part::Copied(from, range) => file.write_all(&self.wait(from.read_one(range))?)?,
            }
        }
        let sync = thread::Builder::new().spawn(move || file.sync_all())?;
        self.syncs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((path, sync));
        Ok(())
    }

    /// Waits until everything written so far would survive a loss of power.
    pub(crate) fn flush(&self) -> Result<()> {
        let syncs = std::mem::take(&mut *self.syncs.lock().unwrap_or_else(PoisonError::into_inner));
        let failed =
            |path: &Path, error| Error::failed(format!("cannot write {}", path.display()), error);
        let mut folders = std::collections::BTreeSet::new();
        for (path, sync) in syncs {
            sync.join()
                .map_err(|_| Error::bug("a sync panicked"))?
                .map_err(|error| failed(&path, error))?;
            folders.extend(path.parent().map(Path::to_owned));
        }
        folders
            .iter()
            .try_for_each(|folder| sync_folder(folder).map_err(|error| failed(folder, error)))
    }

    pub(crate) fn delete(&self, names: &[String]) -> Result<()> {
        match &self.root {
            _ if names.is_empty() => Ok(()),
            // Freeing a large file's cached pages takes a while.
            Root::Local(root) => thread::scope(|scope| {
                let delete = |name: &String| {
                    unless_absent(fs::remove_file(under(root, name)))
                        .map(drop)
                        .map_err(|e| self.cannot("delete", name, e))
                };
                let share = |first| {
                    scope.spawn(move || {
                        names
                            .iter()
                            .skip(first)
                            .step_by(DELETING_THREADS)
                            .try_for_each(delete)
                    })
                };
                let threads: Vec<_> = (0..DELETING_THREADS.min(names.len())).map(share).collect();
                threads.into_iter().try_for_each(|thread| {
                    thread.join().map_err(|_| Error::bug("a delete panicked"))?
                })
            }),
            Root::Remote { store, prefix, .. } => {
                let keys: Vec<_> = names.iter().map(|name| Ok(key(prefix, name))).collect();
                let results = self.wait(
                    store
                        .delete_stream(stream::iter(keys).boxed())
                        .collect::<Vec<_>>(),
                );
                let deleted = results.into_iter().try_for_each(|result| {
                    unless_absent(result.map_err(io::Error::from)).map(drop)
                });
                deleted.map_err(|error| self.cannot("delete files in", "", error))
            }
        }
    }
}

async fn upload(mut writer: BufWriter, parts: Vec<Part>) -> io::Result<()> {
    for part in parts {
        let bytes = match part {
            Part::Bytes(bytes) => Ok(bytes),
            Part::Copied(from, range) => from.read_one(range).await,
        };
        if let Err(error) = async { io::Result::Ok(writer.put(bytes?).await?) }.await {
            // The first error is the one to report, whether or not the abort gets through.
            let _ = writer.abort().await;
            return Err(error);
        }
    }
    writer.shutdown().await
}

fn under(root: &Path, name: &str) -> PathBuf {
    if name.is_empty() {
        root.to_owned()
    } else {
        root.join(name)
    }
}

pub(crate) fn key(prefix: &Key, name: &str) -> Key {
    // Names come from a listing or from this library, so they are valid as they are.
    let joined = format!("{prefix}/{name}");
    Key::parse(&joined).unwrap_or_else(|_| joined.into())
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), IoKind::NotFound | IoKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(if folder.as_os_str().is_empty() {
        Path::new(".")
    } else {
        folder
    })?
    .sync_all()
}

/// Creates a folder and its parents, so that each survives a loss of power.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|path| !path.as_os_str().is_empty() && !path.exists())
        .collect();
    fs::create_dir_all(folder)?;
    missing
        .iter()
        .filter_map(|path| path.parent())
        .try_for_each(sync_folder)
}
