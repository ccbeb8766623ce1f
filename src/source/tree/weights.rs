//! Fetches a model as transformers saves it: config.json, and safetensors in one file or in shards.

use super::Tree;
use crate::convert::transformers::{self, CONFIG, INDEX, WEIGHTS};
use crate::source::disk::blocking;
use crate::source::error::{Result, SourceError};
use crate::source::names;
use crate::task::files::{MODULES, Medium};

impl Tree {
    /// Returns the model's name: `folder`, or the folder where its modules.json puts the transformer.
    pub(super) async fn fetch_weights(&mut self, folder: &str, medium: Option<Medium>) -> Result<String> {
        let mut folder = folder.to_owned();
        if medium == Some(Medium::Text) && self.fetch_present(&folder, &[MODULES]).await? {
            let on_disk = names::join(&self.root, &folder);
            if let Some(inner) = blocking(move || Medium::Text.transformer_folder(&on_disk)).await {
                folder = names::child(&folder, &names::contained(&inner)?);
            }
        }
        let folder = folder.as_str();
        let (root, on_disk) = (self.root.clone(), names::join(&self.root, folder));
        let invalid = |error| SourceError::invalid(error).without(&root);
        self.fetch(vec![names::child(folder, CONFIG)]).await?;
        let index = on_disk.join(INDEX);
        // An architecture that cannot be built is refused before its weights are downloaded.
        blocking(move || transformers::check_config(&on_disk)).await.map_err(invalid)?;
        if !self.fetch_present(folder, &[WEIGHTS]).await? {
            self.fetch(vec![names::child(folder, INDEX)]).await?;
            let shards = blocking(move || transformers::shards(&index)).await.map_err(invalid)?;
            let beside = |shard: &String| Ok(names::child(folder, &names::contained(shard)?));
            self.fetch(shards.iter().map(beside).collect::<Result<_>>()?).await?;
        }
        Ok(folder.to_owned())
    }
}
