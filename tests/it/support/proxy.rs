//! Stands between the binary and the tests' S3 server, on loopback, and counts what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::sandbox::Sandbox;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Plain,
    /// About 600 KiB a second.
    Slow,
    /// It answers `UploadPartCopy` as a store that lacks it does.
    RefusesCopies,
}

#[derive(Default)]
pub(crate) struct Proxy {
    up: AtomicU64,
    down: AtomicU64,
}

impl Proxy {
    /// Has the sandbox's commands go through a new proxy.
    pub(crate) fn before(sandbox: &mut Sandbox, link: Link) -> Arc<Self> {
        let server = format!(
            "127.0.0.1:{}",
            std::env::var("ZIPPER_TEST_S3_PORT").unwrap()
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        sandbox.variables.push(("AWS_ENDPOINT_URL", endpoint));
        let proxy = Arc::new(Self::default());
        let counts = proxy.clone();
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                for client in listener.incoming().flatten() {
                    let server = TcpStream::connect(&server).unwrap();
                    let back = [&server, &client].map(|stream| stream.try_clone().unwrap());
                    scope.spawn(|| relay([client, server], link, &counts.up));
                    scope.spawn(|| relay(back, link, &counts.down));
                }
            })
        });
        proxy
    }

    /// The bytes sent to the server and received from it, headers included.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (
            self.up.load(Ordering::Relaxed),
            self.down.load(Ordering::Relaxed),
        )
    }
}

fn relay([mut from, mut to]: [TcpStream; 2], link: Link, count: &AtomicU64) {
    let mut buffer = vec![0; 32 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &buffer[..length];
        count.fetch_add(length as u64, Ordering::Relaxed);
        if link == Link::RefusesCopies
            && memchr::memmem::find(bytes, b"x-amz-copy-source").is_some()
        {
            let _ = from.write_all(b"HTTP/1.1 501 Not Implemented\r\ncontent-length: 0\r\n\r\n");
            continue;
        }
        if link == Link::Slow {
            std::thread::sleep(Duration::from_micros(length as u64 * 5 / 3));
        }
        if to.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
