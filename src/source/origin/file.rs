//! An archive on this machine, which has to be unpacked in the cache like any other.

use std::path::PathBuf;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;

use super::{Body, Item, Listing, Origin};
use crate::source::digest::unreadable;
use crate::source::error::Result;

pub struct LocalFile(pub PathBuf);

impl Origin for LocalFile {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async {
            Ok(Listing::of(self.0.file_name().map(|name| name.to_string_lossy().into_owned())))
        })
    }

    fn read<'a>(&'a self, item: &'a Item, _offset: u64) -> BoxFuture<'a, Result<Body>> {
        Box::pin(async {
            let path = self.0.with_file_name(&item.name);
            let file = tokio::fs::File::open(&path).await.map_err(|error| unreadable(&path, &error))?;
            let about = file.metadata().await.map_err(|error| unreadable(&path, &error))?;
            let version = about.modified().ok().map(|time| format!("{time:?}"));
            let bytes =
                ReaderStream::with_capacity(file, 1 << 20).map_err(move |error| unreadable(&path, &error));
            Ok(Body { start: 0, size: Some(about.len()), version, is_gzipped: false, bytes: bytes.boxed() })
        })
    }
}
