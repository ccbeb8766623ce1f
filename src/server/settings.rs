//! How a server is set up. The command line fills these in.

use std::path::PathBuf;
use std::time::Duration;

use super::ListenAddress;
use crate::contract::ModelConfig;
use crate::source;

pub struct Settings {
    pub models: Models,
    pub source: source::Settings,
    pub listen: ListenAddress,
    /// Without it, the one port also has status, probes and metrics.
    pub status_listen: Option<ListenAddress>,
    pub identity: String,
    pub traffic_file: Option<PathBuf>,
    pub peers_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub tls_dir: Option<PathBuf>,
    /// How long to keep answering after SIGTERM.
    pub drain: Duration,
    /// How long after its last call a model counts as in use.
    pub model_idle: Duration,
    pub limits: Limits,
}

pub enum Models {
    /// Served until the process ends, which it does at once if the model cannot be loaded.
    One(Box<ModelConfig>),
    Watched {
        config: PathBuf,
        overriding: Option<PathBuf>,
    },
}

/// Each limit but `threads` applies to every model separately.
#[derive(Clone, Copy)]
pub struct Limits {
    pub threads: usize,
    pub max_request_bytes: usize,
    pub max_queue: usize,
    pub max_queue_wait: Duration,
    /// For requests that set no `timeout` of their own.
    pub request_timeout: Duration,
    pub max_sequences: usize,
    pub sequence_idle: Duration,
}

impl Settings {
    /// The operator and the agent start every pod with both of these.
    pub(super) fn is_pod(&self) -> bool {
        self.source.remote_only && !self.identity.is_empty()
    }
}
