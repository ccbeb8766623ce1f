//! Accepts connections, and decides when each should end.
//!
//! Closing an idle HTTP/1 connection races with its client's next request, which then fails. So such
//! a connection is asked to leave by `Connection: close` on an answer, and is cut while idle only when
//! the process ends or the listener is full. HTTP/2 has GOAWAY, which is safe at any time.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderValue, Version, header};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::routes::Routes;
use super::tls::Tls;
use super::wire::http::Request;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// While the listener is full, connections that stay silent this long give way.
const SILENCE_WHEN_FULL: Duration = Duration::from_secs(2);
/// When TCP gives up on a client that has vanished or stopped reading.
const DEAD_PEER_TIME: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 256;
const MAX_HEADER_BYTES: u32 = 64 << 10;

pub struct Listener {
    routes: Routes,
    tls: Option<Tls>,
    http: Builder<TokioExecutor>,
    max_connections: u32,
    places: Arc<Semaphore>,
    is_full: Notify,
}

/// What a connection's requests tell the task that decides its end.
#[derive(Default)]
struct Activity {
    was_used: AtomicBool,
    speaks_http2: Notify,
}

impl Listener {
    pub fn new(routes: Routes, tls: Option<Tls>, max_connections: u32) -> Arc<Self> {
        let mut http = Builder::new(TokioExecutor::new());
        // This also bounds the buffer that each connection keeps after a large request.
        http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
        http.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
        let places = Arc::new(Semaphore::new(max_connections as usize));
        Arc::new(Self { routes, tls, http, max_connections, places, is_full: Notify::new() })
    }

    /// Serves until the server has stopped and the last connection has closed.
    pub async fn run(self: Arc<Self>, socket: std::net::TcpListener) -> std::io::Result<()> {
        let mut lifecycle = self.routes.server.lifecycle.subscribe();
        tokio::select! {
            never = self.accept(TcpListener::from_std(socket)?) => match never {},
            _ = lifecycle.wait_for(|lifecycle| lifecycle.stopped) => {}
        }
        self.places.acquire_many(self.max_connections).await.ok();
        Ok(())
    }

    async fn accept(self: &Arc<Self>, socket: TcpListener) -> Infallible {
        loop {
            let place = self.free_place().await;
            match socket.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().open(stream, place))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn free_place(&self) -> OwnedSemaphorePermit {
        loop {
            match timeout(SILENCE_WHEN_FULL, self.places.clone().acquire_owned()).await {
                Ok(place) => return place.expect("the semaphore is never closed"),
                Err(_) => self.is_full.notify_waiters(),
            }
        }
    }

    async fn open(self: Arc<Self>, stream: TcpStream, _place: OwnedSemaphorePermit) {
        // These fail only on a connection that is already gone, which its first read will show.
        tune(&stream).ok();
        let Some(tls) = &self.tls else { return self.converse(stream).await };
        let Some(acceptor) = tls.acceptor() else { return };
        // Boxed, so that plain connections do not carry room for a TLS session.
        Box::pin(async {
            match timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await {
                Ok(Ok(stream)) => self.converse(stream).await,
                Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                Err(_) => tracing::debug!("a TLS handshake timed out"),
            }
        })
        .await;
    }

    async fn converse(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let activity = Arc::new(Activity::default());
        let service = service_fn(|request: Request| {
            let is_http2 = request.version() == Version::HTTP_2;
            activity.was_used.store(true, Ordering::Relaxed);
            if is_http2 {
                activity.speaks_http2.notify_one();
            }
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
        // A task of its own, so that each request does not also poll all that it waits for.
        let time_to_go = AbortOnDropHandle::new(tokio::spawn(self.clone().time_to_go(activity.clone())));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            _ = time_to_go => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok();
    }

    async fn time_to_go(self: Arc<Self>, activity: Arc<Activity>) {
        let lifecycle = &self.routes.server.lifecycle;
        let stopped = async { lifecycle.subscribe().wait_for(|lifecycle| lifecycle.stopped).await.map(drop) };
        let http2_out_of_traffic = async {
            activity.speaks_http2.notified().await;
            lifecycle.subscribe().wait_for(|lifecycle| !lifecycle.in_traffic()).await.map(drop)
        };
        let silent_when_full = async {
            self.is_full.notified().await;
            while activity.was_used.swap(false, Ordering::Relaxed) {
                self.is_full.notified().await;
            }
        };
        tokio::select! {
            _ = stopped => {}
            _ = http2_out_of_traffic => {}
            () = silent_when_full => {}
        }
    }
}

fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(DEAD_PEER_TIME))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_PEER_TIME))
}
