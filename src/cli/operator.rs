use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, log};
use crate::api::StaticPolicy;
use crate::operator::{self, Policy, Settings};

/// Run the operator. The Helm chart starts two, of which one leads.
#[derive(clap::Args)]
pub struct Args {
    /// The image of the servers' pods.
    #[arg(long, value_name = "IMAGE")]
    server_image: String,
    /// The image of guard pods, which must be of this release [default: the servers' image].
    #[arg(long, value_name = "IMAGE")]
    guard_image: Option<String>,
    /// When the kubelet pulls those images.
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    server_image_pull_policy: Option<String>,
    /// A Secret, in each ModelServer's namespace, for pulling that image. May be repeated.
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    image_pull_secrets: Vec<String>,
    /// An architecture that the image was built for, such as amd64. May be repeated. Without any, every Linux
    /// node can get a replica.
    #[arg(long = "image-architecture", value_name = "NAME")]
    architectures: Vec<String>,
    #[command(flatten)]
    static_pods: StaticPolicy,
    /// This process's name in the lease. No two operators may share one.
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The namespace of the lease.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The node that this process runs on.
    #[arg(long, env = "NODE_NAME")]
    node: Option<String>,
    /// The port for metrics and health.
    #[arg(long, default_value_t = 9090)]
    port: u16,
    /// How to write the log.
    #[arg(long, value_enum, default_value_t)]
    log_format: log::Format,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Outcome {
    log::start(args.log_format);
    let policy = Policy {
        guard_image: args.guard_image.unwrap_or_else(|| args.server_image.clone()),
        image: args.server_image,
        image_pull_policy: args.server_image_pull_policy,
        image_pull_secrets: args.image_pull_secrets,
        architectures: args.architectures,
        static_pods: args.static_pods,
        own_node: args.node,
    };
    let settings = Settings { policy, identity: args.identity, namespace: args.namespace, port: args.port };
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(operator::run(kube::Client::try_default().await?, settings, terminate.recv()).await?)
}
