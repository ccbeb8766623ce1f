//! The cache on disk.
//!
//! ```text
//! entries/DIGEST/files/    a model or an asset; the folder appears whole, by one rename
//! entries/DIGEST/main      which of the files to open
//! entries/DIGEST/derived/  what was converted from them
//! entries/DIGEST/layouts/  the version numbers, configs and labels that they came with
//! receipts/KEY             which digest an address last gave
//! partial/KEY/             a download under way, or waiting to be resumed
//! ```
//!
//! Nothing in it is trusted: an entry is hashed each time it is used. Using one needs no write.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indicatif::HumanBytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::digest::{self, Contents, Kind};
use super::error::{InCache, Result, SourceError};
use super::{disk, names};
use crate::contract::FailureReason;

/// A download left alone for this long is not going to be resumed.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Cache {
    pub root: PathBuf,
    pub limit: u64,
    unused: Unused,
    protected: Mutex<Protected>,
}

/// What becomes of an entry that is not protected from eviction, while there is room for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Unused {
    Kept,
    Evicted,
}

#[derive(Default)]
struct Protected {
    retained: Vec<Claim>,
    prefetched: Vec<Claim>,
    /// The latest digest handed out for each use, which its caller may not have loaded yet.
    latest: HashMap<String, Claim>,
}

struct Claim {
    digest: String,
    /// A shared lock, which stops other processes from evicting the entry.
    _lock: Option<File>,
}

/// What an address gave when it was last fetched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub digest: String,
    pub source_version: Option<String>,
    /// What the source said of its state, by which a change is noticed without a download.
    pub stamps: Option<Vec<(String, String)>>,
    /// Empty where there was no layout. Left out where none was looked for, as by 0.1.0.
    pub layout_digest: Option<String>,
}

/// A folder under `partial`, locked against other fetches and against eviction.
pub struct Workspace {
    pub path: PathBuf,
    _lock: File,
}

impl Cache {
    pub fn new(root: PathBuf, limit: u64, unused: Unused) -> Self {
        Self { root, limit, unused, protected: Mutex::default() }
    }

    /// Protects only `digests` from eviction. The caller lists all that it still needs of the latest fetches.
    pub fn retain(&self, digests: Vec<String>) {
        let retained = digests.into_iter().map(|digest| self.claim(digest)).collect();
        let mut protected = self.protected.lock();
        (protected.retained, protected.latest) = (retained, HashMap::new());
    }

    pub fn retain_prefetched(&self, digests: Vec<String>) {
        self.protected.lock().prefetched = digests.into_iter().map(|digest| self.claim(digest)).collect();
    }

    pub fn protect_latest(&self, purpose: &str, digest: &str) {
        self.protected.lock().latest.insert(purpose.to_owned(), self.claim(digest.to_owned()));
    }

    fn claim(&self, digest: String) -> Claim {
        let lock = File::open(self.folder(&digest)).ok().filter(|folder| folder.try_lock_shared().is_ok());
        Claim { digest, _lock: lock }
    }

    fn folder(&self, digest: &str) -> PathBuf {
        self.root.join("entries").join(digest)
    }

    /// An entry's folder of files and the name of its main one, unverified.
    pub fn locate(&self, digest: &str) -> Option<(PathBuf, String)> {
        let folder = self.folder(&digest::parse(digest).ok()?);
        let main = names::contained(&disk::read_record::<String>(&folder.join("main"))?).ok()?;
        Some((folder.join("files"), main))
    }

    pub fn verified(&self, digest: &str, kind: Kind) -> Option<Contents> {
        let (files, main) = self.locate(digest)?;
        let contents = Contents::read(&names::join(&files, &main), kind).ok().filter(|c| c.digest == digest);
        match contents {
            // Mark it as recently used. This fails on a read-only disk, where nothing is evicted anyway.
            Some(_) => drop(File::open(self.folder(digest)).and_then(|f| f.set_modified(SystemTime::now()))),
            None => tracing::warn!(digest, "a cache entry is damaged, and will be fetched again"),
        }
        contents
    }

    pub fn layouts(&self, digest: &str) -> PathBuf {
        self.folder(digest).join("layouts")
    }

    pub fn derived(&self, digest: &str) -> Option<PathBuf> {
        let folder = self.folder(digest).join("derived");
        fs::create_dir_all(&folder).is_ok().then_some(folder)
    }

    /// Makes `contents` an entry. Every byte is on disk before the rename that shows it.
    pub fn publish(&self, contents: Contents, kind: Kind, workspace: &Workspace) -> Result<Contents> {
        if let Some(present) = self.verified(&contents.digest, kind) {
            return Ok(present);
        }
        let draft = workspace.path.join("entry");
        disk::remove(&draft)?;
        let mut folders = BTreeSet::new();
        for name in &contents.files {
            let file = draft.join("files").join(name);
            disk::link(&contents.folder.join(name), &file)?;
            disk::sync(&file)?;
            folders.extend(file.ancestors().skip(1).take_while(|&up| up != draft).map(Path::to_owned));
        }
        folders.iter().try_for_each(|folder| disk::sync(folder))?;
        disk::write_record(&draft.join("main"), &contents.main)?;

        let (entries, entry) = (self.root.join("entries"), self.folder(&contents.digest));
        fs::create_dir_all(&entries).in_cache(&entries)?;
        disk::remove(&entry)?;
        if let Err(error) = fs::rename(&draft, &entry) {
            // Another process may have published the same digest this instant.
            return self.verified(&contents.digest, kind).ok_or(error).in_cache(&entry);
        }
        disk::sync(&entries)?;
        disk::sync(&self.root)?;
        Ok(Contents { folder: entry.join("files"), ..contents })
    }

    pub fn receipt(&self, key: &str) -> Option<Receipt> {
        disk::read_record(&self.root.join("receipts").join(key))
    }

    pub fn write_receipt(&self, key: &str, receipt: &Receipt) -> Result<()> {
        disk::write_record(&self.root.join("receipts").join(key), receipt)
    }

    /// Waits while another fetch of the same address holds its folder.
    pub async fn workspace(&self, key: &str) -> Result<Workspace> {
        let path = self.root.join("partial").join(key);
        loop {
            fs::create_dir_all(&path).in_cache(&path)?;
            if let Some(workspace) = Workspace::try_lock(&path)? {
                return Ok(workspace);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Evicts what is unwanted. Then evicts the least recently used, until `incoming` more bytes fit
    /// both the limit and the disk, or only protected entries are left.
    pub fn make_room(&self, incoming: u64) -> Result<()> {
        let mut held: Vec<_> = ["entries", "partial"]
            .iter()
            .flat_map(|part| self.root.join(part).read_dir().into_iter().flatten().flatten())
            .map(|entry| (entry.metadata().and_then(|m| m.modified()).ok(), disk::size(&entry.path()), entry))
            .collect();
        held.sort_by_key(|(used, ..)| *used);
        let mut total = incoming + held.iter().map(|(_, size, _)| size).sum::<u64>();
        let too_little = || disk::free_space(&self.root).filter(|&free| free < incoming);
        for (used, size, entry) in &held {
            let is_crowded = total > self.limit || too_little().is_some();
            let is_unwanted = match entry.path().starts_with(self.root.join("entries")) {
                true => self.unused == Unused::Evicted,
                false => used.and_then(|used| used.elapsed().ok()) > Some(ABANDONED_AFTER),
            };
            if (is_crowded || is_unwanted)
                && !self.is_protected(&entry.file_name().to_string_lossy())
                && let Some(unused) = Workspace::try_lock(&entry.path())?
            {
                disk::remove(&unused.path)?;
                total -= size;
                self.drop_stale_receipts()?;
            }
        }
        too_little().map_or(Ok(()), |free| {
            let (root, needed, free) = (self.root.display(), HumanBytes(incoming), HumanBytes(free));
            let message =
                format!("the cache's disk is full: {root} has {free} free, and {needed} are needed");
            Err(SourceError::new(FailureReason::DiskFailure, message))
        })
    }

    fn is_protected(&self, digest: &str) -> bool {
        let protected = self.protected.lock();
        let mut claims =
            protected.retained.iter().chain(&protected.prefetched).chain(protected.latest.values());
        claims.any(|claim| claim.digest == digest)
    }

    fn drop_stale_receipts(&self) -> Result<()> {
        for file in self.root.join("receipts").read_dir().into_iter().flatten().flatten() {
            let receipt = disk::read_record::<Receipt>(&file.path());
            if receipt.is_some_and(|receipt| self.locate(&receipt.digest).is_none()) {
                disk::remove(&file.path())?;
            }
        }
        Ok(())
    }
}

impl Workspace {
    fn try_lock(path: &Path) -> Result<Option<Self>> {
        let lock = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.in_cache(path)?,
        };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error).in_cache(path),
        }
        // The last holder may have removed the folder between the opening and the lock.
        let locked = lock.metadata().in_cache(path)?.ino();
        let is_current = path.metadata().is_ok_and(|folder| folder.ino() == locked);
        Ok(is_current.then(|| Self { path: path.to_owned(), _lock: lock }))
    }
}
