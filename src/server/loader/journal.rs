//! What the loader remembers across restarts: the last good revision, a load or a probation that never
//! ended, and a revision that failed its probation.
//!
//! Nothing here may stop a model from serving, so a disk that cannot be written earns a warning and a
//! damaged file counts as none.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Problem;
use super::fetch::Candidate;
use super::reuse::{Digests, load_alike};
use crate::atomic_file;
use crate::contract::{self, Config, FailureReason, ModelConfig, ServedModel};
use crate::tensor::Interface;

const LAST_GOOD: &str = "last-good.json";
const PROBATION: &str = "probation.json";
const FAILED_PROBATION: &str = "failed-probation.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    /// As it was given.
    pub config: Config,
    /// In the config's order.
    pub models: Vec<Recorded>,
    /// The files of the last revision that had other files than this one.
    #[serde(default, rename = "previousDigests", skip_serializing_if = "Vec::is_empty")]
    pub previous_digests: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    pub report: ServedModel,
    pub interface: Interface,
}

impl LastGood {
    /// The record of a revision that replaces `before`.
    pub fn after(before: Option<&Self>, config: Config, models: Vec<Recorded>) -> Self {
        let mut next = Self { config, models, previous_digests: Vec::new() };
        if let Some(before) = before {
            let has_same_files = before.digests().collect::<BTreeSet<_>>() == next.digests().collect();
            next.previous_digests =
                if has_same_files { before.previous_digests.clone() } else { before.digests().collect() };
        }
        next
    }

    /// Its models with every digest filled in, so that they come from the cache.
    pub fn pinned(&self) -> Vec<ModelConfig> {
        let pin = |(model, Recorded { report, .. }): (&ModelConfig, &Recorded)| {
            let mut model = model.clone();
            model.sha256.get_or_insert_with(|| report.digest.clone());
            model.source_version.clone_from(&report.source_version);
            model.layout_sha256.clone_from(&report.layout_digest);
            model.is_settled = true;
            if let Some(check) = &mut model.check {
                check.sha256 = check.sha256.take().or_else(|| report.check_digest.clone());
            }
            if let Some(labels) = &mut model.labels {
                labels.sha256 = labels.sha256.take().or_else(|| report.labels_digest.clone());
            }
            model
        };
        self.config.models.iter().zip(&self.models).map(pin).collect()
    }

    pub fn model(&self, name: &str) -> Option<&Recorded> {
        self.models.iter().find(|recorded| recorded.report.name == name)
    }

    /// Whether it has the model that `wanted` gives with these bytes.
    pub fn has(&self, wanted: &ModelConfig, digests: Digests) -> bool {
        self.model(&wanted.name).is_some_and(|recorded| Digests::of(&recorded.report) == digests)
            && self.config.models.iter().any(|own| own.name == wanted.name && load_alike(own, wanted))
    }

    pub fn has_candidate(&self, candidate: &Candidate) -> bool {
        let (labels, layout) = (candidate.labels_digest.as_deref(), candidate.layout_digest.as_deref());
        self.has(&candidate.request.model, Digests { model: &candidate.digest, labels, layout })
    }

    /// Whether `config`, for which `candidates` were fetched, is this same revision.
    pub fn is_made_of(&self, config: &Config, candidates: &[Candidate]) -> bool {
        self.is_named_and_sized_like(config)
            && candidates.iter().all(|candidate| self.has_candidate(candidate))
    }

    /// The same, as far as can be told before a fetch. Pins may have been added, and any setting changed.
    pub fn is_asked_for_by(&self, config: &Config) -> bool {
        let is_own = |wanted: &ModelConfig| {
            let labels = wanted.labels.as_ref().and_then(|labels| labels.sha256.as_deref());
            let layout = wanted.layout_sha256.as_deref();
            let has_same_source = |own: &ModelConfig| {
                (&own.name, &own.uri, &own.path) == (&wanted.name, &wanted.uri, &wanted.path)
                    && (wanted.sha256.is_none() || wanted.sha256 == own.sha256)
                    && own.labels == wanted.labels
                    && load_alike(own, wanted)
            };
            wanted.sha256.as_ref().is_some_and(|model| self.has(wanted, Digests { model, labels, layout }))
                || self.config.models.iter().any(has_same_source)
        };
        self.is_named_and_sized_like(config) && config.models.iter().all(is_own)
    }

    fn is_named_and_sized_like(&self, config: &Config) -> bool {
        self.config.revision == config.revision && self.models.len() == config.models.len()
    }

    pub fn digests(&self) -> impl Iterator<Item = String> {
        let reports = self.models.iter().map(|model| &model.report);
        let digests = reports.flat_map(|report| {
            [Some(&report.digest), report.check_digest.as_ref(), report.labels_digest.as_ref()]
        });
        digests.flatten().cloned()
    }
}

/// A revision that was rolled back, and why.
#[derive(Serialize, Deserialize)]
pub struct FailedProbation {
    pub revision: LastGood,
    pub problem: Problem,
}

/// A record, with the pod and boot that wrote it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stamped<T> {
    pod_and_boot: String,
    record: T,
}

/// Which load a crash mark blames.
#[derive(Clone, Copy)]
pub enum LoadKind {
    /// Of the wanted config.
    Attempt,
    /// Of the last good revision.
    Restore,
}

/// Without a folder, it remembers nothing.
#[derive(Default)]
pub struct Journal {
    folder: Option<PathBuf>,
    /// A crash mark counts only for the same pod and the same boot, because a power cut is not the model's
    /// fault, and another pod may have more memory.
    pod_and_boot: String,
}

/// A file that is removed when this is dropped, and so remains only if the process dies first.
pub struct CrashMark {
    path: PathBuf,
    /// Tells another server with the same journal that this one is alive.
    _lock: Option<File>,
}

impl Drop for CrashMark {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

impl Journal {
    /// Servers may share a cache, so each config file has a folder of its own.
    pub fn new(cache_dir: &Path, config_file: &Path, identity: &str) -> Self {
        let name = hex::encode(&Sha256::digest(config_file.as_os_str().as_encoded_bytes())[..8]);
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { folder: Some(cache_dir.join("state").join(name)), pod_and_boot: boot + identity }
    }

    /// A revision that a later release recorded is left alone if this one would apply only part of it.
    pub fn last_good(&self) -> Option<LastGood> {
        let stored = fs::read(self.folder.as_ref()?.join(LAST_GOOD)).ok()?;
        let last_good: LastGood = serde_json::from_slice(&stored).ok()?;
        Some(last_good).filter(|last| contract::check_version(last.config.min_contract_version).is_ok())
    }

    pub fn record(&self, last_good: &LastGood) {
        if let Some(folder) = &self.folder {
            write(&folder.join(LAST_GOOD), &serde_json::to_vec(last_good).expect("it has only string keys"));
        }
    }

    pub fn mark(&self, kind: LoadKind, config: &Config) -> Option<CrashMark> {
        let path = self.mark_path(kind)?;
        write(&path, self.key(config).as_bytes());
        Some(CrashMark { path, _lock: None })
    }

    /// Marks the start of a probation, with the revision to return to if the process dies in it.
    pub fn mark_probation(&self, previous: &LastGood) -> Option<CrashMark> {
        let path = self.folder.as_ref()?.join(PROBATION);
        self.write_stamped(&path, previous);
        let _lock = File::open(&path).ok().filter(|file| file.try_lock().is_ok());
        Some(CrashMark { path, _lock })
    }

    /// The revision to return to, if an earlier process died during a probation. The mark is removed.
    pub fn take_probation_mark(&self) -> Option<LastGood> {
        let path = self.folder.as_ref()?.join(PROBATION);
        if matches!(File::open(&path).ok()?.try_lock(), Err(TryLockError::WouldBlock)) {
            return None;
        }
        let mark = read_stamped(&path);
        remove(&path);
        mark.filter(|mark| mark.pod_and_boot == self.pod_and_boot).map(|mark| mark.record)
    }

    pub fn record_failed_probation(&self, failed: Option<&FailedProbation>) {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(FAILED_PROBATION)) else { return };
        match failed {
            Some(failed) => self.write_stamped(&path, failed),
            None => remove(&path),
        }
    }

    /// A crash is forgotten with its pod and boot, as it is for a load. A failed request is not.
    pub fn failed_probation(&self) -> Option<FailedProbation> {
        let Stamped::<FailedProbation> { pod_and_boot, record } =
            read_stamped(&self.folder.as_ref()?.join(FAILED_PROBATION))?;
        let is_crash = record.problem.reason == FailureReason::CrashedInProbation;
        (!is_crash || pod_and_boot == self.pod_and_boot).then_some(record)
    }

    fn write_stamped(&self, path: &Path, record: impl Serialize) {
        let stamped = Stamped { pod_and_boot: self.pod_and_boot.clone(), record };
        write(path, &serde_json::to_vec(&stamped).expect("it has only string keys"));
    }

    /// Whether an earlier process died while loading `config`. A mark for another config is removed,
    /// so that a return to that one tries it again.
    pub fn crashed_on(&self, kind: LoadKind, config: &Config) -> bool {
        let Some(path) = self.mark_path(kind) else { return false };
        let Ok(marked) = fs::read(&path) else { return false };
        let is_same = marked == self.key(config).as_bytes();
        if !is_same {
            remove(&path);
        }
        is_same
    }

    fn mark_path(&self, kind: LoadKind) -> Option<PathBuf> {
        let name = match kind {
            LoadKind::Attempt => "attempt",
            LoadKind::Restore => "restore",
        };
        Some(self.folder.as_ref()?.join(name))
    }

    fn key(&self, config: &Config) -> String {
        hex::encode(Sha256::digest(
            serde_json::to_vec(&(&self.pod_and_boot, config)).expect("it has only string keys"),
        ))
    }
}

fn read_stamped<T: DeserializeOwned>(path: &Path) -> Option<Stamped<T>> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write(path: &Path, contents: &[u8]) {
    // Private, because a config may hold signed URLs.
    let written = atomic_file::create_folder(path.parent().unwrap_or(path)).and_then(|()| {
        atomic_file::replace(path, &path.with_extension("draft"), contents, atomic_file::PRIVATE)
    });
    if let Err(error) = written {
        tracing::warn!(file = %path.display(), %error, "cannot write it, so a restart will not know of this load");
    }
}

fn remove(path: &Path) {
    // If this fails then so did the write, which has already warned.
    fs::remove_file(path).and_then(|()| atomic_file::sync_folder_of(path)).ok();
}
