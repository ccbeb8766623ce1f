//! Log set-up for every subcommand.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// Libraries log only warnings and errors, while modelet also logs changes. Nothing is logged for a
/// request. The Kubernetes client is silenced, because it would log each error that it also returns.
const DEFAULT_FILTER: &str = "warn,modelet=info,kube_client=off";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// For a command whose output is its result, and which logs only if `MODELET_LOG` is set.
pub fn start_if_asked() {
    if std::env::var_os("MODELET_LOG").is_some() {
        start(Format::Text);
    }
}

/// Logs go to standard error. `MODELET_LOG` replaces the filter, as in `modelet=debug`.
pub fn start(format: Format) {
    let filter = EnvFilter::try_from_env("MODELET_LOG").unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    // A log that cannot be written, as on a full disk, must not end the process.
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).log_internal_errors(false);
    match format {
        Format::Text => log.with_ansi(stderr().is_terminal()).with_target(false).init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
