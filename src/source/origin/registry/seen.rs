//! The manifests that were read lately.
//!
//! Docker Hub counts each GET of a manifest as a pull, and allows about a hundred in six hours. A HEAD is free.
//! So a fetch that is retried, as after a wrong `path`, only asks whether the manifest has changed.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use url::Url;

const MAX_COUNT: usize = 64;
/// The size of manifest that registries are required to accept.
const MAX_BYTES: usize = 4 << 20;

/// The newest is first.
static SEEN: Mutex<VecDeque<(Url, Bytes)>> = Mutex::new(VecDeque::new());

pub fn at(url: &Url) -> Option<Bytes> {
    SEEN.lock().iter().find(|(own, _)| own == url).map(|(_, manifest)| manifest.clone())
}

pub fn record(url: Url, manifest: Bytes) {
    let mut seen = SEEN.lock();
    seen.retain(|(own, _)| *own != url);
    seen.push_front((url, manifest));
    while seen.len() > MAX_COUNT || seen.iter().map(|(_, manifest)| manifest.len()).sum::<usize>() > MAX_BYTES
    {
        seen.pop_back();
    }
}
