//! `cluster`. The commands are there in every build, so that one without the feature can say so.

use std::net::{SocketAddr, ToSocketAddrs};

use clap::Subcommand;

use super::console::Console;
use crate::Result;
use crate::error::refusal;

#[derive(Subcommand)]
pub(super) enum Process {
    /// Run the scheduler
    #[command(after_help = "Example:\n  zipper cluster scheduler --bind 127.0.0.1:50050")]
    Scheduler {
        /// Where to listen; whoever can reach it can run jobs
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = address)]
        bind: SocketAddr,
    },
    /// Run an executor
    #[command(
        after_help = "Example:\n  zipper cluster executor --scheduler 127.0.0.1:50050 --bind 127.0.0.1:50051"
    )]
    Executor {
        /// The scheduler's address
        #[arg(long, value_name = "HOST:PORT")]
        scheduler: String,
        /// Where to listen; it also takes the next port
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", value_parser = address)]
        bind: SocketAddr,
    },
}

pub(super) fn address(text: &str) -> Result<SocketAddr> {
    let found = text
        .to_socket_addrs()
        .map_err(|error| refusal!("write it as HOST:PORT ({error})"))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| refusal!("the host has no address"))
}

#[cfg(feature = "cluster")]
impl Process {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        use crate::cluster::processes;
        let (Self::Scheduler { bind } | Self::Executor { bind, .. }) = &self;
        let warning = if bind.ip().is_loopback() {
            ""
        } else {
            "; it has no authentication, so keep that address to a trusted network"
        };
        console.notes([format!("starting on {bind}{warning}")]);
        match self {
            Self::Scheduler { bind } => processes::scheduler(bind).await,
            Self::Executor { scheduler, bind } => {
                processes::executor(&scheduler, bind, &console.resources).await
            }
        }
    }
}

#[cfg(not(feature = "cluster"))]
impl Process {
    pub(super) async fn run(self, console: &mut Console) -> Result<()> {
        super::everywhere::on_cluster(console.resources.clone(), "").map(drop)
    }
}
