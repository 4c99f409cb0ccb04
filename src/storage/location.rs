//! Where a table, an input or an export lives.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ObjectStore, RetryConfig};

use crate::error::{Error, ErrorKind, Result, refusal, refuse};

/// Without keys the S3 client would ask the instance metadata address, and hang where there is none.
const INSTANCE_CREDENTIALS: &str = "ZIPPER_INSTANCE_CREDENTIALS";

/// A local folder, an `s3://` URL, or a prefix in any object store.
#[derive(Clone)]
pub struct Location {
    text: PathBuf,
    store: Option<Arc<dyn ObjectStore>>,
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
            text: url.into(),
            store: Some(store),
        }
    }

    /// Another place in the same store.
    pub(crate) fn with_text(&self, text: &str) -> Self {
        Self {
            text: text.into(),
            store: self.store.clone(),
        }
    }

    pub(crate) fn resolve(&self) -> Result<Root> {
        let Some((scheme, rest)) = self.text.to_str().and_then(|text| text.split_once("://"))
        else {
            return Ok(Root::Local(self.text.clone()));
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains('@') {
            refuse!(
                "a URL cannot hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            );
        }
        let store = match (&self.store, scheme) {
            (Some(store), _) => store.clone(),
            (None, "file") => return Ok(Root::Local(rest.into())),
            (None, "s3" | "s3a") => s3(bucket).map_err(|error| error.within(self))?,
            (None, _) => refuse!(
                "{self}: only local paths and s3:// URLs are supported; for OSS, COS or MinIO set AWS_ENDPOINT_URL"
            ),
        };
        let prefix =
            object_store::path::Path::parse(prefix).map_err(|error| refusal!("{self}: {error}"))?;
        Ok(Root::Remote {
            store,
            bucket: format!("{scheme}://{bucket}"),
            prefix,
        })
    }
}

fn s3(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    use AmazonS3ConfigKey as Key;
    let retry = RetryConfig {
        max_retries: 6,
        retry_timeout: Duration::from_secs(120),
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retry);
    let has = |key| {
        builder
            .get_config_value(&key)
            .is_some_and(|value| !value.is_empty() && value != "false")
    };
    let may_ask = std::env::var(INSTANCE_CREDENTIALS)
        .is_ok_and(|value| matches!(value.as_str(), "1" | "true"));
    if !(has(Key::AccessKeyId) && has(Key::SecretAccessKey) || has(Key::SkipSignature) || may_ask) {
        refuse!(
            "no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {INSTANCE_CREDENTIALS}=1 to use this machine's role"
        );
    }
    if let Some(endpoint) = builder
        .get_config_value(&Key::S3Endpoint)
        .or_else(|| builder.get_config_value(&Key::Endpoint))
    {
        match url::Url::parse(&endpoint) {
            Ok(url) if url.password().is_some() || !url.username().is_empty() => {
                refuse!("AWS_ENDPOINT_URL cannot hold credentials")
            }
            Ok(url) if url.scheme() == "http" => builder = builder.with_allow_http(true),
            Ok(url) if url.scheme() == "https" => {}
            _ => refuse!("AWS_ENDPOINT_URL must start with https:// or http://"),
        }
    }
    Ok(Arc::new(builder.build().map_err(|error| {
        Error::caused(ErrorKind::Refused, "cannot set up S3", error)
    })?))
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
        }
    }
}
