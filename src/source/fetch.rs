//! One fetch: where to look for a model and its assets, and in which order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::{Address, redact};
use super::asset::{AssetName, Location};
use super::cache::{Cache, Receipt};
use super::digest::{self, Contents, Kind};
use super::disk::blocking;
use super::error::{Result, SourceError};
use super::layout::{LayoutPin, store};
use super::origin::Listing;
use super::peer::{PeerEntry, Peering};
use super::progress::Progress;
use super::retry::with_retries;
use super::tree::Tree;
use super::{Settings, local, names, origin};
use crate::contract::{FailureReason, ModelConfig};
use crate::model::layout::Layout;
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
    layout_pin: LayoutPin,
    /// Names the layout that its address last gave, with or without a pin.
    address_key: String,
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
        let address_key = digest::key(&[&redact(uri), path.as_deref().unwrap_or_default()]);
        let layout_pin = match kind {
            Kind::Model(_) => LayoutPin::of(model)?,
            Kind::Asset(_) => LayoutPin::NoLayout,
        };
        Ok(Self { kind, uri: uri.to_owned(), address, path, pin, key, layout_pin, address_key })
    }

    /// What its receipt says of `layout`.
    fn receipt_for(&self, layout: &Option<Layout>) -> Option<String> {
        (self.layout_pin != LayoutPin::NoLayout)
            .then(|| layout.as_ref().map(Layout::digest).unwrap_or_default())
    }

    /// Under which key a cache has its layout.
    fn layout_key(&self) -> &str {
        match &self.layout_pin {
            LayoutPin::Digest(digest) => digest,
            LayoutPin::Open | LayoutPin::NoLayout => &self.address_key,
        }
    }
}

/// Refuses a field that none of the model's addresses has a use for. A model that has served is spared, so that
/// it still starts under a stricter release.
pub fn refuse_unused_fields(
    model: &ModelConfig,
    main: &Target,
    assets: &[(AssetName, Target)],
) -> Result<()> {
    let mut targets = assets.iter().map(|(_, target)| target).chain([main]);
    let problem = if model.workload_identity
        && targets.all(|target| origin::cloud_of(&target.address).is_none())
    {
        "workloadIdentity opens only buckets, ECR, Artifact Registry and ACR; remove it, and put any login in \
         the credentials"
    } else if model.source_version.is_some()
        && !matches!(main.address, Address::Registry(_) | Address::Hub(_))
    {
        "only oci:// and hf:// have a sourceVersion; remove it, and pin the model with sha256"
    } else {
        return Ok(());
    };
    if model.is_settled { Ok(()) } else { Err(SourceError::config(problem).about(redact(&model.uri))) }
}

pub struct Found {
    pub contents: Contents,
    pub source_version: Option<String>,
    pub layout: Option<Layout>,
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
            let layout_pin = target.layout_pin.clone();
            let read = blocking(move || local::read(&place, kind, path.as_deref(), &layout_pin));
            if let Some((contents, layout)) = read.await? {
                contents.verify(target.pin.as_deref(), None)?;
                target.layout_pin.verify(layout.as_ref())?;
                return Ok(Found { contents, source_version: None, layout, is_cached: false });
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
                    return self.with_current_layout(target, found, receipt.as_ref()).await;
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

    /// A user's `sha256` holds only the model's bytes, so a reload reads its layout again.
    async fn with_current_layout(
        &mut self,
        target: &Target,
        cached: Found,
        last: Option<&Receipt>,
    ) -> Result<Found> {
        if self.is_restart || cached.layout.is_none() || target.layout_pin != LayoutPin::Open {
            return Ok(cached);
        }
        match self.ask_origin(target, last).await {
            Err(error)
                if !matches!(error.reason(), FailureReason::InvalidModel | FailureReason::InvalidConfig) =>
            {
                tracing::warn!(uri = redact(&target.uri), %error, "using the layout that was fetched last");
                Ok(cached)
            }
            outcome => outcome,
        }
    }

    async fn record_layout(&self, target: &Target, digest: &str, layout: &Option<Layout>) -> Result<()> {
        if target.layout_pin == LayoutPin::NoLayout {
            return Ok(());
        }
        let (folder, key, layout) = (self.cache.layouts(digest), target.address_key.clone(), layout.clone());
        blocking(move || store::write(&folder, &key, layout.as_ref())).await
    }

    async fn cached(
        &self,
        target: &Target,
        digest: Option<&String>,
        receipt: Option<&Receipt>,
    ) -> Option<Found> {
        let (cache, digest, kind) = (self.cache.clone(), digest?.clone(), target.kind);
        let (layouts, key) = (cache.layouts(&digest), target.layout_key().to_owned());
        let layout = target.layout_pin.accept(blocking(move || store::read(&layouts, &key)).await)?;
        let contents = blocking(move || cache.verified(&digest, kind)).await?;
        let source_version = receipt.and_then(|receipt| receipt.source_version.clone());
        Some(Found { contents, source_version, layout, is_cached: true })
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
                    Ok(found) => {
                        tracing::info!(replica = peer.address, digest = pin, "fetched from another replica");
                        return Some(found);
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

    async fn ask_replica(&self, replica: PeerEntry, target: &Target, pin: &str) -> Result<Found> {
        let (listing, recorded) = replica.index(Some(target.layout_key())).await?;
        let layout = target.layout_pin.accept(recorded);
        let layout =
            layout.ok_or_else(|| SourceError::not_found("its cache does not hold the model's layout"))?;
        // Where only the layout is new, the model's bytes are here already.
        let (cache, digest, kind) = (self.cache.clone(), pin.to_owned(), target.kind);
        let contents = match blocking(move || cache.verified(&digest, kind)).await {
            Some(contents) => contents,
            None => self.copy_from(replica, listing, target, pin).await?,
        };
        self.record_layout(target, pin, &layout).await?;
        Ok(Found { contents, source_version: None, layout, is_cached: true })
    }

    async fn copy_from(
        &self,
        replica: PeerEntry,
        listing: Listing,
        target: &Target,
        pin: &str,
    ) -> Result<Contents> {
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
        let recorded_layout = last.and_then(|last| last.layout_digest.clone());
        if let Some(found) = unchanged.filter(|found| target.receipt_for(&found.layout) == recorded_layout) {
            return Ok(found);
        }
        let versioned = match target.kind {
            Kind::Model(medium) if target.layout_pin != LayoutPin::NoLayout => {
                tree.fetch_layout(target.path.as_deref(), medium).await?
            }
            _ => None,
        };
        let (name, layout) = versioned.unzip();
        target.layout_pin.verify(layout.as_ref())?;
        let path = name.as_deref().or(target.path.as_deref());
        let contents = tree.publish(target.kind, path, target.pin.as_deref()).await?;
        let source_version = tree.source_version();
        let receipt = Receipt {
            digest: contents.digest.clone(),
            source_version: source_version.clone(),
            stamps: tree.stamps(),
            layout_digest: target.receipt_for(&layout),
        };
        self.record_layout(target, &contents.digest, &layout).await?;
        let (cache, key) = (self.cache.clone(), target.key.clone());
        blocking(move || cache.write_receipt(&key, &receipt)).await?;
        Ok(Found { contents, source_version, layout, is_cached: true })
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
