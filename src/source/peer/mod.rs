//! Fetching from the other replicas of a ModelServer, so that a site downloads a model once.
//!
//! The operator introduces replicas to each other through the peers file. A reader opens a TLS connection
//! to another replica's status port, and sends one [`Request`] as a line of JSON. The answer is one byte,
//! [`FOUND`] or [`NOT_FOUND`], and then a cache entry's [`Index`] or one of its files, up to the end.

mod client;
mod server;
mod tls;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::disk::{self, blocking};
use super::layout::store::Recorded;
use crate::contract::Peers;
pub use client::PeerEntry;
pub use server::serve;
use tls::Identity;

const FOUND: u8 = 1;
const NOT_FOUND: u8 = 0;

/// How long to wait for the operator, which may be down, before turning to the origin.
const INTRODUCTION_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Request {
    digest: String,
    /// Left out to ask for the index.
    file: Option<String>,
    offset: u64,
    /// With the index, the key under which to look for the model's layout.
    layout: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    main: String,
    sizes: Vec<(String, u64)>,
    #[serde(default)]
    layout: Recorded,
}

/// This server's key pair, and the peers file that says whom it may talk to.
pub struct Peering {
    identity: Identity,
    file: PathBuf,
    /// The revision last waited for, so that its models and retries share one wait.
    awaited: Mutex<Option<(String, Instant)>>,
}

impl Peering {
    pub fn new(file: PathBuf) -> Self {
        Self { identity: Identity::generate(), file, awaited: Mutex::default() }
    }

    pub fn key(&self) -> String {
        self.identity.public_key.clone()
    }

    /// A missing or blank file introduces nobody.
    async fn peers(&self) -> Peers {
        let file = self.file.clone();
        blocking(move || disk::read_record(&file).unwrap_or_default()).await
    }

    /// The peers file, once it names `revision` or the wait for that is over.
    pub async fn introduction(&self, revision: &str) -> Peers {
        let since = {
            let mut awaited = self.awaited.lock();
            awaited.take_if(|(earlier, _)| earlier != revision);
            awaited.get_or_insert_with(|| (revision.to_owned(), Instant::now())).1
        };
        loop {
            let peers = self.peers().await;
            if revision.is_empty() || peers.revision == revision || since.elapsed() >= INTRODUCTION_WAIT {
                return peers;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
