//! An HTTP client that gives up on silence, and not on a long transfer.
//!
//! `object_store` limits a whole request to 30 seconds, body included. No large part meets that on a
//! slow link, however often it is retried.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};

/// The progress of an upload cannot be seen, so it gets the time that it needs at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 16 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Connector(Arc<Mutex<Option<HttpClient>>>);

impl Connector {
    /// A store's builder connects for credentials first, and for the store itself last.
    pub(super) fn last_client(&self) -> Option<HttpClient> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let limit = options.get_config_value(&ClientConfigKey::Timeout);
        let connect = |options| ReqwestConnector::default().connect(options);
        let unlimited = options.clone().with_timeout_disabled();
        let client = match limit.and_then(|limit| humantime::parse_duration(&limit).ok()) {
            Some(silence) => HttpClient::new(Patient {
                client: connect(&unlimited)?,
                silence,
            }),
            None => connect(options)?,
        };
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(client.clone());
        Ok(client)
    }
}

#[derive(Debug)]
struct Patient {
    client: HttpClient,
    silence: Duration,
}

#[async_trait]
impl HttpService for Patient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let silence = self.silence;
        let upload = request.body().content_length() as u64 / SLOWEST_BYTES_A_SECOND;
        let allowed = silence + Duration::from_secs(upload);
        let response = within(allowed, self.client.execute(request)).await??;
        Ok(response.map(|body| {
            let frames = stream::try_unfold(body, move |mut body| async move {
                let frame = within(silence, body.frame()).await?.transpose()?;
                Ok(frame.map(|frame| (frame, body)))
            });
            HttpResponseBody::new(StreamBody::new(frames))
        }))
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, HttpError> {
    tokio::time::timeout(limit, work).await.map_err(|_| {
        let why = format!("no answer for {}", humantime::format_duration(limit));
        HttpError::new(HttpErrorKind::Timeout, std::io::Error::other(why))
    })
}
