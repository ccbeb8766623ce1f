//! The places that models come from. Each only lists files and reads them: choosing, resuming,
//! unpacking and verifying are the same for all.

mod file;
mod web;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, StreamExt};

use super::Settings;
use super::address::Address;
use super::credentials::Credentials;
use super::error::Result;
use super::http::Http;
use crate::contract::ModelConfig;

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
    pub focus: Option<String>,
    /// Nothing where the origin cannot be listed, and files are asked for by name.
    pub files: Option<Vec<Item>>,
    /// Changes whenever any listed file does.
    pub stamp: Option<String>,
    /// An immutable version that other nodes can ask for.
    pub source_version: Option<String>,
}

impl Listing {
    fn of_one(name: &str) -> Self {
        Self { focus: Some(name.to_owned()), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    pub name: String,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    /// Set where reading is sure to give this version or fail.
    pub version: Option<String>,
}

pub struct Body {
    /// Where in the file `bytes` begin.
    pub start: u64,
    /// The size of the whole file.
    pub size: Option<u64>,
    pub version: Option<String>,
    pub bytes: BoxStream<'static, Result<Bytes>>,
}

impl Body {
    /// The file has shrunk since the part before `offset` was read.
    pub fn beyond_the_end() -> Self {
        Self { start: u64::MAX, size: None, version: None, bytes: futures::stream::empty().boxed() }
    }
}

/// Reads credentials and CA roots, and contacts nothing.
pub fn open(address: &Address, model: &ModelConfig, settings: &Settings) -> Result<Box<dyn Origin>> {
    let credentials = Credentials::find(settings, model.credentials.as_deref())?;
    let http = || Http::new(&credentials, settings.forbid_local_addresses);
    Ok(match address {
        Address::Local(path) => Box::new(file::LocalFile(path.clone())),
        Address::Web(url) => Box::new(web::Web::new(http()?, url, &credentials)?),
    })
}
