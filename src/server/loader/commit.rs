//! The last step: make the active revision the one to fall back to, and free what only the old one used.

use std::sync::Arc;

use super::Loader;
use super::activate::Active;
use super::retire::retire;
use crate::server::inference::Runner;

impl Loader {
    pub(super) async fn commit(&mut self, Active { record, models }: Active) {
        self.last_good = Some(record);
        self.protect_cached_files();
        let in_use: Vec<_> = models.iter().map(|loaded| loaded.served.runner.clone()).collect();
        self.server.samples.keep_only(|name| in_use.iter().any(|runner| runner.name == name));
        in_use.iter().for_each(|runner| runner.sample().pass_to(runner.model()));
        self.free_all_but(&in_use).await;
        self.loaded = models;
    }

    /// Keeps the last good revision in the cache, and the one before it for a rollout that is undone.
    pub(super) fn protect_cached_files(&self) {
        let digests =
            self.last_good.iter().flat_map(|last| last.digests().chain(last.previous_digests.clone()));
        self.server.fetcher.retain(&digests.collect::<Vec<_>>());
    }

    pub(super) async fn free_all_but(&mut self, kept: &[Arc<Runner>]) {
        let dropped = self
            .loaded
            .extract_if(.., |loaded| !kept.iter().any(|runner| Arc::ptr_eq(runner, &loaded.served.runner)));
        retire(dropped.map(|loaded| loaded.served.runner.model().clone()).collect()).await;
    }
}
