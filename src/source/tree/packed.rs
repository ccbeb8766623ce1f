//! The files of a tree that lie in archives and layers.

use std::collections::BTreeSet;

use futures::TryStreamExt;

use super::{TREE, Tree};
use crate::source::archive::{self, Unpacker};
use crate::source::digest::Kind;
use crate::source::error::{InCache, Result};
use crate::source::origin::Item;
use crate::source::retry::with_retries;
use crate::source::{disk, names};
use crate::task::files::Medium;

/// Where KServe's model images keep their files. An image without it is searched whole.
const MODELCAR_FOLDER: &str = "models";

impl Tree {
    /// Unpacks whatever hides names, and gives all of them.
    pub(super) async fn lay_out(&mut self, wanted: Kind) -> Result<BTreeSet<String>> {
        if let Some(known) = &self.known {
            return Ok(known.clone());
        }
        let root = self.root.clone();
        self.on_disk(move |workspace| {
            disk::remove(&workspace.path.join(TREE))?;
            std::fs::create_dir_all(&root).in_cache(&root)
        })
        .await?;
        let (optional, layers): (Vec<_>, Vec<_>) =
            self.listing.layers.iter().cloned().partition(|layer| layer.is_optional);
        let layers: Vec<_> = layers.into_iter().map(|layer| layer.item).collect();
        let mut unpacked = self.unpack(&layers, self.listing.is_image.then_some(MODELCAR_FOLDER)).await?;
        if self.listing.is_image && unpacked.is_empty() {
            unpacked = self.unpack(&layers, Some("")).await?;
        }
        let mut known: BTreeSet<_> = match &self.listing.named_file {
            Some(named_file) => [named_file.clone()].into(),
            None => self.listing.files.iter().flatten().map(|item| item.name.clone()).collect(),
        };
        let has_weights = wanted == Kind::Model(Some(Medium::Text)) && names::holds_weights(&known, "");
        if unpacked.is_empty()
            && !has_weights
            && let Some(name) = possible_archive(&known, self.listing.named_file.is_some())
            // To find an asset, download the file only if it is an archive: the cache may hold the model already.
            && (matches!(wanted, Kind::Model(_)) || with_retries(|| self.starts_as_archive(&name)).await?)
        {
            let item = self.item(&name)?;
            let blob = self.download(&item).await?;
            if archive::is_archive(&blob.path) {
                known.remove(&name);
                self.archive = Some(blob.digest);
                unpacked = self.unpack(&[item], None).await?;
            }
        }
        known.extend(unpacked);
        known.extend(optional.into_iter().filter_map(|layer| layer.holds));
        Ok(self.known.insert(known).clone())
    }

    /// Reads the start of a file, and hangs up.
    async fn starts_as_archive(&self, name: &str) -> Result<bool> {
        let item = self.item(name)?;
        let mut body = self.origin.read(&item, 0).await?;
        let mut start = Vec::new();
        while start.len() < archive::START_SIZE
            && let Some(chunk) = body.bytes.try_next().await?
        {
            start.extend_from_slice(&chunk);
        }
        Ok(archive::is_start_of_archive(&start))
    }

    /// Unpacks `archives` over what is there, and gives the names of all that is then on disk.
    async fn unpack(
        &mut self,
        archives: &[Item],
        image_folder: Option<&'static str>,
    ) -> Result<BTreeSet<String>> {
        self.announce(archives);
        let mut blobs = Vec::new();
        for item in archives {
            blobs.push((self.download(item).await?.path, item.name.clone()));
        }
        let (root, limit) = (self.root.clone(), self.cache.limit);
        self.on_disk(move |_| {
            let mut unpacker = Unpacker::new(root.clone(), limit, image_folder);
            blobs.iter().try_for_each(|(blob, name)| unpacker.unpack(blob, name))?;
            names::walk(&root).in_cache(&root)
        })
        .await
    }

    /// Looks for a file that is neither listed nor unpacked in the layers that were left packed.
    pub(super) async fn search_optional_layers(&mut self, name: &str) -> Result<()> {
        let may_hold = |held: &str| held == name || names::inside(held, name).is_some();
        while !self.root.join(name).is_file() && self.item(name).is_err() {
            let layers = &mut self.listing.layers;
            let next = layers
                .iter()
                .position(|layer| layer.is_optional && layer.holds.as_deref().is_none_or(may_hold));
            let Some(layer) = next.map(|index| layers.remove(index)) else { break };
            self.unpack(&[layer.item], None).await?;
        }
        Ok(())
    }
}

/// The one file that may be an archive with the model in it. Its content decides.
fn possible_archive(known: &BTreeSet<String>, is_named: bool) -> Option<String> {
    if !is_named && !names::models(known, "").is_empty() {
        return None;
    }
    let is_likely =
        |name: &&String| is_named || names::has_extension(name, &["tar", "gz", "tgz", "zst", "zip"]);
    let mut likely = known.iter().filter(is_likely);
    likely.next().filter(|_| likely.next().is_none()).cloned()
}
