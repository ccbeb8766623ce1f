//! Fetches the layout of a model that lies in a numbered folder.

use super::Tree;
use crate::model::layout::Layout;
use crate::source::digest::Kind;
use crate::source::error::Result;
use crate::source::layout::{self, Versions};
use crate::task::files::Medium;

impl Tree {
    /// The name of the model to fetch and its layout, if it has one.
    pub async fn fetch_layout(
        &mut self,
        path: Option<&str>,
        medium: Option<Medium>,
    ) -> Result<Option<(String, Layout)>> {
        let known = self.lay_out(Kind::Model(medium)).await?;
        let Some(mut versions) = Versions::find(&known, path, medium) else { return Ok(None) };
        while let Some(file) = versions.next_file()? {
            self.fetch(vec![file.name.clone()]).await?;
            let (root, read) = (self.root.clone(), file.clone());
            versions.add(file, self.on_disk(move |_| layout::read_text(&root, &read)).await?);
        }
        versions.finish(medium).map(Some)
    }
}
