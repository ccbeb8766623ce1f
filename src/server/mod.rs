//! The model server. It knows nothing of Kubernetes: it follows a few files, and answers on two ports.
//!
//! Three runtimes keep its jobs from starving one another. The main thread has the signals and the
//! status port. The inference port has a thread for each core of the CPU quota. The `loader` has one
//! more. `rest` and `grpc` only translate, and every request then takes the one path in `inference`.

mod address;
mod auth;
mod budget;
mod caller;
mod calls;
mod describe;
pub(crate) mod error;
mod files;
#[cfg(test)]
mod fuzz;
mod grpc;
mod inference;
mod listener;
mod loader;
pub(crate) mod metrics;
mod offload;
mod replay;
mod rest;
mod routes;
mod settings;
mod state;
mod tls;
mod watch;
pub(crate) mod wire;

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

pub use self::address::ListenAddress;
use self::auth::Access;
use self::listener::Listener;
use self::loader::wanted::Author;
pub use self::loader::wanted::check_name;
use self::loader::{Journal, Loader, Problem};
use self::routes::Routes;
pub use self::settings::{Limits, Models, Settings};
use self::state::Server;
use self::tls::Tls;
use crate::contract::Config;
use crate::source::Fetcher;

const MAX_CONNECTIONS: u64 = 4096;
const MAX_STATUS_CONNECTIONS: u32 = 128;
/// File descriptors that inference connections must leave to the status port and the loader.
const RESERVED_FILES: u64 = 256;
/// How long a shutdown waits for the last answers to be sent, and for the loader to remove its crash mark.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {error}")]
    Listen { address: ListenAddress, error: io::Error },
    #[error("cannot serve TLS from {}: {problem}", folder.display())]
    Tls { folder: PathBuf, problem: String },
    #[error(transparent)]
    Model(#[from] Problem),
    #[error("one of the server's threads panicked")]
    Panicked(#[from] oneshot::error::RecvError),
    #[error("cannot start the server: {0}")]
    Io(#[from] io::Error),
}

/// Serves until SIGTERM or SIGINT, and returns once what was accepted has been answered.
pub fn run(settings: Settings) -> Result<(), StartError> {
    let control = Builder::new_current_thread().enable_all().build()?;
    let outcome = control.block_on(serve(settings));
    control.shutdown_background();
    outcome
}

async fn serve(settings: Settings) -> Result<(), StartError> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Limits { threads, max_request_bytes, .. } = settings.limits;
    tracing::info!(version = describe::SERVER_VERSION, threads, max_request_bytes, "starting");
    let access = settings.token_file.as_deref().map_or(Ok(Access::Open), Access::from_file)?;
    let fetcher = Fetcher::new(settings.source.clone());
    let fetcher = settings.peers_file.iter().cloned().fold(fetcher, Fetcher::with_peers);
    let server = Arc::new(Server::new(&settings, access, fetcher));
    if let Some(file) = &settings.traffic_file {
        files::follow_traffic(file, server.clone())?;
    }
    tokio::spawn(server.clone().keep_time());
    let mut listening = start_listeners(&server, &settings)?;
    let mut loading = start_loader(&server, &settings)?;

    let drain = tokio::select! {
        _ = terminate.recv() => settings.drain,
        _ = interrupt.recv() => Duration::ZERO,
        ended = &mut loading => return Ok(ended??),
        ended = &mut listening => return Ok(ended??),
    };
    tracing::info!(drain = %humantime::format_duration(drain), "shutting down");
    server.lifecycle.send_modify(|lifecycle| lifecycle.terminating = true);
    let finish = async {
        sleep(drain).await;
        server.lifecycle.send_modify(|lifecycle| lifecycle.stopped = true);
        server.accepted.close();
        // An HTTP/2 client that is not polling never acknowledges the end of its connection.
        let all_answered = async {
            server.accepted.wait().await;
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            _ = listening => {}
            () = all_answered => {}
        }
    };
    tokio::select! {
        () = finish => {}
        _ = interrupt.recv() => {}
    }
    timeout(SHUTDOWN_GRACE, loading).await.ok();
    Ok(())
}

fn start_listeners(
    server: &Arc<Server>,
    settings: &Settings,
) -> Result<oneshot::Receiver<io::Result<()>>, StartError> {
    let tls = settings.tls_dir.as_deref().map(Tls::from_folder).transpose()?;
    let socket = bind("inference", settings.listen)?;
    if let Some(address) = settings.status_listen {
        let listener = Listener::new(Routes::status(server.clone()), None, MAX_STATUS_CONNECTIONS);
        tokio::spawn(listener.run(bind("status", address)?));
    }
    let routes = Routes::inference(server.clone(), settings.status_listen.is_none());
    let listener = Listener::new(routes, tls, connection_limit());

    let threads = settings.limits.threads;
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder
        .worker_threads(threads)
        .max_blocking_threads(threads + 1)
        .thread_name("serve")
        .enable_all()
        .build()?;
    Ok(on_own_thread("serve", runtime, move || listener.run(socket))?)
}

fn bind(port: &str, address: ListenAddress) -> Result<TcpListener, StartError> {
    let socket = address.bind().map_err(|error| StartError::Listen { address, error })?;
    tracing::info!(port, address = %socket.local_addr()?, "listening");
    Ok(socket)
}

fn connection_limit() -> u32 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_CONNECTIONS + RESERVED_FILES);
    let current = current.unwrap_or(u64::MAX);
    let has_enough =
        current >= wanted || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    let files = if has_enough { wanted } else { current };
    files.saturating_sub(RESERVED_FILES).max(files / 2) as u32
}

/// The loader ends when the server begins to shut down, or when the one model cannot be loaded.
fn start_loader(
    server: &Arc<Server>,
    settings: &Settings,
) -> io::Result<oneshot::Receiver<Result<(), Problem>>> {
    let (wanted, changes) = tokio::sync::watch::channel(Default::default());
    let (journal, fixed) = match &settings.models {
        Models::One(model) => {
            (Journal::default(), Some(Config { models: vec![(**model).clone()], ..Config::default() }))
        }
        Models::Watched { config, overriding } => {
            let config = std::path::absolute(config)?;
            let author = if settings.is_pod() { Author::Program } else { Author::Person };
            files::follow_config(&config, overriding.as_deref(), author, server.clone(), wanted)?;
            (Journal::new(server.fetcher.cache_dir(), &config, &settings.identity), None)
        }
    };
    let (server, is_watched) = (server.clone(), fixed.is_none());
    let runtime = Builder::new_current_thread().thread_name("load").enable_all().build()?;
    on_own_thread("load", runtime, move || async move {
        let mut lifecycle = server.lifecycle.subscribe();
        let loader = Loader::new(server.clone(), journal, changes.clone());
        let work = async {
            let Some(config) = fixed else { match loader.follow().await {} };
            loader.load_once(&config).await?;
            std::future::pending().await
        };
        tokio::select! {
            failed = work => failed,
            never = loader::prefetch::follow(&server, changes), if is_watched => match never {},
            _ = lifecycle.wait_for(|lifecycle| lifecycle.terminating) => Ok(()),
        }
    })
}

fn on_own_thread<F: Future<Output: Send + 'static>>(
    name: &str,
    runtime: Runtime,
    work: impl FnOnce() -> F + Send + 'static,
) -> io::Result<oneshot::Receiver<F::Output>> {
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        done.send(runtime.block_on(work())).ok();
        runtime.shutdown_background();
    })?;
    Ok(outcome)
}
