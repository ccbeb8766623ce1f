//! Small file operations, with their failures blamed on the cache's disk.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use indicatif::HumanBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{InCache, Result, SourceError};
use crate::atomic_file;

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels blocking work, and it drops this future next.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        outcome => outcome.in_cache(path),
    }
}

/// Gives a file a second name, or a copy on the file systems that have no hard links.
pub fn link(original: &Path, new: &Path) -> Result<()> {
    if let Some(folder) = new.parent() {
        fs::create_dir_all(folder).in_cache(folder)?;
    }
    remove(new)?;
    fs::hard_link(original, new).or_else(|_| fs::copy(original, new).map(drop)).in_cache(new)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).in_cache(path)
}

/// Replaces a small record so that a power cut leaves the old one or the new.
pub fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let draft = path.with_extension(format!("{}.draft", std::process::id()));
    let write = || {
        atomic_file::create_folder(folder)?;
        atomic_file::replace(path, &draft, &serde_json::to_vec(record)?, atomic_file::SHARED)
    };
    write().in_cache(path)
}

/// A damaged record is as good as none: whatever it told can be fetched again.
pub fn read_record<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// The bytes under `path`, as far as they can be read.
pub fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

pub fn free_space(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn within_limit(what: &str, bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(SourceError::invalid(format!(
        "{what} is larger than the cache's limit of {}; raise the limit if it is meant to be",
        HumanBytes(limit)
    )))
}
