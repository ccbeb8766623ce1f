//! One attempt at a revision: fetch, load, warm, check, record, swap.

use std::sync::Arc;
use std::time::Duration;

use super::journal::{LastGood, Load, Recorded};
use super::prepare::{Candidate, Part};
use super::retire::{Thrift, retire};
use super::reuse::Origin;
use super::{Loaded, Loader, Problem, Stop};
use crate::contract::{Config, FailureReason, ModelConfig};
use crate::server::inference::Slot;
use crate::server::state::{Loading, Revision};
use crate::source::{Progress, with_bar};

/// A load cannot be interrupted, and another beside it might not fit. So a newer config waits this
/// long before it gives the running one up as hung.
const LOAD_PATIENCE: Duration = Duration::from_secs(30);

impl Loader {
    /// Brings the bytes of `models`, which are those of `config` with or without pins.
    pub(super) async fn fetch(&self, config: &Config, models: &[ModelConfig]) -> Result<Vec<Part>, Problem> {
        let (fetcher, mut parts) = (self.server.fetcher.for_revision(&config.revision), Vec::new());
        for (given, model) in config.models.iter().zip(models) {
            let origin =
                Origin { revision: config.revision.clone(), attempt: config.attempt, model: given.clone() };
            let loaded = self.loaded.iter().find(|loaded| loaded.origin.model.name == model.name);
            if let Some(loaded) =
                loaded.filter(|loaded| loaded.origin.settles(&loaded.served.report, &origin))
            {
                let mut served = loaded.served.clone();
                served.report.source_version = model.source_version.clone().or(served.report.source_version);
                served.report.check_digest.take_if(|_| model.check.is_none());
                parts.push(Part::Settled(Box::new(Loaded { origin, served })));
                continue;
            }

            let progress = Progress::default();
            self.server.news.lock().loading = Some(Loading {
                revision: config.revision.clone(),
                model: model.name.clone(),
                progress: progress.clone(),
            });
            let files = with_bar(&progress, fetcher.model(model, &progress)).await;
            let files = files.map_err(|error| Problem::of(model, error.reason(), &error))?;

            let same = loaded.filter(|loaded| {
                loaded.served.report.digest == files.digest && loaded.origin.opens_as(&origin)
            });
            parts.push(Part::Fetched(Box::new(Candidate {
                slot: same.map(|loaded| loaded.served.slot.clone()),
                promised: self
                    .last_good
                    .as_ref()
                    .and_then(|last| last.promise(config, &model.name, &files.digest)),
                origin,
                files,
            })));
        }
        Ok(parts)
    }

    /// Makes `parts` fit to serve, and serves them. While it does, a mark on disk names `load`.
    pub(super) async fn bring_up(
        &mut self,
        config: &Config,
        parts: Vec<Part>,
        load: Option<Load>,
    ) -> Result<(), Stop> {
        let _thrift = Thrift::begin();
        if config.unload_first
            && parts.iter().any(|part| part.slot().is_none())
            && self.server.swap(None).is_some()
        {
            tracing::info!(revision = config.revision, "unloading first");
            let kept: Vec<_> = parts.iter().filter_map(Part::slot).cloned().collect();
            self.drop_all_but(&kept).await;
        }
        let has_work = parts.iter().any(|part| matches!(part, Part::Fetched(_)));
        let mark = load.filter(|_| has_work).and_then(|load| self.journal.mark(load, config));

        let server = self.server.clone();
        let work = tokio::task::spawn_blocking(move || {
            parts.into_iter().map(|part| part.prepare(&server)).collect()
        });
        let prepared: Result<Vec<Loaded>, Problem> =
            self.unless_overtaken(LOAD_PATIENCE, work).await?.unwrap_or_else(|panic| {
                Err(Problem {
                    model: None,
                    reason: FailureReason::InvalidModel,
                    message: format!("loading failed: {panic}"),
                })
            });
        let prepared = prepared?;
        if self.is_overtaken() && self.server.revision().is_some() {
            return Err(Stop::Overtaken);
        }

        // On disk before status shows it, so that no restart goes back behind what was reported.
        self.record(config, &prepared);
        drop(mark);
        self.swap(config, prepared).await;
        Ok(())
    }

    fn record(&mut self, config: &Config, prepared: &[Loaded]) {
        let recorded = |Loaded { served, .. }: &Loaded| Recorded {
            report: served.report.clone(),
            interface: served.slot.interface().clone(),
        };
        let next = LastGood { config: config.clone(), models: prepared.iter().map(recorded).collect() };
        if self.last_good.as_ref() != Some(&next) {
            self.journal.record(&next);
        }
        // The revision before stays in the cache too, for a rollout that is turned back.
        if let Some(before) = self.last_good.take().filter(|before| !before.digests().eq(next.digests())) {
            self.previous_digests = before.digests().collect();
        }
        self.last_good = Some(next);
        self.retain();
    }

    pub(super) fn retain(&self) {
        let last_good = self.last_good.iter().flat_map(LastGood::digests);
        self.server
            .fetcher
            .retain(&last_good.chain(self.previous_digests.iter().cloned()).collect::<Vec<_>>());
    }

    async fn swap(&mut self, config: &Config, prepared: Vec<Loaded>) {
        let models: Vec<_> = prepared.iter().map(|loaded| loaded.served.clone()).collect();
        let kept: Vec<_> = models.iter().map(|served| served.slot.clone()).collect();
        let is_wanted = self.is_wanted(config);
        {
            // Under the lock, so that status shows the new revision and the end of its failures together.
            let mut news = self.server.news.lock();
            self.server.swap(Some(Revision { name: config.revision.clone(), models }));
            news.loading = None;
            news.failure.take_if(|_| is_wanted);
        }
        tracing::info!(revision = Some(&config.revision).filter(|name| !name.is_empty()), "serving");
        self.drop_all_but(&kept).await;
        self.loaded = prepared;
    }

    async fn drop_all_but(&mut self, kept: &[Arc<Slot>]) {
        let dropped = self
            .loaded
            .extract_if(.., |loaded| !kept.iter().any(|slot| Arc::ptr_eq(slot, &loaded.served.slot)));
        retire(dropped.map(|loaded| loaded.served.slot.model().clone()).collect()).await;
    }
}
