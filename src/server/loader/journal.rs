//! What the loader remembers across restarts: the last good revision, and a load that never ended.
//!
//! Nothing here may stop a model from serving, so a disk that cannot be written earns a warning and a
//! damaged file counts as none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::contract::{Config, ModelConfig, ServedModel};
use crate::tensor::Interface;

const LAST_GOOD: &str = "last-good.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    /// As it was given.
    pub config: Config,
    /// In the config's order.
    pub models: Vec<Recorded>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    pub report: ServedModel,
    pub interface: Interface,
}

impl LastGood {
    /// Its models with every digest filled in, so that they come from the cache.
    pub fn pinned(&self) -> Vec<ModelConfig> {
        let pin = |(model, Recorded { report, .. }): (&ModelConfig, &Recorded)| {
            let mut model = model.clone();
            model.sha256.get_or_insert_with(|| report.digest.clone());
            model.source_version.clone_from(&report.source_version);
            if let Some(check) = &mut model.check {
                check.sha256 = check.sha256.take().or_else(|| report.check_digest.clone());
            }
            model
        };
        self.config.models.iter().zip(&self.models).map(pin).collect()
    }

    /// The interface that the model `name` of `config` must keep. This revision itself is held to none,
    /// so that it still restarts under a release that describes it differently.
    pub fn promise(&self, config: &Config, name: &str, digest: &str) -> Option<Interface> {
        let recorded = self.models.iter().find(|recorded| recorded.report.name == name)?;
        let is_itself = self.config == *config && recorded.report.digest == digest;
        (config.keep_interface && !is_itself).then(|| recorded.interface.clone())
    }

    pub fn digests(&self) -> impl Iterator<Item = String> {
        let reports = self.models.iter().map(|model| &model.report);
        reports.flat_map(|report| [Some(&report.digest), report.check_digest.as_ref()]).flatten().cloned()
    }
}

#[derive(Clone, Copy)]
pub enum Load {
    Untried,
    LastGood,
}

/// Without a folder, it remembers nothing.
#[derive(Default)]
pub struct Journal {
    folder: Option<PathBuf>,
    /// A mark speaks only of this replica since this boot: a power cut is not the model's fault, and
    /// another pod may have more memory.
    occasion: String,
}

/// Stays on disk only if the process dies while it is held.
pub struct Mark(PathBuf);

impl Drop for Mark {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

impl Journal {
    /// Servers may share a cache, so each config file has a folder of its own.
    pub fn new(cache_dir: &Path, config_file: &Path, identity: &str) -> Self {
        let name = hex::encode(&Sha256::digest(config_file.as_os_str().as_encoded_bytes())[..8]);
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { folder: Some(cache_dir.join("state").join(name)), occasion: boot + identity }
    }

    pub fn last_good(&self) -> Option<LastGood> {
        serde_json::from_slice(&fs::read(self.folder.as_ref()?.join(LAST_GOOD)).ok()?).ok()
    }

    pub fn record(&self, last_good: &LastGood) {
        if let Some(folder) = &self.folder {
            write(&folder.join(LAST_GOOD), &serde_json::to_vec(last_good).expect("it has only string keys"));
        }
    }

    pub fn mark(&self, load: Load, config: &Config) -> Option<Mark> {
        let path = self.mark_path(load)?;
        write(&path, self.key(config).as_bytes());
        Some(Mark(path))
    }

    /// Whether an earlier process died while loading `config`. A mark for another config is removed,
    /// so that a return to that one tries it again.
    pub fn crashed_on(&self, load: Load, config: &Config) -> bool {
        let Some(path) = self.mark_path(load) else { return false };
        let Ok(marked) = fs::read(&path) else { return false };
        let is_same = marked == self.key(config).as_bytes();
        if !is_same {
            remove(&path);
        }
        is_same
    }

    fn mark_path(&self, load: Load) -> Option<PathBuf> {
        let name = match load {
            Load::Untried => "attempt",
            Load::LastGood => "restore",
        };
        Some(self.folder.as_ref()?.join(name))
    }

    fn key(&self, config: &Config) -> String {
        hex::encode(Sha256::digest(
            serde_json::to_vec(&(&self.occasion, config)).expect("it has only string keys"),
        ))
    }
}

/// Replaces a file so that a power cut leaves the old contents or the new.
fn write(path: &Path, contents: &[u8]) {
    let (draft, folder) = (path.with_extension("draft"), path.parent().unwrap_or(path));
    let replace = || {
        if !folder.is_dir() {
            fs::create_dir_all(folder)?;
            folder.ancestors().skip(1).take(2).try_for_each(sync)?;
        }
        // A config may hold signed URLs.
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync(folder)
    };
    if let Err(error) = replace() {
        tracing::warn!(file = %path.display(), %error, "cannot write it, so a restart will not know of this load");
    }
}

fn remove(path: &Path) {
    // If this fails then so did the write, which has already warned.
    fs::remove_file(path).and_then(|()| path.parent().map_or(Ok(()), sync)).ok();
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
