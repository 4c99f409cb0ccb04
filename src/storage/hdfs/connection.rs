//! One client for each HDFS, which all of a process shares, and the limits on its calls.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind as IoKind};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hdfs_native::{Client, ClientBuilder, HdfsError};
use tokio::runtime::{Builder, Handle, Runtime};

use super::umask;
use crate::error::{Error, ErrorKind, Result, refusal};

const TIMEOUT: &str = "ZIPPER_HDFS_TIMEOUT";
/// As Hadoop's `dfs.client.socket-timeout`.
const USUAL_SILENCE: Duration = Duration::from_secs(60);
/// What a client reads when it is made.
const VARIABLES: [&str; 3] = ["HADOOP_CONF_DIR", "HADOOP_HOME", "HADOOP_USER_NAME"];

/// A client that has written a file keeps its connection for as long as its runtime lives, and all
/// clients share their connections to DataNodes. So there is one runtime, which never stops.
struct Clients {
    runtime: Runtime,
    known: HashMap<(String, [Option<OsString>; 3]), Client>,
}

static CLIENTS: Mutex<Option<Clients>> = Mutex::new(None);

/// Whether that runtime may have been started. It never waits, so a forked process may ask.
#[cfg(feature = "cli")]
pub(crate) fn has_threads() -> bool {
    CLIENTS.try_lock().map_or(true, |clients| clients.is_some())
}

#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub(super) client: Client,
    /// The permissions of a new file.
    pub(super) file_mode: u32,
    runtime: Handle,
    silence: Duration,
}

impl Connection {
    /// `authority` is a NameNode's host and port, a name service, or empty for `fs.defaultFS`.
    /// Nothing is sent until the first call.
    pub(crate) fn to(authority: &str) -> Result<Self> {
        let silence = match std::env::var(TIMEOUT) {
            Ok(text) => humantime::parse_duration(&text)
                .map_err(|_| refusal!("{TIMEOUT} must be a length of time, such as 60s"))?,
            Err(_) => USUAL_SILENCE,
        };
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        let clients = match &mut *clients {
            Some(clients) => clients,
            none => none.insert(Clients {
                runtime: Builder::new_multi_thread()
                    .thread_name("hdfs")
                    .enable_all()
                    .build()
                    .map_err(|error| Error::failed("cannot start a client for HDFS", error))?,
                known: HashMap::new(),
            }),
        };
        let runtime = clients.runtime.handle().clone();
        let key = (authority.to_owned(), VARIABLES.map(std::env::var_os));
        let client = match clients.known.get(&key) {
            Some(client) => client.clone(),
            None => ClientBuilder::new()
                .with_url(format!("hdfs://{authority}/"))
                .with_io_runtime(runtime.clone())
                .build()
                .map_err(|error| unusable(authority, error))?,
        };
        clients.known.insert(key, client.clone());
        Ok(Self {
            client,
            file_mode: 0o666 & !umask::configured()?,
            runtime,
            silence,
        })
    }

    /// One call, or one step of a transfer. The client itself would wait for ever.
    pub(super) async fn call<T>(
        &self,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> io::Result<T> {
        let limited = {
            let _timers = self.runtime.enter();
            tokio::time::timeout(self.silence, call)
        };
        let silent = |_| {
            let why = format!("no answer for {}", humantime::format_duration(self.silence));
            io::Error::new(IoKind::TimedOut, why)
        };
        limited.await.map_err(silent)?.map_err(sorted)
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }
}

fn unusable(authority: &str, error: HdfsError) -> Error {
    match error {
        HdfsError::InvalidArgument(_) if authority.is_empty() => refusal!(
            "the URL names no NameNode, and HADOOP_CONF_DIR gives no fs.defaultFS that leads to one; write it as hdfs://HOST:PORT/PATH"
        ),
        HdfsError::InvalidArgument(_) => refusal!(
            "HADOOP_CONF_DIR gives no NameNodes for a name service '{authority}'; if that is a host, add its port, as in hdfs://{authority}:8020/"
        ),
        HdfsError::UrlParseError(why) => refusal!("'{authority}' is no NameNode's address: {why}"),
        other => Error::caused(
            ErrorKind::Refused,
            "cannot read the files in HADOOP_CONF_DIR",
            other,
        ),
    }
}

/// The NameNode sends a Java exception's class, and its message with a stack trace.
fn sorted(error: HdfsError) -> io::Error {
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    match error {
        HdfsError::FileNotFound(_) => io::Error::new(IoKind::NotFound, "there is no such file"),
        HdfsError::AlreadyExists(text) => io::Error::new(IoKind::AlreadyExists, first_line(&text)),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            let kind = match class.rsplit('.').next() {
                Some("FileNotFoundException") => IoKind::NotFound,
                Some("ParentNotDirectoryException") => IoKind::NotADirectory,
                Some("AccessControlException") => IoKind::PermissionDenied,
                _ => IoKind::Other,
            };
            io::Error::new(kind, first_line(&text))
        }
        // It is followed by a dump of all that is known of them.
        HdfsError::DataTransferError(text) if text.starts_with("All DataNodes failed") => {
            io::Error::other("no DataNode gave one of its blocks")
        }
        other => io::Error::other(other.to_string()),
    }
}
