//! The places that models come from. Each only lists files and reads them: choosing, resuming,
//! unpacking and verifying are the same for all.

mod bucket;
mod file;
mod hub;
mod registry;
mod web;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, StreamExt};

use super::Settings;
use super::address::{Address, Cloud};
use super::credentials::Credentials;
use super::error::{Result, SourceError};
use super::http::Http;
use super::names;
use crate::contract::ModelConfig;
use crate::task::files::{ONNX_FOLDER, is_named_as_first_module};

pub trait Origin: Send + Sync {
    fn list(&self) -> BoxFuture<'_, Result<Listing>>;

    /// The bytes of `item`, from `offset` if the origin can.
    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>>;

    /// The version that reading the unlisted file `name` would report.
    fn version<'a>(&'a self, _name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async { Ok(None) })
    }
}

#[derive(Default)]
pub struct Listing {
    /// The file that the address names, if it does not name a folder. Other names start beside it.
    pub named_file: Option<String>,
    /// The folder in which names start, where the origin can also read from [`names::ABOVE`] it.
    pub folder: String,
    /// Nothing where the origin cannot be listed, and files are asked for by name.
    pub files: Option<Vec<Item>>,
    /// Where the address points inside a repository: all the repository's files, named from its top.
    /// An asset that is not among `files` is looked for here.
    pub from_top: Vec<Item>,
    /// Archives that hold further files, in the order to unpack them.
    pub layers: Vec<Layer>,
    /// Whether the layers make up a container's file system.
    pub is_image: bool,
    /// Changes whenever any listed file does.
    pub stamp: Option<String>,
    /// An immutable version that other nodes can ask for.
    pub source_version: Option<String>,
}

impl Listing {
    pub fn of(named_file: Option<String>) -> Self {
        Self { named_file, ..Self::default() }
    }

    /// The name of the folder that the address points into, if a model there may be described from above it.
    pub fn inner_folder(&self) -> Option<&str> {
        Some(names::split(&self.folder).1)
            .filter(|name| *name == ONNX_FOLDER || is_named_as_first_module(name))
    }

    /// Whether the listing tells if the file `name` exists. If not, only asking for the file does.
    pub fn covers(&self, name: &str) -> bool {
        match names::inside(names::ABOVE, name) {
            Some(_) => !self.from_top.is_empty(),
            None => self.files.is_some(),
        }
    }

    pub fn item(&self, name: &str) -> Option<Item> {
        let (items, listed_as) = match names::inside(names::ABOVE, name) {
            Some(_) => (&self.from_top, names::resolve(&self.folder, name)),
            None => (self.files.as_ref()?, name.to_owned()),
        };
        let item = items.iter().find(|item| item.name == listed_as)?;
        Some(Item { name: name.to_owned(), ..item.clone() })
    }

    /// Lists the file `name` from the repository's top, unless a nearer file has that name.
    pub fn fall_back_to_top(&mut self, name: &str) {
        if let Some(files) = &mut self.files
            && !files.iter().any(|item| item.name == name)
        {
            files.extend(self.from_top.iter().find(|item| item.name == name).cloned());
        }
    }
}

#[derive(Clone)]
pub struct Layer {
    pub item: Item,
    /// The file or folder in it, if the manifest says.
    pub holds: Option<String>,
    /// Set for documents, code and data sets, which are fetched only if a needed file is nowhere else.
    pub is_optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    pub name: String,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    /// Set where reading is sure to give this version or fail.
    pub version: Option<String>,
}

impl Item {
    /// Items with the same identity have the same bytes.
    pub fn identity(&self) -> &str {
        self.sha256.as_deref().unwrap_or(&self.name)
    }

    /// Those of `items` that lie in `folder`, named from there.
    pub fn all_inside(folder: &str, items: &[Self]) -> Result<Vec<Self>> {
        let inside = items.iter().filter_map(|item| Some((names::inside(folder, &item.name)?, item)));
        inside.map(|(name, item)| Ok(Self { name: names::contained(name)?, ..item.clone() })).collect()
    }
}

pub struct Body {
    /// Where in the file `bytes` begin.
    pub start: u64,
    /// The size of the whole file.
    pub size: Option<u64>,
    pub version: Option<String>,
    /// The store keeps the file compressed. The bytes, `start` and `size` are those of that form.
    pub is_gzipped: bool,
    pub bytes: BoxStream<'static, Result<Bytes>>,
}

impl Body {
    /// The file has shrunk since the part before `offset` was read.
    pub fn beyond_the_end() -> Self {
        Self::empty(u64::MAX)
    }

    pub fn empty(start: u64) -> Self {
        Self { start, size: None, version: None, is_gzipped: false, bytes: futures::stream::empty().boxed() }
    }
}

/// The cloud whose identity opens `address`, if there is one.
pub fn cloud_of(address: &Address) -> Option<Cloud> {
    match address {
        Address::Bucket(place) => Some(place.cloud),
        Address::Registry(reference) => registry::cloud_of(reference),
        Address::Local(_) | Address::Web(_) | Address::Hub(_) => None,
    }
}

/// Reads credentials and CA roots, and contacts nothing.
pub fn open(address: &Address, model: &ModelConfig, settings: &Settings) -> Result<Box<dyn Origin>> {
    if model.workload_identity && settings.forbid_local_addresses {
        return Err(SourceError::config(
            "workloadIdentity would lend the node's own identity to a server on the host network; \
             put keys in a Secret instead",
        ));
    }
    let mut credentials = Credentials::find(settings, model.credentials.as_deref())?;
    let is_models_host = Address::parse(&model.uri)?.shares_host_with(address);
    if !is_models_host {
        credentials = credentials.for_another_host();
    }
    let http = || Http::new(&credentials, settings.forbid_local_addresses);
    Ok(match address {
        Address::Local(path) => Box::new(file::LocalFile(path.clone())),
        Address::Web(url) => {
            let login = if is_models_host { &credentials } else { &Credentials::None };
            Box::new(web::Web::new(http()?, url, login)?)
        }
        Address::Registry(reference) => {
            Box::new(registry::Registry::new(http()?, reference, model, &credentials)?)
        }
        Address::Hub(place) => {
            Box::new(hub::Hub::new(http()?, place, model.source_version.as_deref(), &credentials)?)
        }
        Address::Bucket(place) => {
            Box::new(bucket::Bucket::new(http()?, place, &credentials, model.workload_identity)?)
        }
    })
}
