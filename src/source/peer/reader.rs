//! Another replica, as an origin of one cache entry.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use url::Url;

use super::channel::{Cipher, KEY_SIZE, MAX_FRAME, parse_key};
use super::{Index, Member, Question};
use crate::contract::{PEER_PATH, Peer};
use crate::source::error::{Result, SourceError};
use crate::source::http;
use crate::source::origin::{Body, Item, Listing, Origin};

/// Replicas are near, and the next one or the origin is waiting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Replica {
    member: Arc<Member>,
    peer: Peer,
    digest: String,
}

impl Replica {
    pub fn new(member: Arc<Member>, peer: Peer, digest: &str) -> Self {
        Self { member, peer, digest: digest.to_owned() }
    }

    async fn ask(&self, file: Option<&str>, offset: u64) -> Result<BoxStream<'static, Result<Bytes>>> {
        let invalid = || SourceError::config("the peers file gives it no valid address or key");
        let address: SocketAddr = self.peer.address.parse().map_err(|_| invalid())?;
        let url = Url::parse(&format!("http://{address}{PEER_PATH}")).map_err(|_| invalid())?;
        let question = Question { digest: self.digest.clone(), file: file.map(String::from), offset };
        let question = serde_json::to_vec(&question).map_err(SourceError::config)?;
        let key = parse_key(&self.peer.key).ok_or_else(invalid)?;
        let (request, exchange) = self.member.keys.ask(&key, question).ok_or_else(invalid)?;

        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .build();
        let response = async { client?.post(url.clone()).body(request).send().await };
        let response = http::successful(response.await.map_err(|error| http::failure(&url, &error))?)?;
        let mut wire = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        let mut nonce = [0; KEY_SIZE];
        wire.read_exact(&mut nonce).await.map_err(broken)?;
        let frames = stream::try_unfold((wire, exchange.cipher(&nonce)), |(mut wire, mut cipher)| async {
            Ok(next_frame(&mut wire, &mut cipher).await?.map(|bytes| (bytes, (wire, cipher))))
        });
        Ok(frames.map_err(broken).boxed())
    }
}

async fn next_frame(
    wire: &mut (impl AsyncBufRead + Unpin),
    cipher: &mut Cipher,
) -> io::Result<Option<Bytes>> {
    if wire.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let mut sealed = vec![0; MAX_FRAME.min(wire.read_u32().await? as usize)];
    wire.read_exact(&mut sealed).await?;
    let bytes = cipher.open(sealed).ok_or_else(|| io::Error::other("a frame is not authentic"))?;
    Ok(Some(bytes.into()))
}

fn broken(error: io::Error) -> SourceError {
    SourceError::unavailable(format!("its answer broke off: {error}"))
}

impl Origin for Replica {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async {
            let index = http::gather(self.ask(None, 0).await?).await?;
            let index: Index = serde_json::from_slice(&index).map_err(SourceError::unavailable)?;
            let version = Some(self.digest.clone());
            let item = |(name, size)| Item { name, size: Some(size), sha256: None, version: version.clone() };
            let files = Item::all_inside("", &index.sizes.into_iter().map(item).collect::<Vec<_>>())?;
            let focus = files.iter().any(|item| item.name == index.main).then_some(index.main);
            Ok(Listing { files: Some(files), ..Listing::of(focus) })
        })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        Box::pin(async move {
            let bytes = self.ask(Some(&item.name), offset).await?;
            Ok(Body { start: offset, size: item.size, version: None, bytes })
        })
    }
}
