//! Fetching from the other replicas of a ModelServer, so that a site downloads a model once.
//!
//! The operator introduces replicas to each other through the peers file. A reader sends one sealed
//! [`Question`] in each request, and gets a sealed answer: an entry's [`Index`], or one of its files.

mod channel;
mod reader;
mod source;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::disk::{self, blocking};
use crate::contract::Peers;
use channel::KeyPair;
pub use reader::Replica;
pub use source::router;

/// The operator may be down, and then the origin is the only hope.
const INTRODUCTION_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Question {
    digest: String,
    /// Left out to ask for the index.
    file: Option<String>,
    offset: u64,
}

#[derive(Serialize, Deserialize)]
struct Index {
    main: String,
    sizes: Vec<(String, u64)>,
}

/// This server, as one of several replicas.
pub struct Member {
    keys: KeyPair,
    file: PathBuf,
    /// The revision last waited for, so that its models and retries share one wait.
    awaited: Mutex<Option<(String, Instant)>>,
}

impl Member {
    pub fn new(file: PathBuf) -> Self {
        Self { keys: KeyPair::generate(), file, awaited: Mutex::default() }
    }

    pub fn key(&self) -> String {
        hex::encode(self.keys.public)
    }

    /// A missing or blank file introduces nobody.
    async fn peers(&self) -> Peers {
        let file = self.file.clone();
        blocking(move || disk::read_record(&file).unwrap_or_default()).await
    }

    /// The peers file, once it speaks of `revision` or the wait for that is over.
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
