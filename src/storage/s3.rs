//! Sets up a client for S3 from the environment and `~/.aws`.

mod profile;

use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};

use super::http::Connector;
use super::part_copy::PartCopier;
use crate::error::{Error, ErrorKind, Result, refuse};

/// Without keys the S3 client would ask the instance metadata address, and hang where there is none.
const INSTANCE_CREDENTIALS: &str = "ZIPPER_INSTANCE_CREDENTIALS";
/// As `object_store` has it.
const DEFAULT_REGION: &str = "us-east-1";

pub(super) fn connect(bucket: &str) -> Result<(AmazonS3, Option<PartCopier>)> {
    use AmazonS3ConfigKey as Key;
    let retry = RetryConfig {
        max_retries: 6,
        retry_timeout: Duration::from_secs(120),
        ..RetryConfig::default()
    };
    let connector = Connector::default();
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(connector.clone())
        .with_retry(retry);
    let may_ask = std::env::var(INSTANCE_CREDENTIALS)
        .is_ok_and(|value| matches!(value.as_str(), "1" | "true"));
    let needs_keys = |builder: &AmazonS3Builder| {
        let has = |key| {
            let value = builder.get_config_value(&key);
            value.is_some_and(|value| !value.is_empty() && value != "false")
        };
        !(has(Key::AccessKeyId) && has(Key::SecretAccessKey) || has(Key::SkipSignature))
    };
    let lacks_keys = needs_keys(&builder);
    if profile::named().is_some() || (lacks_keys && !may_ask) {
        builder = profile::complete(builder, lacks_keys)?;
    }
    if needs_keys(&builder) && !may_ask {
        refuse!(
            "no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE to a profile in ~/.aws that has keys, or {INSTANCE_CREDENTIALS}=1 to use this machine's role"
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
    let region = builder.get_config_value(&Key::Region);
    let store = builder
        .build()
        .map_err(|error| Error::caused(ErrorKind::Refused, "cannot set up S3", error))?;
    let copier = connector.last_client().map(|client| PartCopier {
        store: store.clone(),
        client,
        bucket: bucket.to_owned(),
        region: region.unwrap_or_else(|| DEFAULT_REGION.into()),
    });
    Ok((store, copier))
}
