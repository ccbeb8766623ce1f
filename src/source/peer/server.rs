//! Gives cache entries to the replicas that the peers file lists as readers.
//!
//! Any entry is given, whether or not this replica serves it, so a return to the previous revision
//! needs nothing of the source.

use std::io::{self, Cursor, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::time::timeout;

use super::{FOUND, Index, NOT_FOUND, Peering, Request};
use crate::source::cache::Cache;
use crate::source::disk::blocking;
use crate::source::layout::store;
use crate::source::{digest, names};

const MAX_REQUEST_BYTES: u64 = 4096;
/// For the handshake and the request together.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 128 << 10;

/// Answers the one request that a reader sends on `socket`.
pub async fn serve(
    peering: &Peering,
    cache: Arc<Cache>,
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let acceptor = peering.identity.acceptor(&peering.peers().await.readers);
    let receive = async {
        let mut stream = match acceptor.accept(socket).into_fallible().await {
            Ok(stream) => stream,
            Err((error, mut socket)) => {
                // Closing with the request unread would reset the connection, and the reader could miss
                // the alert that tells it to try again.
                tokio::io::copy(&mut (&mut socket).take(MAX_REQUEST_BYTES), &mut tokio::io::sink())
                    .await
                    .ok();
                return Err(error);
            }
        };
        let mut line = Vec::new();
        (&mut stream).take(MAX_REQUEST_BYTES).read_until(b'\n', &mut line).await?;
        Ok((stream, serde_json::from_slice::<Request>(&line)?))
    };
    let (mut stream, request) = timeout(REQUEST_TIMEOUT, receive).await??;
    match blocking(move || open(&cache, &request)).await {
        Some(mut content) => {
            stream.write_u8(FOUND).await?;
            tokio::io::copy_buf(&mut content, &mut stream).await?;
        }
        None => stream.write_u8(NOT_FOUND).await?,
    }
    stream.shutdown().await
}

/// Nothing is hashed here: the reader checks what it gets against the digest that it was told.
fn open(cache: &Cache, request: &Request) -> Option<Box<dyn AsyncBufRead + Send + Unpin>> {
    let (folder, main) = cache.locate(&request.digest)?;
    let Some(name) = &request.file else {
        let with_size = |name: String| folder.join(&name).metadata().ok().map(|file| (name, file.len()));
        let sizes = names::walk(&folder).ok()?.into_iter().filter_map(with_size).collect();
        let layouts = cache.layouts(&digest::parse(&request.digest).ok()?);
        let layout = request.layout.as_ref().map(|key| store::read(&layouts, key)).unwrap_or_default();
        return Some(Box::new(Cursor::new(serde_json::to_vec(&Index { main, sizes, layout }).ok()?)));
    };
    let mut file = std::fs::File::open(folder.join(names::contained(name).ok()?)).ok()?;
    file.seek(SeekFrom::Start(request.offset)).ok()?;
    Some(Box::new(BufReader::with_capacity(READ_BYTES, tokio::fs::File::from_std(file))))
}
