//! Fetches a model as transformers saves it: config.json, and safetensors in one file or in shards.

use super::Tree;
use crate::convert::transformers::{self, CONFIG, INDEX, WEIGHTS};
use crate::source::disk::blocking;
use crate::source::error::{Result, SourceError};
use crate::source::names;

impl Tree {
    /// Returns `folder`, which is the model's name.
    pub(super) async fn fetch_weights(&mut self, folder: &str) -> Result<String> {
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
