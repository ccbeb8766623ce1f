//! A source laid out as a folder, in which files appear as they are found to be needed.

mod describing;
mod packed;
mod versions;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::asset::AssetName;
use super::cache::{Cache, Workspace};
use super::digest::{Contents, Kind};
use super::disk::{self, blocking};
use super::download::{Blob, Download};
use super::error::{Result, SourceError};
use super::names;
use super::origin::{Item, Listing, Origin};
use super::progress::Progress;
use super::retry::with_retries;
use crate::convert::{self, ConvertError, Format, transformers};
use crate::onnx;
use crate::task::files::Medium;

/// The folder of a workspace in which files are laid out.
const TREE: &str = "tree";
/// The stamp of a file that was asked for, and was not there.
const ABSENT: &str = "";

pub struct Tree {
    origin: Box<dyn Origin>,
    listing: Listing,
    cache: Arc<Cache>,
    workspace: Arc<Workspace>,
    progress: Progress,
    pin: Option<String>,
    /// Where names start. For an address that points into `onnx/`, it has that name too, and room above it.
    root: PathBuf,
    /// Every name known to exist, on disk or at the origin. Nothing until archives are unpacked.
    known: Option<BTreeSet<String>>,
    downloaded: BTreeMap<String, Blob>,
    /// Files that were asked for in case they exist, and do not.
    absent: BTreeSet<String>,
    /// The digest of the one archive that the files came from.
    archive: Option<String>,
}

impl Tree {
    pub fn new(
        origin: Box<dyn Origin>,
        listing: Listing,
        cache: Arc<Cache>,
        workspace: Workspace,
        progress: &Progress,
        pin: Option<&str>,
    ) -> Self {
        let tree = workspace.path.join(TREE);
        Self {
            root: names::join(&tree, listing.inner_folder().unwrap_or_default()),
            workspace: Arc::new(workspace),
            progress: progress.clone(),
            pin: pin.map(String::from),
            known: None,
            downloaded: BTreeMap::new(),
            absent: BTreeSet::new(),
            archive: None,
            origin,
            listing,
            cache,
        }
    }

    pub fn source_version(&self) -> Option<String> {
        self.listing.source_version.clone()
    }

    /// The state of all that was fetched, if the origin tells it.
    pub fn stamps(&self) -> Option<Vec<(String, String)>> {
        let of_listing = self.listing.stamp.iter().map(|stamp| Some((String::new(), stamp.clone())));
        let unlisted = self
            .downloaded
            .iter()
            .filter(|(name, _)| self.listing.stamp.is_none() || !self.listing.covers(name));
        let of_files = unlisted.map(|(name, blob)| Some((name.clone(), blob.version.clone()?)));
        let absent = self.absent.iter().filter(|name| !self.downloaded.contains_key(*name));
        let of_absent = absent.map(|name| Some((name.clone(), ABSENT.to_owned())));
        of_listing.chain(of_files).chain(of_absent).collect()
    }

    pub async fn is_unchanged(&self, stamps: &[(String, String)]) -> Result<bool> {
        for (name, stamp) in stamps {
            let current = match name.as_str() {
                "" => self.listing.stamp.clone(),
                name => with_retries(|| self.origin.version(name)).await?,
            };
            if current.as_deref().unwrap_or(ABSENT) != stamp {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fetches what `path` names, or else the obvious thing, verifies it and makes it a cache entry.
    pub async fn publish(&mut self, kind: Kind, path: Option<&str>, pin: Option<&str>) -> Result<Contents> {
        let name = match kind {
            Kind::Model(medium) => {
                let name = self.fetch_model(path, medium).await?;
                if let Some(medium) = medium {
                    self.fetch_describing_files(&name, medium).await?;
                }
                name
            }
            Kind::Asset(asset) => self.fetch_asset(asset, path).await?,
        };
        let (cache, archive, pin) = (self.cache.clone(), self.archive.clone(), pin.map(String::from));
        let (root, file) = (self.root.clone(), names::join(&self.root, &name));
        self.on_disk(move |workspace| {
            let contents = Contents::read(&file, kind).map_err(|error| {
                // A damaged model is better explained by its digest than by where its parser stopped.
                let as_file = Contents::of_file(&file).map(|c| c.verify(pin.as_deref(), archive.as_deref()));
                let error = error.without(&root).without(&workspace.path.join(TREE));
                match as_file {
                    Ok(Err(mismatch)) => mismatch.with_advice(&error.to_string()),
                    _ => error,
                }
            })?;
            contents.verify(pin.as_deref(), archive.as_deref())?;
            cache.publish(contents, kind, workspace)
        })
        .await
    }

    /// Removes what was unpacked, and also the downloads unless a later fetch may resume them.
    pub async fn close(self, keep_downloads: bool) {
        let unwanted =
            if keep_downloads { self.workspace.path.join(TREE) } else { self.workspace.path.clone() };
        if let Err(error) = self.on_disk(move |_| disk::remove(&unwanted)).await {
            tracing::warn!(%error, "cannot clean up after a download");
        }
    }

    async fn fetch_model(&mut self, path: Option<&str>, medium: Option<Medium>) -> Result<String> {
        let known = self.lay_out(Kind::Model(medium)).await?;
        let name = match (&self.listing.named_file, path) {
            (Some(named_file), None) if self.archive.is_none() => named_file.clone(),
            (Some(named_file), Some(path)) if self.archive.is_none() && path != named_file => {
                return Err(names::no_archive(path));
            }
            _ => names::choose(&known, path, medium)
                .map_err(|error| self.foreign_format(&known).unwrap_or(error))?,
        };
        let (folder, file) = names::split(&name);
        if names::WEIGHTS.contains(&file) && self.fetch_present(folder, &[transformers::CONFIG]).await? {
            return self.fetch_weights(folder, medium).await;
        }
        if !known.contains(&name) {
            if !known.contains(&names::child(&name, names::SAVED_MODEL)) {
                return self.fetch_weights(&name, medium).await;
            }
            let is_read = |file: &str| {
                file == names::SAVED_MODEL || ["variables", "assets"].contains(&names::split(file).0)
            };
            let parts = known.iter().filter(|file| names::inside(&name, file).is_some_and(is_read));
            self.fetch(parts.cloned().collect()).await?;
            return Ok(name);
        }
        self.fetch(vec![name.clone()]).await?;
        let file = self.root.join(&name);
        // What is wrong with a file that is no model is reported once its digest is known.
        let external = blocking(move || match convert::recognise(&file) {
            Ok(Format::Onnx) => onnx::external_locations(&file).unwrap_or_default(),
            _ => BTreeSet::new(),
        });
        let beside = |data: &String| Ok(names::child(names::split(&name).0, &names::contained(data)?));
        let in_data = |error: SourceError| error.about("the model's external data");
        let external = external.await.iter().map(beside).collect::<Result<_>>().map_err(in_data)?;
        self.fetch(external).await.map_err(in_data)?;
        Ok(name)
    }

    /// PyTorch and Keras files are zip archives too, and deserve to be called by their own names.
    fn foreign_format(&self, known: &BTreeSet<String>) -> Option<SourceError> {
        let blob = self.downloaded.values().next().filter(|_| names::models(known, "").is_empty())?;
        match convert::recognise(&blob.path) {
            Err(ConvertError::NeedsExport { what, advice, .. }) => {
                Some(SourceError::invalid(format!("it is {what}; {advice}")))
            }
            _ => None,
        }
    }

    async fn fetch_asset(&mut self, asset: AssetName, path: Option<&str>) -> Result<String> {
        let name = match (path, self.listing.named_file.clone()) {
            (None, Some(named_file)) => {
                // The address names the asset itself. It stays packed even if it is an archive, as .npz is.
                self.on_disk(|workspace| disk::remove(&workspace.path.join(TREE))).await?;
                named_file
            }
            (Some(path), _) => {
                self.lay_out(Kind::Asset(asset)).await?;
                self.listing.fall_back_to_top(path);
                path.to_owned()
            }
            (None, None) => {
                let (known, extension) =
                    (self.lay_out(Kind::Asset(asset)).await?, asset.description().extension);
                let mut matching = known.iter().filter(|name| names::has_extension(name, &[extension]));
                let only = matching.next().filter(|_| matching.next().is_none());
                let unclear =
                    || SourceError::config(format!("it does not hold exactly one .{extension} file"));
                only.ok_or_else(unclear)?.clone()
            }
        };
        self.fetch(vec![name.clone()]).await?;
        Ok(name)
    }

    fn item(&self, name: &str) -> Result<Item> {
        let listed = match self.listing.covers(name) {
            true => self.listing.item(name),
            // An archive stands by itself: its digest must cover all that comes with it.
            false => self.archive.is_none().then(|| Item { name: name.to_owned(), ..Item::default() }),
        };
        listed.ok_or_else(|| names::missing(&self.known.clone().unwrap_or_default(), name))
    }

    async fn fetch(&mut self, mut wanted: Vec<String>) -> Result<()> {
        for name in &wanted {
            self.search_optional_layers(name).await?;
        }
        wanted.retain(|name| !self.root.join(name).is_file());
        let items = wanted.iter().map(|name| self.item(name)).collect::<Result<Vec<_>>>()?;
        self.announce(&items);
        for item in items {
            let is_named_file = self.listing.named_file.as_ref() == Some(&item.name);
            let blob = self
                .download(&item)
                .await
                .map_err(|e| if is_named_file { e } else { e.about(&item.name) })?;
            let file = self.root.join(&item.name);
            self.on_disk(move |_| disk::link(&blob.path, &file)).await?;
        }
        Ok(())
    }

    fn announce(&self, items: &[Item]) {
        let to_come = items.iter().filter(|item| !self.downloaded.contains_key(item.identity()));
        let sizes = to_come.filter_map(|item| item.size);
        self.progress.expect(sizes.fold(self.progress.fetched(), u64::saturating_add));
    }

    async fn download(&mut self, item: &Item) -> Result<Blob> {
        if let Some(blob) = self.downloaded.get(item.identity()) {
            return Ok(blob.clone());
        }
        let Self { origin, cache, workspace, progress, pin, .. } = &*self;
        let blob = Download { origin: &**origin, item, cache, workspace, progress, pin: pin.as_deref() }
            .run()
            .await?;
        disk::within_limit("the download", progress.fetched(), cache.limit)?;
        self.downloaded.insert(item.identity().to_owned(), blob.clone());
        Ok(blob)
    }

    /// Runs file work that keeps the workspace locked even if the fetch is cancelled meanwhile.
    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&Workspace) -> T + Send + 'static) -> T {
        let workspace = self.workspace.clone();
        blocking(move || work(&workspace)).await
    }
}
