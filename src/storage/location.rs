//! Where a table, an input or an export lives.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;

use super::disk::DiskWatcher;
use super::part_copy::PartCopier;
use super::s3;
use crate::error::{Result, refusal, refuse};

/// A local folder, an `s3://` URL, or a prefix in any object store.
#[derive(Clone)]
pub struct Location {
    text: PathBuf,
    store: Option<Arc<dyn ObjectStore>>,
    pub(super) watcher: Option<DiskWatcher>,
}

#[derive(Clone)]
pub(crate) enum Root {
    Local(PathBuf),
    Remote {
        store: Arc<dyn ObjectStore>,
        /// The scheme and the bucket, such as `s3://lake`.
        bucket: String,
        prefix: object_store::path::Path,
    },
}

impl Location {
    /// A `url` such as `gs://bucket/members`, reached through `store`, whose root is the bucket.
    /// The store must list in order of name, as cloud stores do, and to be written to it must honour
    /// conditional puts.
    pub fn in_store(store: Arc<dyn ObjectStore>, url: &str) -> Self {
        Self {
            store: Some(store),
            ..Self::from(url)
        }
    }

    /// A local folder whose every use goes through `watcher`. It is for the project's own tests.
    #[doc(hidden)]
    pub fn watched(folder: impl AsRef<Path>, watcher: DiskWatcher) -> Self {
        Self {
            watcher: Some(watcher),
            ..Self::from(folder)
        }
    }

    /// Another place in the same store.
    pub(crate) fn with_text(&self, text: &str) -> Self {
        Self {
            text: text.into(),
            ..self.clone()
        }
    }

    pub(crate) fn resolve(&self) -> Result<Root> {
        Ok(self.connect()?.0)
    }

    /// The root, and a way to copy within its store if there is one.
    pub(super) fn connect(&self) -> Result<(Root, Option<Arc<PartCopier>>)> {
        let Some((scheme, rest)) = self.text.to_str().and_then(|text| text.split_once("://"))
        else {
            return Ok((Root::Local(self.text.clone()), None));
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains('@') {
            refuse!(
                "a URL cannot hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            );
        }
        let (store, copier) = match (&self.store, scheme) {
            (Some(store), _) => (store.clone(), None),
            (None, "file") => return Ok((Root::Local(rest.into()), None)),
            (None, "s3" | "s3a") => {
                let (store, copier) = s3::connect(bucket).map_err(|error| error.within(self))?;
                (Arc::new(store) as _, copier.map(Arc::new))
            }
            (None, _) => refuse!(
                "{self}: only local paths and s3:// URLs are supported; for another service that speaks S3 set AWS_ENDPOINT_URL"
            ),
        };
        let prefix =
            object_store::path::Path::parse(prefix).map_err(|error| refusal!("{self}: {error}"))?;
        let root = Root::Remote {
            store,
            bucket: format!("{scheme}://{bucket}"),
            prefix,
        };
        Ok((root, copier))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.display().fmt(f)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl<T: AsRef<Path>> From<T> for Location {
    fn from(text: T) -> Self {
        Self {
            text: text.as_ref().into(),
            store: None,
            watcher: None,
        }
    }
}
