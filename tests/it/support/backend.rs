//! The places that the storage suite runs on: a local disk, and S3 and HDFS on loopback.

use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;
use zipper::Location;

use super::sandbox::Sandbox;
use super::watched::Watched;

pub(crate) const SECRET: &str = "a-secret-that-must-not-show";
const KEY_ID: &str = "tests";
const BUCKET: &str = "zipper-tests";

pub(crate) struct Backend {
    pub sandbox: Sandbox,
    pub store: Arc<dyn ObjectStore>,
    pub is_local: bool,
    /// What a URL has before the prefix.
    root: String,
    /// Keeps tests that share a bucket apart.
    prefix: String,
}

impl Backend {
    pub(crate) fn local() -> Self {
        let sandbox = Sandbox::new();
        let prefix = format!(
            "{}/tables",
            Path::from_filesystem_path(sandbox.path("")).unwrap()
        );
        Self {
            sandbox,
            store: Arc::new(LocalFileSystem::new()),
            is_local: true,
            root: String::new(),
            prefix,
        }
    }

    /// The server that `.ci/with-s3` starts.
    pub(crate) fn s3() -> Self {
        let port: u16 = std::env::var("ZIPPER_TEST_S3_PORT")
            .expect("run this under .ci/with-s3")
            .parse()
            .unwrap();
        let (mut sandbox, endpoint) = (Sandbox::new(), format!("http://127.0.0.1:{port}"));
        sandbox.variables = vec![
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_METADATA_ENDPOINT", endpoint.clone()),
        ];
        let builder = AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_allow_http(true)
            .with_bucket_name(BUCKET);
        let store = Arc::new(
            builder
                .with_access_key_id(KEY_ID)
                .with_secret_access_key(SECRET)
                .build()
                .unwrap(),
        );
        Self {
            sandbox,
            store,
            is_local: false,
            root: format!("s3://{BUCKET}"),
            prefix: format!("{:016x}", rand::random::<u64>()),
        }
    }

    /// The servers that `.ci/with-hdfs` starts.
    pub(crate) fn hdfs() -> Self {
        let (root, store) = hdfs();
        Self {
            sandbox: Sandbox::new(),
            store,
            is_local: false,
            root,
            prefix: format!("{:016x}", rand::random::<u64>()),
        }
    }

    /// Whether a table here is in an object store, and not in a file system.
    pub(crate) fn is_bucket(&self) -> bool {
        self.root.starts_with("s3:")
    }

    pub(crate) fn is_hdfs(&self) -> bool {
        self.root.starts_with("hdfs:")
    }

    /// Picks the cases of an exhaustive test. All of them take minutes, and so run only when a longer
    /// run is asked for.
    pub(crate) fn sampler(&self) -> impl FnMut() -> bool + use<> {
        let usual = if self.is_local {
            7
        } else if self.is_hdfs() {
            41
        } else {
            29
        };
        let step = std::env::var_os("ZIPPER_TEST_ROUNDS").map_or(usual, |_| 1);
        let mut cases = (0..step).cycle();
        move || cases.next() == Some(0)
    }

    /// As the command line takes it.
    pub(crate) fn url(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.root, self.prefix)
    }

    /// As the library takes it.
    pub(crate) fn plain(&self, name: &str) -> Location {
        if !self.is_bucket() {
            self.url(name).into()
        } else {
            self.location(self.store.clone(), name)
        }
    }

    /// The same under watch. A file system is still used directly, as the command line uses it.
    pub(crate) fn watched(&self, watched: &Arc<Watched>, name: &str) -> Location {
        if !self.is_bucket() {
            watched.folder(self.url(name))
        } else {
            self.location(watched.clone(), name)
        }
    }

    /// As an object store even on the local disk, through `store`, which may wrap this backend's.
    pub(crate) fn location(&self, store: Arc<dyn ObjectStore>, name: &str) -> Location {
        // The scheme tells Delta that a local listing is in no order.
        Location::in_store(
            store,
            &format!(
                "{}{}",
                if self.is_local { "file://" } else { "" },
                self.url(name)
            ),
        )
    }

    pub(crate) async fn put(&self, name: &str, bytes: bytes::Bytes) {
        self.store
            .put(&format!("{}/{name}", self.prefix).into(), bytes.into())
            .await
            .unwrap();
    }

    /// Each file's name within a folder, and its bytes.
    pub(crate) async fn contents(&self, folder: &str) -> Vec<(String, bytes::Bytes)> {
        let (folder, mut files) = (format!("{}/{folder}", self.prefix), Vec::new());
        for file in self
            .store
            .list(Some(&folder.as_str().into()))
            .try_collect::<Vec<_>>()
            .await
            .unwrap()
        {
            let bytes = self
                .store
                .get(&file.location)
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap();
            files.push((file.location.as_ref()[folder.len() + 1..].to_owned(), bytes));
        }
        files
    }

    /// Removes all that is in a folder, and a local folder itself.
    pub(crate) async fn remove(&self, folder: &str) {
        if self.is_local {
            return std::fs::remove_dir_all(self.url(folder)).unwrap();
        }
        for (name, _) in self.contents(folder).await {
            let key = format!("{}/{folder}/{name}", self.prefix);
            self.store.delete(&key.into()).await.unwrap();
        }
    }

    /// Copies a table, and returns the name of the copy.
    pub(crate) async fn copy(&self, table: &str) -> String {
        let copy = format!("copy-{:016x}", rand::random::<u64>());
        let put = async |(name, bytes)| self.put(&format!("{copy}/{name}"), bytes).await;
        futures::future::join_all(self.contents(table).await.into_iter().map(put)).await;
        copy
    }
}

/// The URL of the root of the tests' HDFS, and a client other than the one under test.
pub(crate) fn hdfs() -> (String, Arc<dyn ObjectStore>) {
    // Connections to a DataNode are shared between clients, so they must outlive each test.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let root = std::env::var("ZIPPER_TEST_HDFS").expect("run this under .ci/with-hdfs");
    let builder = HdfsObjectStoreBuilder::new().with_url(&root);
    let store = builder.with_io_runtime(RUNTIME.handle().clone()).build();
    (root, Arc::new(store.unwrap()))
}

/// Makes three tests of an `async fn(Backend)`.
macro_rules! on_each_backend {
    ($test:ident) => {
        mod $test {
            use crate::support::backend::Backend;

            #[tokio::test(flavor = "multi_thread")]
            async fn on_disk() {
                super::$test(Backend::local()).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs .ci/with-s3"]
            async fn on_s3() {
                super::$test(Backend::s3()).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs .ci/with-hdfs"]
            async fn on_hdfs() {
                super::$test(Backend::hdfs()).await;
            }
        }
    };
}

pub(crate) use on_each_backend;
