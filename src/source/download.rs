//! Bringing one file over a bad link.
//!
//! Beside the file lies a checkpoint: the source's version of it, and the length and digest of what
//! has reached the disk. A later attempt, in this process or after a reboot, goes on from there
//! only if both still hold, so bytes of two versions are never joined.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, Workspace};
use super::digest::{self, Hasher};
use super::disk::{self, blocking};
use super::error::{InCache, Result, SourceError};
use super::origin::{Body, Item, Origin};
use super::progress::Progress;
use super::retry::Backoff;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
const WRITE_SIZE: usize = 1 << 20;

#[derive(Clone)]
pub struct Blob {
    pub path: PathBuf,
    pub digest: String,
    pub version: Option<String>,
}

pub struct Download<'a> {
    pub origin: &'a dyn Origin,
    pub item: &'a Item,
    pub cache: &'a Arc<Cache>,
    pub workspace: &'a Arc<Workspace>,
    pub progress: &'a Progress,
    /// The digest that the whole model must have. It makes resuming safe where the source names
    /// no version.
    pub pin: Option<&'a str>,
}

impl Download<'_> {
    pub async fn run(self) -> Result<Blob> {
        let name = digest::key(&[self.item.identity()]);
        let workspace = self.workspace.clone();
        let mut partial = blocking(move || Partial::open(workspace, &name)).await?;
        let before = self.progress.fetched();
        let mut backoff = Backoff::new();
        let mut furthest = partial.state.length;
        let version = loop {
            let outcome;
            (partial, outcome) = self.attempt(partial, before).await?;
            match outcome {
                Ok(version) => break version,
                Err(error) => {
                    if partial.state.length > furthest {
                        (furthest, backoff) = (partial.state.length, Backoff::new());
                    }
                    backoff.after(error).await?;
                }
            }
        };
        if partial.is_gzipped {
            let limit = self.cache.limit;
            return blocking(move || partial.decompress(version, limit)).await;
        }
        let digest = partial.hasher.hex();
        match &self.item.sha256 {
            Some(expected) if *expected != digest => {
                // Do not keep it: a repaired file would be listed with the same digest, and never be fetched.
                blocking(move || disk::remove(&partial.path)).await?;
                Err(SourceError::mismatch(format!(
                    "the source lists sha256 {expected} for {}, but sent bytes with {digest}",
                    self.item.name
                )))
            }
            _ => Ok(Blob { path: partial.path, digest, version }),
        }
    }

    /// The outer error is the disk's, and ends the download. The inner one is the source's.
    async fn attempt(&self, mut partial: Partial, before: u64) -> Result<(Partial, Result<Option<String>>)> {
        let (mut body, version) = match self.open(&mut partial).await {
            Ok(opened) => opened,
            Err(error) => return Ok((partial, Err(error))),
        };
        partial.is_gzipped = body.is_gzipped;
        let size = self.item.size.or(body.size);
        if let Some(size) = size {
            disk::within_limit(&self.item.name, size, self.cache.limit)?;
            self.progress.expect(before + size);
            let (cache, missing) = (self.cache.clone(), size.saturating_sub(partial.state.length));
            blocking(move || cache.make_room(missing)).await?;
        }
        let mut overlap = partial.state.length - body.start;
        let mut pending = Vec::with_capacity(2 * WRITE_SIZE);
        let mut saved = Instant::now();
        let outcome = loop {
            let received = partial.state.length + pending.len() as u64;
            self.progress.reach(before + received);
            disk::within_limit(&self.item.name, received, self.cache.limit)?;
            if let Some(size) = size.filter(|&size| received > size) {
                return Err(SourceError::mismatch(format!(
                    "{} is longer than its {size} bytes",
                    self.item.name
                )));
            }
            match body.bytes.next().await {
                Some(Ok(chunk)) => {
                    let known = overlap.min(chunk.len() as u64);
                    overlap -= known;
                    pending.extend_from_slice(&chunk[known as usize..]);
                }
                Some(Err(error)) => break Err(error),
                None if overlap > 0 || size.is_some_and(|size| received < size) => {
                    break Err(SourceError::unavailable(format!(
                        "the download ended after {received} bytes"
                    )));
                }
                None => break Ok(version),
            }
            let is_due = saved.elapsed() >= CHECKPOINT_EVERY;
            if is_due || pending.len() >= WRITE_SIZE {
                (partial, pending) = partial.append(pending, is_due).await?;
                saved = if is_due { Instant::now() } else { saved };
            }
        };
        self.progress.reach(before + partial.state.length + pending.len() as u64);
        Ok((partial.append(pending, true).await?.0, outcome))
    }

    /// Asks for the rest of the file, and empties `partial` if what comes does not continue it.
    async fn open(&self, partial: &mut Partial) -> Result<(Body, Option<String>)> {
        let listed = self.item.sha256.clone().or(self.item.version.clone());
        let kept = &partial.state;
        if listed.is_some() && kept.version == listed && self.item.size == Some(kept.length) {
            return Ok((Body::empty(kept.length), listed));
        }
        // If the file is complete, ask for its last byte again, to learn whether its version has changed.
        let mut offset = match kept.version {
            Some(_) => kept.length - u64::from(kept.length > 0 && kept.size == Some(kept.length)),
            None => 0,
        };
        loop {
            let body = self.origin.read(self.item, offset).await?;
            let version = listed.clone().or(body.version.clone());
            let resumable_as = version.clone().or(self.pin.map(String::from));
            let continues = resumable_as.is_some() && resumable_as == partial.state.version;
            if !continues || body.start > partial.state.length || body.size != partial.state.size {
                partial.restart(resumable_as, body.size)?;
            }
            match (body.start <= partial.state.length, offset) {
                (true, _) => return Ok((body, version)),
                (false, 0) => {
                    return Err(SourceError::unavailable("the source sent only a part of the file"));
                }
                (false, _) => offset = 0,
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    version: Option<String>,
    size: Option<u64>,
    length: u64,
    digest: String,
}

struct Partial {
    path: PathBuf,
    file: File,
    hasher: Hasher,
    state: Checkpoint,
    is_gzipped: bool,
    /// Keeps the folder locked until a write that outlives a cancelled fetch has ended.
    _workspace: Arc<Workspace>,
}

impl Partial {
    fn open(workspace: Arc<Workspace>, name: &str) -> Result<Self> {
        let path = workspace.path.join(name);
        let state: Checkpoint = disk::read_record(&path.with_extension("json")).unwrap_or_default();
        let open = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let mut file = open.in_cache(&path)?;
        let hasher = Hasher::read((&mut file).take(state.length)).in_cache(&path)?;
        let mut partial = Self { path, file, hasher, state, is_gzipped: false, _workspace: workspace };
        if partial.hasher.hex() == partial.state.digest {
            let Self { file, path, state, .. } = &mut partial;
            file.set_len(state.length).and_then(|()| file.seek(SeekFrom::End(0))).in_cache(path)?;
        } else {
            partial.restart(None, None)?;
        }
        Ok(partial)
    }

    /// Starts a new file, because a cache entry may share the old one.
    fn restart(&mut self, version: Option<String>, size: Option<u64>) -> Result<()> {
        disk::remove(&self.path)?;
        self.file = File::create_new(&self.path).in_cache(&self.path)?;
        self.hasher = Hasher::new();
        self.state = Checkpoint { version, size, ..Checkpoint::default() };
        Ok(())
    }

    /// The file that was uploaded, from the form in which the store keeps it.
    fn decompress(self, version: Option<String>, limit: u64) -> Result<Blob> {
        let path = self.path.with_extension("plain");
        disk::remove(&path)?;
        let mut plain = File::create_new(&path).in_cache(&path)?;
        let mut decoder = MultiGzDecoder::new(File::open(&self.path).in_cache(&self.path)?);
        let (mut hasher, mut buffer, mut length) = (Hasher::new(), vec![0; WRITE_SIZE], 0);
        loop {
            let count = decoder.read(&mut buffer).map_err(|error| {
                SourceError::invalid(format!(
                    "its Content-Encoding is gzip, but it cannot be unpacked: {error}"
                ))
            })?;
            if count == 0 {
                return Ok(Blob { path, digest: hasher.hex(), version });
            }
            length += count as u64;
            disk::within_limit("the unpacked file", length, limit)?;
            hasher.update(&buffer[..count]);
            plain.write_all(&buffer[..count]).in_cache(&path)?;
        }
    }

    /// Writes `bytes`, and hands the buffer back empty.
    async fn append(mut self, mut bytes: Vec<u8>, checkpoint: bool) -> Result<(Self, Vec<u8>)> {
        blocking(move || {
            self.file.write_all(&bytes).in_cache(&self.path)?;
            self.hasher.update(&bytes);
            self.state.length += bytes.len() as u64;
            if checkpoint {
                self.file.sync_data().in_cache(&self.path)?;
                self.state.digest = self.hasher.hex();
                disk::write_record(&self.path.with_extension("json"), &self.state)?;
            }
            bytes.clear();
            Ok((self, bytes))
        })
        .await
    }
}
