use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;

/// Ends with a failure, as a process that SIGTERM killed does. The operator does not watch pods that have
/// succeeded, so it could not replace such a guard.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Outcome {
    // A container's first process gets only the signals that it handles.
    signal(SignalKind::terminate())?.recv().await;
    std::process::exit(128 + libc::SIGTERM)
}
