//! Reads the bytes of a request as they arrive, within the limits.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::server::budget::Share;
use crate::server::error::{Result, invalid};

/// How long a request may take to arrive. Until then it holds a share of the memory for requests.
const UPLOAD_TIME: Duration = Duration::from_secs(120);
const DISCARD_TIME: Duration = Duration::from_secs(10);
/// How much is set aside on the word of a claimed length.
const MAX_RESERVED: usize = 1 << 20;

pub struct Upload {
    body: Incoming,
    /// What has arrived and was not yet asked for.
    unread: Bytes,
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self { body, unread: Bytes::new() }
    }

    pub async fn whole(&mut self, share: &mut Share) -> Result<Bytes> {
        let claimed =
            self.body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        share.admit(claimed.unwrap_or_default())?;
        self.up_to(claimed.unwrap_or(usize::MAX), share).await
    }

    /// The next `length` bytes, or fewer where the body ends first.
    pub async fn up_to(&mut self, length: usize, share: &mut Share) -> Result<Bytes> {
        let gather = async {
            // Most requests come in one piece, and need no copy.
            if length == 0 || !self.has_more().await? || self.unread.len() >= length {
                let bytes = self.unread.split_to(length.min(self.unread.len()));
                return share.hold(bytes.len()).map(|()| bytes);
            }
            let reserved = if length == usize::MAX { 0 } else { length.min(MAX_RESERVED) };
            // Counted now, or a flood of bodies would each get half way before any was refused.
            share.hold(reserved)?;
            let mut bytes = Vec::with_capacity(reserved);
            while bytes.len() < length && self.has_more().await? {
                let piece = self.unread.split_to(self.unread.len().min(length - bytes.len()));
                share.hold(reserved.max(bytes.len() + piece.len()))?;
                bytes.extend_from_slice(&piece);
            }
            Ok(bytes.into())
        };
        timeout(UPLOAD_TIME, gather)
            .await
            .map_err(|_| invalid!("the body did not arrive within {UPLOAD_TIME:?}"))?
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
