//! A store that records what is read from it, and lets a test step in at any one operation.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

pub(crate) enum Mishap {
    FailsBefore,
    FailsAfter,
    /// It takes effect, and nothing after it gets through.
    GoesDown,
    /// Something else happens first.
    Waits(BoxFuture<'static, ()>),
}

#[derive(Default)]
pub(crate) struct Record {
    /// For each operation so far, whether it changes the store.
    pub operations: Vec<bool>,
    /// A file and a number of bytes for each read.
    pub reads: Vec<(String, u64)>,
    /// At which operation, and what.
    pub mishap: Option<(usize, Mishap)>,
    pub ignores_conditions: bool,
    is_down: bool,
}

#[derive(Clone)]
pub(crate) struct Watched {
    inner: Arc<dyn ObjectStore>,
    record: Arc<Mutex<Record>>,
}

impl Watched {
    pub(crate) fn new(inner: Arc<dyn ObjectStore>) -> Arc<Self> {
        Arc::new(Self {
            inner,
            record: Arc::default(),
        })
    }

    pub(crate) fn record(&self) -> std::sync::MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    async fn watch<T>(
        &self,
        changes_store: bool,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let failure = || {
            Err(object_store::Error::Generic {
                store: "watched",
                source: "a planned failure".into(),
            })
        };
        let mishap = {
            let mut record = self.record();
            if record.is_down {
                return failure();
            }
            let number = record.operations.len();
            record.operations.push(changes_store);
            let mishap = record
                .mishap
                .take_if(|(at, _)| *at == number)
                .map(|(_, mishap)| mishap);
            record.is_down = matches!(mishap, Some(Mishap::GoesDown));
            mishap
        };
        match mishap {
            None => operation.await,
            Some(Mishap::FailsBefore) => failure(),
            Some(Mishap::FailsAfter | Mishap::GoesDown) => operation.await.and_then(|_| failure()),
            Some(Mishap::Waits(other)) => {
                other.await;
                operation.await
            }
        }
    }
}

#[async_trait]
impl ObjectStore for Watched {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        if self.record().ignores_conditions {
            options.mode = PutMode::Overwrite;
        }
        self.watch(true, self.inner.put_opts(path, payload, options))
            .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.watch(true, self.inner.put_multipart_opts(path, options))
            .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let result = self
            .watch(false, self.inner.get_opts(path, options))
            .await?;
        self.record()
            .reads
            .push((path.to_string(), result.range.end - result.range.start));
        Ok(result)
    }

    /// Counts what was asked for. A store's own version also fetches the gaps between near ranges.
    async fn get_ranges(
        &self,
        path: &Path,
        ranges: &[std::ops::Range<u64>],
    ) -> Result<Vec<bytes::Bytes>> {
        self.record().reads.extend(
            ranges
                .iter()
                .map(|range| (path.to_string(), range.end - range.start)),
        );
        self.watch(false, self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path| {
            let store = store.clone();
            async move {
                store
                    .watch(true, store.inner.delete(&path))
                    .await
                    .map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, listing) = (self.clone(), self.inner.list(prefix));
        stream::once(async move { store.watch(false, async { Ok(listing) }).await })
            .try_flatten()
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.watch(false, self.inner.list_with_delimiter(prefix))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.watch(true, self.inner.copy_opts(from, to, options))
            .await
    }
}

impl std::fmt::Debug for Watched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Watched({})", self.inner)
    }
}

impl std::fmt::Display for Watched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}
