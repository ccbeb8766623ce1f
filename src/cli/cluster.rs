//! What the commands that talk to a cluster share.

use kube::config::KubeConfigOptions;
use kube::{Client, Config};

use super::Outcome;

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
        let mut config = match self.context {
            Some(context) => {
                Config::from_kubeconfig(&KubeConfigOptions { context: Some(context), ..Default::default() })
                    .await?
            }
            None => Config::infer().await?,
        };
        if let Some(namespace) = self.namespace {
            config.default_namespace = namespace;
        }
        Ok(Client::try_from(config)?)
    }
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
