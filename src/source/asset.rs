//! Assets: single files that go with a model but are not part of it, such as its check.
//!
//! An asset has a digest and a cache entry of its own, so adding one never changes the model's
//! digest. It is fetched, verified, cached and shared between replicas just as a model is. To add a
//! kind of asset, add a name here; the rest of `source` treats all names alike.

use std::path::PathBuf;

use crate::contract::ModelConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AssetName {
    /// Recorded inputs, with the outputs that the model must give for them.
    Check,
    /// The names of a task's classes.
    Labels,
}

/// An asset on this machine, verified.
#[derive(Clone, Debug)]
pub struct Asset {
    pub path: PathBuf,
    pub digest: String,
}

/// Where a model's config says that an asset is.
pub(super) struct Location<'a> {
    /// Left out for a file in the model's own source.
    pub uri: Option<&'a str>,
    pub path: Option<&'a str>,
    pub sha256: Option<&'a str>,
}

/// What is fixed for each kind of asset.
pub(super) struct Description {
    /// What messages call it.
    pub noun: &'static str,
    /// Goes into the keys of receipts on disk, so it must never change.
    pub stored_name: &'static str,
    /// Picks the file where the config names only a folder.
    pub extension: &'static str,
}

impl AssetName {
    /// The assets that `model` asks for.
    pub(super) fn wanted_by(model: &ModelConfig) -> impl Iterator<Item = (Self, Location<'_>)> {
        let check = model.check.as_ref().map(|check| Location {
            uri: check.uri.as_deref(),
            path: check.path.as_deref(),
            sha256: check.sha256.as_deref(),
        });
        let labels = model.labels.as_ref().map(|labels| Location {
            uri: labels.uri.as_deref(),
            path: labels.path.as_deref(),
            sha256: labels.sha256.as_deref(),
        });
        [(Self::Check, check), (Self::Labels, labels)]
            .into_iter()
            .filter_map(|(name, location)| Some((name, location?)))
    }

    /// The digests that `model` gives for its assets.
    pub fn pins(model: &ModelConfig) -> impl Iterator<Item = &str> {
        Self::wanted_by(model).filter_map(|(_, location)| location.sha256)
    }

    pub(super) fn description(self) -> Description {
        match self {
            Self::Check => Description { noun: "the check", stored_name: "Check", extension: "npz" },
            Self::Labels => Description { noun: "the labels", stored_name: "Labels", extension: "txt" },
        }
    }
}
