//! Reads the bytes of a request as they arrive, within the limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::server::budget::{Share, UploadWatch};
use crate::server::caller::Caller;
use crate::server::error::{ApiError, Result, invalid};

/// How long a request may take to arrive, even when nobody needs the memory that it holds.
const UPLOAD_TIME: Duration = Duration::from_secs(120);
const DISCARD_TIME: Duration = Duration::from_secs(10);
/// The most memory that is set aside for bytes that a caller has announced but not sent.
const MAX_RESERVED: usize = 1 << 20;
const EVICTED: ApiError =
    ApiError::Unavailable("the request was arriving too slowly, and others needed its memory; send it again");

/// The body of a request.
pub struct Upload {
    pub caller: Arc<Caller>,
    body: Incoming,
    /// What has arrived and was not yet asked for.
    unread: Bytes,
}

impl Upload {
    pub fn new(body: Incoming, caller: Arc<Caller>) -> Self {
        Self { caller, body, unread: Bytes::new() }
    }

    /// For a library that reads the body itself.
    pub fn into_body(self) -> Incoming {
        self.body
    }

    pub async fn whole(&mut self, share: &mut Share) -> Result<Bytes> {
        let claimed =
            self.body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        share.admit(claimed.unwrap_or_default())?;
        self.up_to(claimed.unwrap_or(usize::MAX), share).await
    }

    /// The next `length` bytes, or fewer where the body ends first. `share` then holds just these.
    pub async fn up_to(&mut self, length: usize, share: &mut Share) -> Result<Bytes> {
        in_time(async {
            // Most requests come in one piece, and need no copy.
            if length == 0 || !self.has_more().await? || self.unread.len() >= length {
                let bytes = self.unread.split_to(length.min(self.unread.len()));
                return share.hold(bytes.len()).map(|()| bytes);
            }
            let watch = share.begin_upload(Instant::now());
            let bytes = unless_evicted(&watch, self.gather(length, share, &watch)).await;
            share.end_transfer();
            bytes
        })
        .await
    }

    async fn gather(&mut self, length: usize, share: &mut Share, watch: &UploadWatch) -> Result<Bytes> {
        let reserved = if length == usize::MAX { 0 } else { length.min(MAX_RESERVED) };
        // Counted now, or a flood of bodies would each get half way before any was refused.
        share.hold(reserved)?;
        let mut bytes = Vec::with_capacity(reserved);
        while bytes.len() < length && self.has_more().await? {
            let piece = self.unread.split_to(self.unread.len().min(length - bytes.len()));
            watch.received(piece.len());
            share.hold(reserved.max(bytes.len() + piece.len()))?;
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.into())
    }

    /// Whether the body ends here. `share` holds what came before, and gives way if the end is slow to come.
    pub async fn ends(&mut self, share: &mut Share) -> Result<bool> {
        if let Some(has_more) = self.has_more().now_or_never() {
            return Ok(!has_more?);
        }
        let watch = share.begin_upload(Instant::now());
        let has_more = in_time(unless_evicted(&watch, self.has_more())).await;
        share.end_transfer();
        Ok(!has_more?)
    }

    /// Waits for the next byte, or for the end.
    pub async fn has_more(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            let frame = frame.map_err(|error| invalid!("the body was cut short: {error}"))?;
            self.unread = frame.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// Reads what is left of a refused request. Most clients send all of it before they read, and would
    /// see a reset connection in place of the answer.
    pub fn discard(self) {
        let mut body = self.body;
        if !body.is_end_stream() {
            tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

fn in_time<T>(reading: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    timeout(UPLOAD_TIME, reading)
        .map(|outcome| outcome.map_err(|_| invalid!("the body did not arrive within {UPLOAD_TIME:?}"))?)
}

async fn unless_evicted<T>(watch: &UploadWatch, reading: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = watch.evicted() => Err(EVICTED),
        outcome = reading => outcome,
    }
}
