//! Finds a model's bytes, verifies them and keeps them.
//!
//! A [`Fetcher`] turns a model's config into files on this machine. `fetch` decides where to look.
//! An `origin` lists and reads, `tree` picks the files that the model needs, `download` brings each
//! over, and `cache` publishes them under their `digest`. A model's `asset`s take the same path.

mod address;
mod archive;
mod asset;
mod cache;
mod credentials;
mod digest;
mod disk;
mod download;
mod error;
mod fetch;
mod guard;
mod http;
mod layout;
mod local;
mod names;
mod origin;
mod peer;
mod progress;
mod retry;
mod tls;
mod tree;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

pub use address::{is_local, redact};
pub use asset::{Asset, AssetName};
pub use error::SourceError;
pub use http::bypasses_proxy;
pub use progress::{Progress, with_bar};

use crate::contract::ModelConfig;
use crate::model::layout::Layout;
use crate::model::{self, Model};
use crate::task::{self, TaskError};
use cache::{Cache, Unused};
use fetch::{Fetch, Target};
use peer::Peering;

const DEFAULT_CACHE_LIMIT: u64 = 10 << 30;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// By default `modelet` in the user's cache folder. It is made when a download needs it.
    pub cache_dir: Option<PathBuf>,
    pub cache_limit_bytes: Option<u64>,
    /// Holds one folder of keys for each name that a model's `credentials` may give.
    pub secrets_dir: Option<PathBuf>,
    /// Set in a pod: refuse local paths and the environment's credentials, because the config is
    /// someone else's, and keep no unused model.
    pub remote_only: bool,
    /// Refuse loopback and link-local addresses, because they are the node's.
    pub forbid_local_addresses: bool,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    /// The model's file, or its folder.
    pub path: PathBuf,
    /// The folder of the files that describe the model to its task, if it has any.
    pub describing_folder: Option<PathBuf>,
    /// The names of the files that the digest covers.
    pub files: Vec<String>,
    pub digest: String,
    /// The source's immutable version, where it has one.
    pub source_version: Option<String>,
    /// Set where the model lies in a numbered folder.
    pub layout: Option<Layout>,
    /// Every asset that the config asked for.
    pub assets: BTreeMap<AssetName, Asset>,
    /// A folder that lives as long as this digest's cache entry. It may be read-only.
    pub derived_dir: Option<PathBuf>,
}

impl Fetched {
    pub fn asset_digest(&self, name: AssetName) -> Option<String> {
        self.assets.get(&name).map(|asset| asset.digest.clone())
    }

    pub fn layout_digest(&self) -> Option<String> {
        self.layout.as_ref().map(Layout::digest)
    }

    /// The signature to serve: the spec's, or else that of the model's folder.
    pub fn signature(&self, config: &ModelConfig) -> Option<String> {
        config.signature.clone().or_else(|| self.layout.as_ref()?.signature())
    }

    /// Loads the model that `config` asked for, with its task if it has one.
    pub fn open(&self, config: &ModelConfig, threads: usize) -> Result<Model, TaskError> {
        let options = self.options(config, threads);
        let Some(name) = config.task else { return Ok(Model::open(&self.path, &options)?) };
        let wanted = task::Wanted {
            name,
            model: &self.path,
            folder: self.describing_folder.as_deref(),
            labels: self.assets.get(&AssetName::Labels).map(|labels| labels.path.as_path()),
            text: &config.text,
            image: &config.image,
        };
        task::open(wanted, &options)
    }

    pub fn options(&self, config: &ModelConfig, threads: usize) -> model::Options {
        model::Options {
            engine: config.engine,
            convolutions: config.convolutions,
            signature: self.signature(config),
            layout: self.layout.clone(),
            outputs: config.outputs.clone(),
            threads,
            conversion_cache: self.derived_dir.clone(),
            ..Default::default()
        }
    }
}

#[derive(Clone)]
pub struct Fetcher {
    settings: Settings,
    cache: Arc<Cache>,
    peering: Option<Arc<Peering>>,
    revision: String,
    /// The addresses that this process has served.
    served: Arc<Mutex<HashSet<String>>>,
    /// How the last fetch of each model failed, by the model's name.
    failures: Arc<Mutex<HashMap<String, String>>>,
}

impl Fetcher {
    pub fn new(settings: Settings) -> Self {
        let root = settings.cache_dir.clone().unwrap_or_else(|| user_cache_dir().join("modelet/models"));
        let root = std::path::absolute(&root).unwrap_or(root);
        let limit = settings.cache_limit_bytes.unwrap_or(DEFAULT_CACHE_LIMIT);
        // A pod shares its node's disk, which a history of old revisions would slowly fill.
        let unused = if settings.remote_only { Unused::Evicted } else { Unused::Kept };
        let cache = Cache::new(root, limit, unused);
        Self {
            settings,
            cache: Arc::new(cache),
            peering: None,
            revision: String::new(),
            served: Arc::default(),
            failures: Arc::default(),
        }
    }

    /// Makes a key pair, and from then on shares models with the replicas that `peers_file` names.
    pub fn with_peers(self, peers_file: PathBuf) -> Self {
        Self { peering: Some(Arc::new(Peering::new(peers_file))), ..self }
    }

    /// The same fetcher, which gives the operator a moment to name replicas that hold `revision`.
    pub fn for_revision(&self, revision: &str) -> Self {
        Self { revision: revision.to_owned(), ..self.clone() }
    }

    /// The cache's folder. Eviction touches only `entries`, `receipts` and `partial` in it.
    pub fn cache_dir(&self) -> &Path {
        &self.cache.root
    }

    /// The public key by which other replicas know this one.
    pub fn peer_key(&self) -> Option<String> {
        self.peering.as_ref().map(|peering| peering.key())
    }

    /// Whether other replicas may connect, with TLS.
    pub fn has_peers(&self) -> bool {
        self.peering.is_some()
    }

    /// Answers the replica that has opened `socket`, if the peers file lists it.
    pub async fn serve_peer(&self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        if let Some(peering) = &self.peering
            && let Err(error) = peer::serve(peering, self.cache.clone(), socket).await
        {
            tracing::debug!(%error, "cannot answer another replica");
        }
    }

    /// Gives a model and its assets, verified. Dropping the future cancels the fetch, and the
    /// next one resumes it.
    pub async fn model(&self, model: &ModelConfig, progress: &Progress) -> Result<Fetched, SourceError> {
        let (main, asset_targets) =
            (Target::model(model, &self.settings)?, Target::assets(model, &self.settings)?);
        fetch::refuse_unused_fields(model, &main, &asset_targets)?;
        let place = digest::key(&[&model.name, &model.uri]);
        let is_restart = !self.served.lock().contains(&place);
        progress.reset();
        let mut fetch = Fetch {
            model,
            settings: &self.settings,
            peering: self.peering.as_ref(),
            revision: &self.revision,
            cache: &self.cache,
            progress,
            is_restart,
            open: None,
        };
        let outcome: Result<_, SourceError> = async {
            let main = fetch.get(&main).await?;
            let mut assets = BTreeMap::new();
            for (name, target) in &asset_targets {
                let contents = fetch.get(target).await?.contents;
                assets.insert(*name, Asset { path: contents.path(), digest: contents.digest });
            }
            Ok((main, assets))
        }
        .await;
        let failure = outcome.as_ref().err();
        fetch.close(failure, self.record_outcome(&model.name, failure)).await;
        let (main, assets) = outcome?;
        self.served.lock().insert(place);

        let may_write = main.is_cached || self.settings.cache_dir.is_some();
        Ok(Fetched {
            path: main.contents.path(),
            derived_dir: may_write.then(|| self.cache.derived(&main.contents.digest)).flatten(),
            describing_folder: main.contents.is_described.then_some(main.contents.folder),
            files: main.contents.files,
            digest: main.contents.digest,
            source_version: model.source_version.clone().or(main.source_version),
            layout: main.layout,
            assets,
        })
    }

    /// Remembers how a fetch ended, and says whether it failed just as the one before did.
    fn record_outcome(&self, name: &str, failure: Option<&SourceError>) -> bool {
        let mut failures = self.failures.lock();
        let before = failures.remove(name);
        failures.extend(failure.map(|error| (name.to_owned(), error.to_string())));
        before.is_some() && before.as_ref() == failures.get(name)
    }

    /// Names the models and assets that must not be evicted, in place of those named before.
    /// The latest fetched under each model's name are protected anyway.
    pub fn retain(&self, digests: &[String]) {
        self.cache.retain(digests.iter().filter_map(|digest| digest::parse(digest).ok()).collect());
    }

    /// Like [`Self::retain`], for a second list that is kept apart from the first.
    pub fn retain_prefetched(&self, digests: &[String]) {
        self.cache
            .retain_prefetched(digests.iter().filter_map(|digest| digest::parse(digest).ok()).collect());
    }
}

/// Whether the pod needs its Azure identity to read `uri` with `workloadIdentity`.
pub fn is_in_azure(uri: &str) -> bool {
    address::Address::parse(uri)
        .is_ok_and(|address| origin::cloud_of(&address) == Some(address::Cloud::Azure))
}

fn user_cache_dir() -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    chosen.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"))
}
