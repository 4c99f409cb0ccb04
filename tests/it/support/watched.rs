//! Records what is asked of a store or of the local disk, and lets a test step in at any call.

use std::io;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use zipper::{DiskCall as Call, Location};

const PLANNED: &str = "a planned failure";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Proceeds,
    FailsBefore,
    FailsAfter,
    /// It takes effect, and nothing after it gets through.
    GoesDown,
    /// Neither it nor anything after it gets through.
    IsDown,
}

/// Is asked before each call, with the name of its file, and may take its time.
type Gate = Box<dyn FnMut(Call, &str) -> Verdict + Send>;

pub(crate) fn changes_files(call: Call) -> bool {
    !matches!(call, Call::Read | Call::List)
}

/// Whether a call is the one that creates a log entry.
pub(crate) fn is_commit(call: Call, name: &str) -> bool {
    call == Call::Link && name.contains("_delta_log")
}

#[derive(Default)]
pub(crate) struct Record {
    pub calls: Vec<Call>,
    /// A file and a number of bytes for each read from a store.
    pub reads: Vec<(String, u64)>,
    /// The same for each put.
    pub puts: Vec<(String, u64)>,
    /// How many objects all listings held.
    pub listed: u64,
    pub ignores_conditions: bool,
    is_down: bool,
}

#[derive(Clone)]
pub(crate) struct Watched {
    inner: Arc<dyn ObjectStore>,
    record: Arc<Mutex<Record>>,
    gate: Arc<Mutex<Gate>>,
}

impl Watched {
    pub(crate) fn new(inner: Arc<dyn ObjectStore>) -> Arc<Self> {
        Self::gated(inner, |_, _| Verdict::Proceeds)
    }

    pub(crate) fn gated(
        inner: Arc<dyn ObjectStore>,
        gate: impl FnMut(Call, &str) -> Verdict + Send + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            inner,
            record: Arc::default(),
            gate: Arc::new(Mutex::new(Box::new(gate))),
        })
    }

    pub(crate) fn record(&self) -> std::sync::MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    /// A folder on a disk or in HDFS that is used as any is, and not through the store.
    pub(crate) fn folder(&self, path: impl AsRef<std::path::Path>) -> Location {
        let watched = self.clone();
        let watch = move |call, name: &str, make: &mut dyn FnMut() -> io::Result<()>| {
            let failure = || Err(io::Error::other(PLANNED));
            match watched.verdict(call, name) {
                Verdict::Proceeds => make(),
                Verdict::FailsBefore | Verdict::IsDown => failure(),
                Verdict::FailsAfter | Verdict::GoesDown => make().and_then(|()| failure()),
            }
        };
        Location::watched(path, Arc::new(watch))
    }

    fn verdict(&self, call: Call, name: &str) -> Verdict {
        let mut gate = self.gate.lock().unwrap();
        if self.record().is_down {
            return Verdict::IsDown;
        }
        let verdict = gate(call, name);
        let mut record = self.record();
        record.calls.push(call);
        record.is_down = matches!(verdict, Verdict::GoesDown | Verdict::IsDown);
        verdict
    }

    async fn watch<T>(
        &self,
        call: Call,
        path: Option<&Path>,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let failure = || {
            Err(object_store::Error::Generic {
                store: "watched",
                source: PLANNED.into(),
            })
        };
        match self.verdict(call, path.map_or("", Path::as_ref)) {
            Verdict::Proceeds => operation.await,
            Verdict::FailsBefore | Verdict::IsDown => failure(),
            Verdict::FailsAfter | Verdict::GoesDown => operation.await.and_then(|_| failure()),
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
        let call = match options.mode {
            PutMode::Create => Call::Link,
            _ if path.as_ref().contains("_delta_log") => Call::Rename,
            _ => Call::Write,
        };
        let bytes = payload.content_length() as u64;
        self.record().puts.push((path.to_string(), bytes));
        if self.record().ignores_conditions {
            options.mode = PutMode::Overwrite;
        }
        self.watch(
            call,
            Some(path),
            self.inner.put_opts(path, payload, options),
        )
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.watch(
            Call::Write,
            Some(path),
            self.inner.put_multipart_opts(path, options),
        )
        .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let result = self
            .watch(Call::Read, Some(path), self.inner.get_opts(path, options))
            .await?;
        let read = (path.to_string(), result.range.end - result.range.start);
        self.record().reads.extend((!is_head).then_some(read));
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
        self.watch(Call::Read, Some(path), self.inner.get_ranges(path, ranges))
            .await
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
                    .watch(Call::Delete, Some(&path), store.inner.delete(&path))
                    .await
                    .map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let store = self.clone();
        let prefix = prefix.cloned();
        let listing = async move {
            let prefix = prefix.as_ref();
            let listing = async { store.inner.list(prefix).try_collect::<Vec<_>>().await };
            let objects = store.watch(Call::List, prefix, listing).await?;
            store.record().listed += objects.len() as u64;
            Result::<_>::Ok(stream::iter(objects).map(Ok))
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.watch(Call::List, prefix, self.inner.list_with_delimiter(prefix))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.watch(
            Call::Write,
            Some(to),
            self.inner.copy_opts(from, to, options),
        )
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
