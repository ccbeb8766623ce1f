//! `s3://`, `gs://` and `az://`: an object, or all the objects under a prefix.

mod clouds;
mod transport;

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Attribute, GetOptions, GetRange, GetResult, ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use super::{Body, Item, Listing, Origin};
use crate::contract::FailureReason;
use crate::source::address::{BucketPath, Cloud};
use crate::source::credentials::Credentials;
use crate::source::error::{Result, SourceError, Symptom};
use crate::source::http::Http;
use crate::source::{digest, names};
use transport::AsStored;
pub(super) use transport::{Transport, failure, no_retries};

pub struct Bucket {
    store: Mutex<Arc<dyn ObjectStore>>,
    /// Opens the store again, in the region that `transport` has been told.
    reopen: Box<dyn Fn() -> Result<Box<dyn ObjectStore>> + Send + Sync>,
    transport: Transport,
    cloud: Cloud,
    key: String,
    /// Where names start, once it is known whether `key` is an object or a prefix.
    folder: OnceLock<String>,
}

impl Bucket {
    pub fn new(
        http: Http,
        place: &BucketPath,
        credentials: &Credentials,
        workload_identity: bool,
    ) -> Result<Self> {
        let transport = Transport::new(http, credentials.is_environment());
        let open = {
            let (place, credentials, transport) = (place.clone(), credentials.clone(), transport.clone());
            move || clouds::open(&place, &credentials, transport.clone(), workload_identity)
        };
        Ok(Self {
            store: Mutex::new(open()?.into()),
            reopen: Box::new(open),
            transport,
            cloud: place.cloud,
            key: place.key.clone(),
            folder: OnceLock::new(),
        })
    }

    fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.lock().clone()
    }

    async fn get(&self, path: &Path, mut options: GetOptions) -> Result<GetResult> {
        if self.cloud == Cloud::Google {
            options.extensions.insert(AsStored);
        }
        self.store().get_opts(path, options).await.map_err(failure)
    }

    async fn head(&self, path: &Path) -> Result<ObjectMeta> {
        Ok(self.get(path, GetOptions { head: true, ..GetOptions::default() }).await?.meta)
    }

    fn path(&self, name: &str) -> Result<Path> {
        parse(&names::resolve(self.folder.get().expect("listing comes first"), name))
    }

    async fn list_folder(&self) -> Result<Listing> {
        let mut objects = self.store().list(Some(&parse(&self.key)?));
        let mut files = Vec::new();
        while let Some(object) = objects.try_next().await.map_err(failure)? {
            let (name, size) = (object.location.to_string(), Some(object.size));
            files.push(Item { name, size, sha256: None, version: Some(version(&object)) });
            names::within_count(files.len())?;
        }
        // Tools mark folders with empty objects. An empty file matters only in a SavedModel's assets.
        files.retain(|item| item.size != Some(0) || names::split(names::split(&item.name).0).1 == "assets");
        let mut files = Item::all_inside(&self.key, &files)?;
        let state: Vec<_> =
            files.iter().flat_map(|item| [Some(&*item.name), item.version.as_deref()]).flatten().collect();
        let stamp = Some(digest::key(&state));
        // Reading gives the object as it is then, and says which version that is.
        files.iter_mut().for_each(|item| item.version = None);
        Ok(Listing { files: Some(files), folder: self.key.clone(), stamp, ..Listing::default() })
    }

    async fn list_object_or_folder(&self) -> Result<Listing> {
        let mut as_object = SourceError::not_found("there is no such object or folder");
        // One object needs no right to list its bucket.
        if !self.key.is_empty() {
            match self.head(&parse(&self.key)?).await {
                Ok(object) if object.size > 0 => {
                    let (folder, file) = names::split(&self.key);
                    self.folder.get_or_init(|| folder.to_owned());
                    return Ok(Listing { folder: folder.to_owned(), ..Listing::of(Some(file.to_owned())) });
                }
                Err(error) if error.is_transient() => return Err(error),
                Err(error) if error.reason() != FailureReason::ModelNotFound => as_object = error,
                _ => {}
            }
        }
        let listing = self.list_folder().await?;
        if listing.files.as_ref().is_none_or(Vec::is_empty) {
            return Err(as_object);
        }
        self.folder.get_or_init(|| self.key.clone());
        Ok(listing)
    }
}

impl Origin for Bucket {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async {
            match self.list_object_or_folder().await {
                // As Amazon's own clients do, go once to the region that S3 names.
                Err(_) if self.transport.named_region().is_some() => {
                    *self.store.lock() = (self.reopen)()?.into();
                    self.list_object_or_folder().await
                }
                outcome => outcome,
            }
        })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        Box::pin(async move {
            let range = (offset > 0).then_some(GetRange::Offset(offset));
            let options = GetOptions { range, ..GetOptions::default() };
            let object = match self.get(&self.path(&item.name)?, options).await {
                Err(error) if offset > 0 && error.shows(Symptom::BeyondTheEnd) => {
                    return Ok(Body::beyond_the_end());
                }
                outcome => outcome?,
            };
            let encoding = object.attributes.get(&Attribute::ContentEncoding);
            Ok(Body {
                start: object.range.start,
                size: Some(object.meta.size),
                version: Some(version(&object.meta)),
                // The other stores' own clients leave an encoded object as it is.
                is_gzipped: self.cloud == Cloud::Google
                    && encoding.is_some_and(|name| name.eq_ignore_ascii_case("gzip")),
                bytes: object.into_stream().map_err(failure).boxed(),
            })
        })
    }

    fn version<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async { Ok(self.head(&self.path(name)?).await.ok().as_ref().map(version)) })
    }
}

fn parse(key: &str) -> Result<Path> {
    Path::parse(key).map_err(SourceError::config)
}

fn version(object: &ObjectMeta) -> String {
    format!("{:?} {} {}", object.e_tag, object.last_modified, object.size)
}
