//! `serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use rand::distr::{Alphanumeric, SampleString};

use super::cluster::address;
use super::console::{Console, tell};
use crate::error::refuse;
use crate::{Result, ServeOptions, Server};

const PASSWORD: &str = "ZIPPER_PASSWORD";

#[derive(Args)]
pub(super) struct Serve {
    /// A table, or a folder of tables
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
    /// Where to listen; any address but loopback needs TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5433", value_parser = address)]
    bind: SocketAddr,
    /// A PEM file of the server's certificate; every client must then use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file of that certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Cancel a query that runs for longer
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: humantime::Duration,
}

impl Serve {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        if console.resources.remote.is_some() {
            refuse!("serve runs its queries itself, and takes no --cluster");
        }
        let given = std::env::var(PASSWORD).ok();
        let made = || Alphanumeric.sample_string(&mut rand::rng(), 24);
        let password = given.clone().unwrap_or_else(made);
        let mut options = ServeOptions::with_password(&password);
        options.bind = self.bind;
        options.tls = self.tls_cert.zip(self.tls_key);
        options.timeout = self.timeout.into();
        options.resources = console.resources.clone();
        let server = Server::bind(self.paths, options).await?;
        console.notes([format!("listening on {}", server.address()?)]);
        if given.is_none() {
            tell(
                "note:",
                &format!("the password is {password}; set {PASSWORD} to choose one"),
            );
        }
        server.run().await;
        Ok(())
    }
}
