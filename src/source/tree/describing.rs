//! Fetches the files that describe a model to its task. Any of them may be missing.

use std::io::Read;
use std::path::Path;

use super::Tree;
use crate::contract::FailureReason;
use crate::source::disk::{self, blocking};
use crate::source::error::Result;
use crate::source::names;
use crate::task::files::{MODULES, Medium, ONNX_FOLDER, Place};

impl Tree {
    /// Puts on disk all that [`Medium::find`] would find at the source, for the model `model`.
    pub(super) async fn fetch_describing_files(&mut self, model: &str, medium: Medium) -> Result<()> {
        let is_file = names::join(&self.root, model).is_file();
        let own = if is_file { names::split(model).0 } else { model };
        let (above, own_name) = match (own, self.listing.inner_folder()) {
            ("", Some(inner)) => (names::ABOVE, inner),
            _ => names::split(own),
        };
        let (has_above, is_in_onnx_folder) = (!own_name.is_empty(), is_file && own_name == ONNX_FOLDER);
        if medium == Medium::Text && has_above && self.fetch_present(above, &[MODULES]).await? {
            let on_disk = names::join(&self.root, own);
            if blocking(move || medium.is_transformer_folder(&on_disk)).await {
                return self.fetch_description(above, medium).await;
            }
        }
        for (place, telling) in medium.places(is_in_onnx_folder) {
            let folder = if place == Place::Above { above } else { own };
            if self.fetch_present(folder, telling).await? {
                return self.fetch_description(folder, medium).await;
            }
        }
        Ok(())
    }

    async fn fetch_description(&mut self, folder: &str, medium: Medium) -> Result<()> {
        self.fetch_present(folder, medium.names()).await?;
        let on_disk = self.root.join(folder);
        let modules = blocking(move || medium.module_names(&on_disk)).await;
        self.fetch_present(folder, &modules).await.map(drop)
    }

    /// Fetches those of `files` that `folder` has, and says whether it has any.
    pub(super) async fn fetch_present(&mut self, folder: &str, files: &[impl AsRef<str>]) -> Result<bool> {
        let mut has_any = false;
        for file in files {
            let name = names::child(folder, &names::contained(file.as_ref())?);
            has_any |= self.fetch_if_present(name).await?;
        }
        Ok(has_any)
    }

    async fn fetch_if_present(&mut self, name: String) -> Result<bool> {
        let file = self.root.join(&name);
        if file.is_file() {
            return Ok(true);
        }
        if self.known.as_ref().is_some_and(|known| known.contains(&name))
            || self.listing.item(&name).is_some()
        {
            return self.fetch(vec![name]).await.map(|()| true);
        }
        if self.archive.is_some() || self.listing.covers(&name) || self.absent.contains(&name) {
            return Ok(false);
        }
        let is_present = match self.fetch(vec![name.clone()]).await {
            Ok(()) => self.on_disk(move |_| keep_unless_web_page(&file)).await?,
            Err(error) if means_absent(error.reason()) => false,
            Err(error) => return Err(error),
        };
        if !is_present {
            self.absent.insert(name);
        }
        Ok(is_present)
    }
}

/// A bucket that may not be listed answers 403 for a missing file, and a signed URL answers 400 or 403 for
/// any file but its own.
fn means_absent(reason: FailureReason) -> bool {
    matches!(
        reason,
        FailureReason::ModelNotFound | FailureReason::AccessDenied | FailureReason::InvalidConfig
    )
}

/// Some servers answer with their front page, or a login, where others answer 404.
fn keep_unless_web_page(file: &Path) -> Result<bool> {
    let mut start = Vec::new();
    std::fs::File::open(file).and_then(|file| file.take(256).read_to_end(&mut start)).ok();
    let start = start.trim_ascii_start().to_ascii_lowercase();
    let is_web_page = start.starts_with(b"<!doctype html") || start.starts_with(b"<html");
    if is_web_page {
        disk::remove(file)?;
    }
    Ok(!is_web_page)
}
