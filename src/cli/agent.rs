use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, log};
use crate::agent::{self, Settings};
use crate::api::{StaticPolicy, parse_quantity};

/// Run this node's static pods. The Helm chart starts one agent on each node.
#[derive(clap::Args)]
pub struct Args {
    /// This node's name.
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The only image that new static pods may run.
    #[arg(long, value_name = "IMAGE")]
    server_image: String,
    #[command(flatten)]
    policy: StaticPolicy,
    /// The folder that the kubelet watches.
    #[arg(long, value_name = "DIR")]
    manifest_dir: PathBuf,
    /// A folder of the agent's own, on disk, for configs, credentials and caches.
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A folder of the agent's own, in memory.
    #[arg(long, value_name = "DIR")]
    run_dir: PathBuf,
    /// The most that each replica's cache may hold, such as 10Gi.
    #[arg(long, value_name = "QUANTITY", value_parser = bytes)]
    cache_limit: u64,
    /// How long a changed pod may stay silent before the last good one is restored, such as 60s.
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    start_timeout: Duration,
    /// How to write the log.
    #[arg(long, value_enum, default_value_t)]
    log_format: log::Format,
}

fn bytes(quantity: &str) -> Result<u64, &'static str> {
    parse_quantity(quantity)
        .map(|bytes| bytes as u64)
        .filter(|&bytes| bytes > 0)
        .ok_or("write a size such as 10Gi")
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Outcome {
    log::start(args.log_format);
    let settings = Settings {
        node: args.node,
        server_image: args.server_image,
        policy: args.policy,
        manifest_dir: args.manifest_dir,
        state_dir: args.state_dir,
        run_dir: args.run_dir,
        cache_limit_bytes: args.cache_limit,
        start_timeout: args.start_timeout,
    };
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        ended = agent::run(kube::Client::try_default().await?, settings) => Ok(ended?),
        _ = terminate.recv() => Ok(()),
    }
}
