//! Accepts connections, and decides when each should end.
//!
//! Closing an idle HTTP/1 connection races with its client's next request, which then fails. So we ask
//! such a client to leave with `Connection: close` on an answer, and close an idle connection only when
//! the process ends or a new caller needs the room. HTTP/2 has GOAWAY, which is safe at any time.

mod capacity;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Version, header};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::capacity::{Admission, Capacity};
use super::caller::{Caller, Metered};
use super::routes::Routes;
use super::tls::Tls;
use super::wire::body::Upload;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// When TCP gives up on a client that has vanished or stopped reading.
const DEAD_PEER_TIME: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 256;
const MAX_HEADER_BYTES: u32 = 64 << 10;

pub struct Listener {
    routes: Routes,
    tls: Option<Tls>,
    http: Builder<TokioExecutor>,
    capacity: Arc<Capacity>,
}

impl Listener {
    pub fn new(routes: Routes, tls: Option<Tls>, max_connections: u32) -> Arc<Self> {
        let mut http = Builder::new(TokioExecutor::new());
        // This also bounds the buffer that each connection keeps after a large request.
        http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
        http.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
        Arc::new(Self { routes, tls, http, capacity: Capacity::new(max_connections) })
    }

    /// Serves until the server has stopped and the last connection has closed.
    pub async fn run(self: Arc<Self>, socket: std::net::TcpListener) -> std::io::Result<()> {
        let mut lifecycle = self.routes.server.lifecycle.subscribe();
        tokio::select! {
            never = self.accept(TcpListener::from_std(socket)?) => match never {},
            _ = lifecycle.wait_for(|lifecycle| lifecycle.stopped) => {}
        }
        self.capacity.all_closed().await;
        Ok(())
    }

    async fn accept(self: &Arc<Self>, socket: TcpListener) -> Infallible {
        loop {
            // Accept first, so that no connection is closed unless a new one is waiting for its room.
            match socket.accept().await {
                Ok((stream, _)) => {
                    let admission = self.capacity.admit().await;
                    let caller = admission.caller.clone();
                    caller.set_task(tokio::spawn(self.clone().open(stream, admission)).abort_handle());
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn open(self: Arc<Self>, socket: TcpStream, admission: Admission) {
        // These fail only on a connection that is already gone, which its first read will show.
        tune(&socket).ok();
        let caller = &admission.caller;
        let stream = Metered { socket, caller: caller.clone() };
        let Some(tls) = &self.tls else {
            let fetcher = &self.routes.server.fetcher;
            if self.routes.has_status && fetcher.has_peers() && starts_with_tls(&stream.socket).await {
                return Box::pin(fetcher.serve_peer(stream)).await;
            }
            return self.serve_http(stream, caller).await;
        };
        let Some(acceptor) = tls.acceptor() else { return };
        // Boxed, so that plain connections do not carry room for a TLS session.
        Box::pin(async {
            match timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await {
                Ok(Ok(stream)) => self.serve_http(stream, caller).await,
                Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                Err(_) => tracing::debug!("a TLS handshake timed out"),
            }
        })
        .await;
    }

    async fn serve_http(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        caller: &Arc<Caller>,
    ) {
        let speaks_http2 = Arc::new(Notify::new());
        let service = service_fn(|request: http::Request<Incoming>| {
            let is_http2 = request.version() == Version::HTTP_2;
            if is_http2 {
                speaks_http2.notify_one();
            }
            caller.began_request(Instant::now());
            let request = request.map(|body| Upload::new(body, caller.clone()));
            let listener = self.clone();
            async move {
                let mut response = listener.routes.answer(request).await;
                if !is_http2 && !listener.routes.server.lifecycle.borrow().in_traffic() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        // This waits in a task of its own, so that it is not polled again with every request.
        let shutdown =
            AbortOnDropHandle::new(tokio::spawn(self.clone().shutdown_is_due(speaks_http2.clone())));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            _ = shutdown => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok();
    }

    /// Returns when a connection should finish its requests and close.
    async fn shutdown_is_due(self: Arc<Self>, speaks_http2: Arc<Notify>) {
        let lifecycle = &self.routes.server.lifecycle;
        let stopped = async { lifecycle.subscribe().wait_for(|lifecycle| lifecycle.stopped).await.map(drop) };
        let http2_out_of_traffic = async {
            speaks_http2.notified().await;
            lifecycle.subscribe().wait_for(|lifecycle| !lifecycle.in_traffic()).await.map(drop)
        };
        tokio::select! {
            _ = stopped => {}
            _ = http2_out_of_traffic => {}
        }
    }
}

/// Probes speak plain HTTP to the status port, and other replicas speak TLS to it.
async fn starts_with_tls(socket: &TcpStream) -> bool {
    const HANDSHAKE_RECORD: u8 = 22;
    let mut first = [0];
    socket.peek(&mut first).await.is_ok() && first == [HANDSHAKE_RECORD]
}

fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(DEAD_PEER_TIME))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_PEER_TIME))
}
