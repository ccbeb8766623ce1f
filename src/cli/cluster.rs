//! What the commands that talk to a cluster share.

use kube::config::{KubeConfigOptions, Kubeconfig, NamedCluster};
use kube::{Client, Config};

use super::{Outcome, proxy};

/// Which cluster and namespace, with kubectl's flags.
#[derive(clap::Args)]
pub struct Scope {
    /// The namespace, if not the context's.
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig's context, if not the current one.
    #[arg(long, global = true)]
    context: Option<String>,
}

impl Scope {
    /// The client's default namespace is the one asked for.
    pub async fn connect(self) -> Outcome<Client> {
        let mut config = match self.context.clone() {
            Some(context) => {
                Config::from_kubeconfig(&KubeConfigOptions { context: Some(context), ..Default::default() })
                    .await?
            }
            None => Config::infer().await?,
        };
        // Inside a pod there is no kubeconfig, and the API server is reached directly.
        if let Some(named) = kubeconfig_cluster(self.context) {
            let from_kubeconfig = named.cluster.and_then(|cluster| cluster.proxy_url);
            config.proxy_url =
                proxy::choose(&config.cluster_url, from_kubeconfig, |name| std::env::var(name).ok())?;
        }
        if let Some(namespace) = self.namespace {
            config.default_namespace = namespace;
        }
        Ok(Client::try_from(config)?)
    }
}

/// The kubeconfig's entry for the cluster of this context, or of the current one.
fn kubeconfig_cluster(context: Option<String>) -> Option<NamedCluster> {
    let kubeconfig = Kubeconfig::read().ok()?;
    let name = context.or(kubeconfig.current_context)?;
    let context = kubeconfig.contexts.into_iter().find(|named| named.name == name)?.context?;
    kubeconfig.clusters.into_iter().find(|named| named.name == context.cluster)
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("there is no ModelServer {name} in the namespace {namespace}; `modelet status -A` shows all")]
    NoSuchServer { name: String, namespace: String },
    #[error("this cluster has no ModelServer resource; install modelet's chart, or check the context")]
    NotInstalled,
    #[error("cannot read from the cluster: {0}")]
    Cluster(kube::Error),
}

impl ReadError {
    /// Converts the error of a list request. Such a request gets a 404 only if the CRD is not installed.
    pub fn of_list(error: kube::Error) -> Self {
        if has_code(&error, http::StatusCode::NOT_FOUND) { Self::NotInstalled } else { Self::Cluster(error) }
    }
}

pub fn has_code(error: &kube::Error, code: http::StatusCode) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Replaces control characters. A message may quote a model file or a web server, and those must not be
/// able to send escape sequences to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
