//! One fetch: where to look for a model and its assets, and in which order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::{Address, redact};
use super::asset::{AssetName, Location};
use super::cache::{Cache, Receipt};
use super::digest::{self, Contents, Kind};
use super::disk::blocking;
use super::error::{Result, SourceError};
use super::origin::Origin;
use super::peer::{PeerEntry, Peering};
use super::progress::Progress;
use super::retry::with_retries;
use super::tree::Tree;
use super::{Settings, local, names, origin};
use crate::contract::{FailureReason, ModelConfig};
use crate::task::files::Medium;

/// How long to retry a replica that refuses us. Its peers file may be updated some seconds after ours.
const REFUSAL_WAIT: Duration = Duration::from_secs(8);
const REFUSAL_PAUSE: Duration = Duration::from_millis(300);

/// A model or an asset, as a config asks for it.
pub struct Target {
    kind: Kind,
    uri: String,
    address: Address,
    path: Option<String>,
    pub pin: Option<String>,
    /// Names its receipt.
    pub key: String,
}

impl Target {
    pub fn model(model: &ModelConfig, settings: &Settings) -> Result<Self> {
        let location = Location { uri: None, path: model.path.as_deref(), sha256: model.sha256.as_deref() };
        let kind = Kind::Model(model.task.map(Medium::of));
        Self::new(kind, &location, model, settings).map_err(|error| error.about(redact(&model.uri)))
    }

    pub fn assets(model: &ModelConfig, settings: &Settings) -> Result<Vec<(AssetName, Self)>> {
        let target = |(name, location): (AssetName, Location)| {
            let target = match location {
                Location { uri: None, path: None, .. } => {
                    Err(SourceError::config("it needs a `path` or a `uri`"))
                }
                _ => Self::new(Kind::Asset(name), &location, model, settings),
            };
            Ok((name, target.map_err(|error| error.about(name.description().noun))?))
        };
        AssetName::wanted_by(model).map(target).collect()
    }

    fn new(kind: Kind, location: &Location, model: &ModelConfig, settings: &Settings) -> Result<Self> {
        let uri = location.uri.unwrap_or(&model.uri);
        let address = Address::parse(uri)?;
        if settings.remote_only && matches!(address, Address::Local(_)) {
            return Err(SourceError::config(
                "a file inside the pod cannot be named; use an https, http, oci, s3, gs, az or hf address",
            ));
        }
        let path = location.path.map(names::contained).transpose().map_err(SourceError::config)?;
        let pin = location.sha256.map(digest::parse).transpose()?;
        // With a pin, the key leaves out the URL's signature, so that signing it anew finds the same receipt.
        let place = if pin.is_some() { redact(uri) } else { uri.to_owned() };
        let (name, owner) = match kind {
            Kind::Model(None) => ("Model", None),
            Kind::Model(Some(Medium::Text)) => ("TextModel", None),
            Kind::Model(Some(Medium::Image)) => ("ImageModel", None),
            Kind::Asset(name) => (name.description().stored_name, model.sha256.as_deref()),
        };
        let key = digest::key(&[&place, &format!("{name} {path:?} {pin:?} {owner:?}")]);
        Ok(Self { kind, uri: uri.to_owned(), address, path, pin, key })
    }
}

pub struct Found {
    pub contents: Contents,
    pub source_version: Option<String>,
    pub is_cached: bool,
}

pub struct Fetch<'a> {
    pub model: &'a ModelConfig,
    pub settings: &'a Settings,
    pub peering: Option<&'a Arc<Peering>>,
    /// The revision that the model is wanted for.
    pub revision: &'a str,
    pub cache: &'a Arc<Cache>,
    pub progress: &'a Progress,
    /// Whether this is the process's first fetch of this address. If so, the cached copy may stand in
    /// for a source that is down. A later fetch is a reload, which asks for what the source holds now.
    pub is_restart: bool,
    /// The source last opened and its `uri`, so that a model and its assets share one download.
    pub open: Option<(String, Tree)>,
}

impl Fetch<'_> {
    pub async fn get(&mut self, target: &Target) -> Result<Found> {
        let found = self.find(target).await.map_err(|error| match (target.kind, redact(&target.uri)) {
            (Kind::Asset(name), uri) => error.about(format!("{} at {uri}", name.description().noun)),
            (Kind::Model(_), uri) if error.to_string().contains(&uri) => error,
            (Kind::Model(_), uri) => error.about(uri),
        })?;
        self.cache.protect_latest(&format!("{:?} {}", target.kind, self.model.name), &found.contents.digest);
        Ok(found)
    }

    pub async fn close(&mut self, failure: Option<&SourceError>, is_repeat: bool) {
        if let Some((_, tree)) = self.open.take() {
            let keep_downloads = match failure.map(SourceError::reason) {
                None => false,
                // The full disk may be the node's. Freeing it matters more than resuming the download.
                Some(FailureReason::DiskFailure) => false,
                // The network may have damaged the bytes, so download them once more. If they fail in the
                // same way again, the source is wrong: keep them until it reports another version.
                Some(FailureReason::DigestMismatch | FailureReason::InvalidModel) => {
                    is_repeat && tree.stamps().is_some()
                }
                Some(_) => true,
            };
            tree.close(keep_downloads).await;
            let cache = self.cache.clone();
            // Trim only after a download. Just after a restart, models that are still needed look unused.
            if self.progress.fetched() > 0
                && let Err(error) = blocking(move || cache.make_room(0)).await
            {
                tracing::warn!(%error, "cannot trim the cache");
            }
        }
    }

    async fn find(&mut self, target: &Target) -> Result<Found> {
        if let Address::Local(place) = &target.address {
            let (place, kind, path) = (place.clone(), target.kind, target.path.clone());
            if let Some(contents) = blocking(move || local::read(&place, kind, path.as_deref())).await? {
                contents.verify(target.pin.as_deref(), None)?;
                return Ok(Found { contents, source_version: None, is_cached: false });
            }
        }
        let receipt = self.cache.receipt(&target.key);
        let is_pinned = target.pin.is_some() || (self.model.sha256.is_some() && self.is_restart);
        if is_pinned {
            // The two differ where the pin is an archive's digest.
            let of_receipt = receipt.as_ref().map(|receipt| &receipt.digest);
            for digest in
                [target.pin.as_ref(), of_receipt.filter(|&digest| Some(digest) != target.pin.as_ref())]
            {
                if let Some(found) = self.cached(target, digest, receipt.as_ref()).await {
                    return Ok(found);
                }
            }
            return match self.ask_replicas(target).await {
                Some(found) => Ok(found),
                None => self.ask_origin(target, None).await,
            };
        }
        match self.ask_origin(target, receipt.as_ref()).await {
            Err(error) if error.is_transient() && (self.is_restart || self.model.sha256.is_some()) => {
                let digest = receipt.as_ref().map(|receipt| &receipt.digest);
                let found =
                    self.cached(target, digest, receipt.as_ref()).await.ok_or_else(|| error.clone())?;
                tracing::warn!(uri = redact(&target.uri), %error, "using the copy that was fetched last");
                Ok(found)
            }
            outcome => outcome,
        }
    }

    async fn cached(
        &self,
        target: &Target,
        digest: Option<&String>,
        receipt: Option<&Receipt>,
    ) -> Option<Found> {
        let (cache, digest, kind) = (self.cache.clone(), digest?.clone(), target.kind);
        let contents = blocking(move || cache.verified(&digest, kind)).await?;
        let source_version = receipt.and_then(|receipt| receipt.source_version.clone());
        Some(Found { contents, source_version, is_cached: true })
    }

    /// Whatever goes wrong with a replica, the next one or the origin is asked.
    async fn ask_replicas(&self, target: &Target) -> Option<Found> {
        let (peering, pin) = (self.peering?, target.pin.as_ref()?);
        let mut peers = peering.introduction(self.revision).await;
        let deadline =
            Instant::now() + if peers.revision == self.revision { REFUSAL_WAIT } else { Duration::ZERO };
        let mut failed = Vec::new();
        loop {
            peers.sources.retain(|peer| !failed.contains(peer));
            for peer in &peers.sources {
                let before = self.progress.fetched();
                match self.ask_replica(PeerEntry::new(peering.clone(), peer.clone(), pin), target, pin).await
                {
                    Ok(contents) => {
                        tracing::info!(replica = peer.address, digest = pin, "fetched from another replica");
                        return Some(Found { contents, source_version: None, is_cached: true });
                    }
                    Err(error)
                        if error.reason() == FailureReason::AccessDenied && Instant::now() < deadline => {}
                    Err(error) => {
                        tracing::warn!(replica = peer.address, %error, "cannot fetch from another replica");
                        self.progress.reach(before);
                        failed.push(peer.clone());
                    }
                }
            }
            if peers.sources.iter().all(|peer| failed.contains(peer)) {
                return None;
            }
            tokio::time::sleep(REFUSAL_PAUSE).await;
            peers = peering.introduction(self.revision).await;
        }
    }

    async fn ask_replica(&self, replica: PeerEntry, target: &Target, pin: &str) -> Result<Contents> {
        let listing = replica.list().await?;
        let workspace = self.cache.workspace(&digest::key(&[pin])).await?;
        let mut tree =
            Tree::new(Box::new(replica), listing, self.cache.clone(), workspace, self.progress, Some(pin));
        let outcome = tree.publish(target.kind, None, Some(pin)).await;
        tree.close(outcome.as_ref().is_err_and(SourceError::is_transient)).await;
        outcome
    }

    async fn ask_origin(&mut self, target: &Target, last: Option<&Receipt>) -> Result<Found> {
        let tree = match self.open.take_if(|(uri, _)| *uri == target.uri) {
            Some((_, tree)) => tree,
            None => self.open_origin(target).await?,
        };
        let unchanged = match last.and_then(|last| last.stamps.as_ref()) {
            Some(stamps) if tree.is_unchanged(stamps).await? => {
                self.cached(target, last.map(|l| &l.digest), last).await
            }
            _ => None,
        };
        let (_, tree) = self.open.insert((target.uri.clone(), tree));
        if let Some(found) = unchanged {
            return Ok(found);
        }
        let contents = tree.publish(target.kind, target.path.as_deref(), target.pin.as_deref()).await?;
        let source_version = tree.source_version();
        let receipt = Receipt {
            digest: contents.digest.clone(),
            source_version: source_version.clone(),
            stamps: tree.stamps(),
        };
        let (cache, key) = (self.cache.clone(), target.key.clone());
        blocking(move || cache.write_receipt(&key, &receipt)).await?;
        Ok(Found { contents, source_version, is_cached: true })
    }

    async fn open_origin(&mut self, target: &Target) -> Result<Tree> {
        self.close(None, false).await;
        let mut model = self.model.clone();
        if target.uri != model.uri {
            model.source_version = None;
        }
        let (address, settings) = (target.address.clone(), self.settings.clone());
        let origin = blocking(move || origin::open(&address, &model, &settings)).await?;
        let listing = with_retries(|| origin.list()).await?;
        let workspace = self.cache.workspace(&digest::key(&[&target.uri])).await?;
        Ok(Tree::new(origin, listing, self.cache.clone(), workspace, self.progress, target.pin.as_deref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_keep_the_keys_that_caches_on_disk_have() {
        let (uri, pin) = ("https://host/m.onnx", "a".repeat(64));
        let model = serde_json::json!({"name": "m", "uri": uri, "sha256": pin, "check": {"path": "c.npz"}});
        let (model, settings) = (serde_json::from_value(model).unwrap(), Settings::default());
        let of_model = digest::key(&[uri, &format!(r#"Model None Some("{pin}") None"#)]);
        let of_check = digest::key(&[uri, &format!(r#"Check Some("c.npz") None Some("{pin}")"#)]);
        assert_eq!(Target::model(&model, &settings).unwrap().key, of_model);
        assert_eq!(Target::assets(&model, &settings).unwrap()[0].1.key, of_check);
    }
}
