//! The local disk as an object store whose puts are durable, for the files that delta-rs writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::storage::{create_folder, sync_folder};
use crate::store::names::Stamp;

#[derive(Debug)]
pub(crate) struct DurableDisk {
    disk: LocalFileSystem,
    table: PathBuf,
    /// Names the temporary files, so that a later sweep can tell when they are dead.
    stamp: Stamp,
}

impl DurableDisk {
    pub(crate) fn new(table: PathBuf, stamp: Stamp) -> Self {
        Self {
            disk: LocalFileSystem::new(),
            table,
            stamp,
        }
    }

    fn put(
        &self,
        target: &std::path::Path,
        payload: &PutPayload,
        mode: &PutMode,
    ) -> io::Result<()> {
        let (staged, folder) = (
            self.table.join(self.stamp.side_file("staged", "tmp")),
            target.parent().unwrap_or(target),
        );
        create_folder(folder)?;
        let mut file = File::create_new(&staged)?;
        payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
        file.sync_all()?;
        match mode {
            // Unlike a rename, a link fails if the name is taken.
            PutMode::Create => fs::hard_link(&staged, target)?,
            _ => fs::rename(&staged, target)?,
        }
        sync_folder(folder)
    }
}

impl std::fmt::Display for DurableDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.disk.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for DurableDisk {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        match self.put(
            &self.disk.path_to_filesystem(location)?,
            &payload,
            &options.mode,
        ) {
            Ok(()) => Ok(PutResult {
                e_tag: None,
                version: None,
            }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(object_store::Error::AlreadyExists {
                    path: location.to_string(),
                    source: error.into(),
                })
            }
            Err(error) => Err(object_store::Error::Generic {
                store: "local disk",
                source: error.into(),
            }),
        }
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.disk.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.disk.get_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.disk.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.disk.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.disk.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.disk.copy_opts(from, to, options).await
    }
}
