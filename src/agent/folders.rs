//! Where a replica's files are on the node.
//!
//! ```text
//! MANIFEST_DIR/modelet.NAMESPACE.SERVER.json
//! STATE_DIR/NAMESPACE.SERVER/{record.json,config/,cache/}
//! RUN_DIR/NAMESPACE.SERVER/{traffic,peers}
//! ```

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::Settings;
use super::durable::{self, DiskError, at};
use super::key::Key;
use super::record::{Manifest, Record};
use crate::api::pod::{self, HostFolders, PEERS_FILE, SERVER_USER, TRAFFIC_FILE};
use crate::api::{PodSettings, labels};
use crate::contract::TRAFFIC_OFF;

const MANIFEST_PREFIX: &str = "modelet.";
const MANIFEST_SUFFIX: &str = ".json";
const CACHE_FOLDER: &str = "cache";
const RECORD_FILE: &str = "record.json";
/// Makes the kubelet see each rendered manifest as a new pod, since it never retries a pod that it has
/// rejected.
const NONCE_ANNOTATION: &str = "modelet.dev/nonce";
const OWNER_ONLY: u32 = 0o700;

/// Every replica that may have left something on this node.
pub fn keys_on_node(settings: &Settings) -> BTreeSet<Key> {
    let names =
        |folder| durable::names_in(folder).inspect_err(|error| tracing::warn!(%error)).unwrap_or_default();
    let manifests = names(&settings.manifest_dir);
    // The state folder is a chart value, and may be one that holds other people's files.
    let has_our_cache = |name: &String| {
        fs::symlink_metadata(settings.state_dir.join(name).join(CACHE_FOLDER))
            .is_ok_and(|cache| cache.uid() == SERVER_USER)
    };
    let folders: Vec<_> = names(&settings.state_dir)
        .into_iter()
        .filter(has_our_cache)
        .chain(names(&settings.run_dir))
        .collect();
    let manifests =
        manifests.iter().filter_map(|name| name.strip_prefix(MANIFEST_PREFIX)?.strip_suffix(MANIFEST_SUFFIX));
    manifests.chain(folders.iter().map(String::as_str)).filter_map(Key::parse).collect()
}

/// Who wrote the file that has the name of the replica's manifest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Nobody,
    Agent,
    Other,
}

pub struct Folders {
    pub key: Key,
    pub manifest: PathBuf,
    pub config: PathBuf,
    state: PathBuf,
    cache: PathBuf,
    live: PathBuf,
}

impl Folders {
    pub fn new(settings: &Settings, key: Key) -> Self {
        let state = settings.state_dir.join(key.to_string());
        Self {
            manifest: settings.manifest_dir.join(format!("{MANIFEST_PREFIX}{key}{MANIFEST_SUFFIX}")),
            config: state.join("config"),
            cache: state.join(CACHE_FOLDER),
            live: settings.run_dir.join(key.to_string()),
            state,
            key,
        }
    }

    /// The manifest is JSON, so that no text from a user can change its structure.
    pub fn render(
        &self,
        settings: &Settings,
        pod: &PodSettings,
        owner: Option<&str>,
        nonce: u64,
    ) -> Manifest {
        let folders = HostFolders { config: &self.config, cache: &self.cache, live: &self.live };
        let mut rendered = pod::static_pod(self.key.namespace(), self.key.server(), pod, &folders);
        rendered.annotations_mut().insert(NONCE_ANNOTATION.into(), format!("{nonce:x}"));
        rendered.annotations_mut().extend(owner.map(|uid| (labels::OWNER.into(), uid.into())));
        for container in rendered.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
            container
                .args
                .get_or_insert_default()
                .push(format!("--cache-limit={}", settings.cache_limit_bytes));
        }
        Manifest { pod: pod.clone(), text: json(&rendered) }
    }

    /// A damaged record counts as none, and the pod is then made afresh.
    pub fn record(&self) -> Result<Option<Record>, DiskError> {
        Ok(durable::read(&self.state.join(RECORD_FILE))?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The agent writes the record before the manifest and removes it afterwards. So where there is a record,
    /// the manifest is the agent's, even if it is damaged.
    pub fn manifest_author(&self) -> Result<Author, DiskError> {
        let Some(text) = durable::read(&self.manifest)? else { return Ok(Author::Nobody) };
        let has_nonce = |pod: Pod| pod.annotations().contains_key(NONCE_ANNOTATION);
        let ours =
            self.state.join(RECORD_FILE).exists() || serde_json::from_slice(&text).is_ok_and(has_nonce);
        Ok(if ours { Author::Agent } else { Author::Other })
    }

    /// Only root may enter the state folder. The pod reaches its config and cache through mounts.
    pub fn create(&self) -> Result<(), DiskError> {
        durable::create_folder(&self.config)?;
        durable::create_folder(&self.cache)?;
        if fs::metadata(&self.state).map_err(at(&self.state))?.mode() & 0o777 != OWNER_ONLY {
            fs::set_permissions(&self.state, Permissions::from_mode(OWNER_ONLY)).map_err(at(&self.state))?;
        }
        if fs::metadata(&self.cache).map_err(at(&self.cache))?.uid() != SERVER_USER {
            std::os::unix::fs::lchown(&self.cache, Some(SERVER_USER), Some(SERVER_USER))
                .map_err(at(&self.cache))?;
        }
        Ok(())
    }

    pub fn check_writable(&self) -> Result<(), DiskError> {
        self.create()?;
        durable::check_writable(&self.state)?;
        self.manifest.parent().map_or(Ok(()), durable::check_writable)
    }

    /// Returns whether the manifest changed.
    pub fn install(&self, record: &Record) -> Result<bool, DiskError> {
        durable::write(&self.state.join(RECORD_FILE), json(record).as_bytes())?;
        durable::write(&self.manifest, record.current.text.as_bytes())
    }

    pub fn write_traffic(&self, on: bool) -> Result<(), DiskError> {
        self.write_live(TRAFFIC_FILE, if on { labels::TRAFFIC_ON } else { TRAFFIC_OFF })
    }

    pub fn write_peers(&self, peers: &Value) -> Result<(), DiskError> {
        self.write_live(PEERS_FILE, &if peers.is_null() { String::new() } else { json(peers) })
    }

    fn write_live(&self, name: &str, content: &str) -> Result<(), DiskError> {
        durable::create_folder(&self.live)?;
        durable::write(&self.live.join(name), content.as_bytes()).map(drop)
    }

    pub fn remove_manifest(&self) -> Result<(), DiskError> {
        if self.manifest_author()? == Author::Agent {
            durable::remove(&self.manifest)?;
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<(), DiskError> {
        self.remove_manifest()?;
        // The record goes before the rest, or the next pass could bring the manifest back.
        for path in [&self.state.join(RECORD_FILE), &self.config, &self.state, &self.live] {
            durable::remove(path)?;
        }
        Ok(())
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("API types have only string keys") + "\n"
}
