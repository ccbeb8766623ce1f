//! The operator. While it holds the lease it observes the cluster, plans for each ModelServer whose
//! inputs changed, and applies the plan. A new leader can read back all that it needs.

mod apply;
mod controller;
mod leader;
mod metrics;
mod observe;
mod plan;
mod probe;
mod reconciler;
mod schedule;

use std::future::Future;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use kube::Client;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use controller::Controller;
use leader::Election;
use metrics::Metrics;
pub use plan::observed::Policy;

pub struct Settings {
    pub policy: Policy,
    /// This process's name in the lease and in events.
    pub identity: String,
    /// Where the lease is.
    pub namespace: String,
    /// For metrics and the kubelet's probes.
    pub port: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on port {0}: {1}; choose another with --port")]
    Listen(u16, std::io::Error),
    #[error("cannot set up probes: {0}")]
    Probes(#[from] reqwest::Error),
}

/// Runs until `stop`, and then releases the lease.
pub async fn run(client: Client, settings: Settings, stop: impl Future) -> Result<(), Error> {
    let any = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let listener = TcpListener::bind(&any.map(|address| SocketAddr::new(address, settings.port))[..]).await;
    let listener = listener.map_err(|error| Error::Listen(settings.port, error))?;
    let metrics = Arc::new(Metrics::new());
    let _status_port = AbortOnDropHandle::new(tokio::spawn(metrics::serve(listener, metrics.clone())));
    let http = probe::client()?;

    let mut election = Election::new(client.clone(), &settings, metrics.clone());
    let lead_when_elected = async {
        loop {
            election.acquire().await;
            tracing::info!("leading");
            // Losing the lease drops the controller, which cancels every write in flight.
            let controller = Controller::start(client.clone(), http.clone(), &settings, metrics.clone());
            tokio::select! {
                () = election.keep_renewing() => tracing::warn!("lost the lease; standing by, while serving goes on as it was"),
                () = controller.run() => {}
            }
            metrics.stand_by();
        }
    };
    tokio::select! {
        () = lead_when_elected => {}
        _ = stop => {}
    }
    election.release().await;
    Ok(())
}
