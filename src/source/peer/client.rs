//! Another replica, as an origin of one cache entry.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use super::{FOUND, Index, Peering, Request};
use crate::contract::Peer;
use crate::source::error::{Result, SourceError};
use crate::source::http;
use crate::source::layout::store::Recorded;
use crate::source::origin::{Body, Item, Listing, Origin};

/// These are short, because replicas are near each other and there is always another place to ask.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that one TLS record holds.
const READ_BYTES: usize = 16 << 10;

pub struct PeerEntry {
    peering: Arc<Peering>,
    peer: Peer,
    digest: String,
}

impl PeerEntry {
    pub fn new(peering: Arc<Peering>, peer: Peer, digest: &str) -> Self {
        Self { peering, peer, digest: digest.to_owned() }
    }

    /// The entry's files, and what the replica has under `layout_key`.
    pub async fn index(&self, layout_key: Option<&str>) -> Result<(Listing, Recorded)> {
        let index = http::gather(self.ask(None, 0, layout_key).await?).await?;
        let index: Index = serde_json::from_slice(&index).map_err(SourceError::unavailable)?;
        let version = Some(self.digest.clone());
        let item = |(name, size)| Item { name, size: Some(size), sha256: None, version: version.clone() };
        let files = Item::all_inside("", &index.sizes.into_iter().map(item).collect::<Vec<_>>())?;
        let named_file = files.iter().any(|item| item.name == index.main).then_some(index.main);
        Ok((Listing { files: Some(files), ..Listing::of(named_file) }, index.layout))
    }

    async fn ask(
        &self,
        file: Option<&str>,
        offset: u64,
        layout: Option<&str>,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let invalid = |_| SourceError::config("the peers file gives it no valid address");
        let address: SocketAddr = self.peer.address.parse().map_err(invalid)?;
        let (file, layout) = (file.map(String::from), layout.map(String::from));
        let request = Request { digest: self.digest.clone(), file, offset, layout };
        let (status, stream) = self.send(address, &request).await.map_err(failure)?;
        if status != FOUND {
            return Err(SourceError::not_found("its cache does not hold this digest"));
        }
        let chunks = stream::try_unfold(stream, |mut stream| async {
            let mut chunk = BytesMut::with_capacity(READ_BYTES);
            let count = timeout(STALL_TIMEOUT, stream.read_buf(&mut chunk)).await??;
            io::Result::Ok((count > 0).then(|| (chunk.freeze(), stream)))
        });
        Ok(chunks.map_err(failure).boxed())
    }

    /// Returns the answer's first byte, and the connection with the rest.
    async fn send(&self, address: SocketAddr, request: &Request) -> io::Result<(u8, TlsStream<TcpStream>)> {
        let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        socket.set_nodelay(true)?;
        let connector = self.peering.identity.connector(&self.peer.key);
        let exchange = async {
            let mut stream = connector.connect(address.ip().into(), socket).await?;
            stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
            stream.flush().await?;
            Ok((stream.read_u8().await?, stream))
        };
        timeout(STALL_TIMEOUT, exchange).await?
    }
}

fn failure(error: io::Error) -> SourceError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::AlertReceived(AlertDescription::AccessDenied)) => {
            SourceError::denied("its peers file does not list this replica as a reader")
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure)) => {
            SourceError::config("it does not have the key that the peers file gives for it")
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            SourceError::config("it does not answer in TLS; it may run another version of modelet")
        }
        _ => SourceError::unavailable(format!("the connection failed: {error}")),
    }
}

impl Origin for PeerEntry {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async { Ok(self.index(None).await?.0) })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        Box::pin(async move {
            let bytes = self.ask(Some(&item.name), offset, None).await?;
            Ok(Body { start: offset, size: item.size, version: None, is_gzipped: false, bytes })
        })
    }
}
