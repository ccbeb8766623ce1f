//! The third step: swap a prepared revision in. Nothing else changes what requests see, except
//! `unloadFirst`, which is here too.

use super::fetch::Candidate;
use super::journal::{CrashMark, LastGood, Recorded};
use super::{Aborted, Loaded, Loader, Problem};
use crate::contract::{Config, FailureReason};
use crate::server::error::quote;
use crate::server::state::Revision;

/// A revision that answers requests, but is not yet the one to fall back to.
pub struct Active {
    pub record: LastGood,
    pub models: Vec<Loaded>,
}

impl Loader {
    pub(super) fn activate(
        &mut self,
        config: &Config,
        models: Vec<Loaded>,
        crash_mark: Option<CrashMark>,
    ) -> Result<Active, Aborted> {
        self.abort_if_overtaken()?;
        // A caller may have come while the revision was being prepared.
        self.refuse_dropping_called_models(config)?;

        let recorded = models.iter().map(|Loaded { served, .. }| Recorded {
            report: served.report.clone(),
            interface: served.runner.interface().clone(),
        });
        let record = LastGood::after(self.last_good.as_ref(), config.clone(), recorded.collect());
        self.begin_probation(config, &models);
        // Written before the swap, so that a restart never serves an older revision than status has shown.
        if self.last_good.as_ref() != Some(&record) {
            self.journal.record(&record);
        }
        drop(crash_mark);
        self.swap_in(config, &models);
        Ok(Active { record, models })
    }

    pub(super) fn swap_in(&self, config: &Config, models: &[Loaded]) {
        let served = models.iter().map(|loaded| loaded.served.clone()).collect();
        let is_wanted = self.is_wanted(config);
        {
            // Under the lock, so that status shows the new revision and the end of its failures together.
            let mut status = self.server.load_status.lock();
            self.server.swap(Some(Revision { name: config.revision.clone(), models: served }));
            status.loading = None;
            status.failure.take_if(|_| is_wanted);
        }
        tracing::info!(revision = Some(&config.revision).filter(|name| !name.is_empty()), "serving");
    }

    /// Stops serving and frees the models that `candidates` do not reuse, if any has yet to be loaded.
    pub(super) async fn unload_to_make_room(
        &mut self,
        config: &Config,
        candidates: &[Candidate],
    ) -> Result<(), Problem> {
        self.refuse_dropping_called_models(config)?;
        if candidates.iter().any(|candidate| candidate.runner().is_none()) && self.server.swap(None).is_some()
        {
            tracing::info!(revision = config.revision, "unloading first");
            let reused: Vec<_> = candidates.iter().filter_map(Candidate::runner).cloned().collect();
            self.free_all_but(&reused).await;
        }
        Ok(())
    }

    /// With `keepInterface`, a name that callers still use may not go away.
    pub(super) fn refuse_dropping_called_models(&self, config: &Config) -> Result<(), Problem> {
        let Some(serving) = self.server.revision().filter(|_| config.keep_interface) else { return Ok(()) };
        let called = self.server.recently_called();
        let mut names = serving.models.iter().map(|served| &served.report.name);
        let is_dropped = |name: &str| config.models.iter().all(|model| model.name != name);
        let Some(name) = names.find(|name| is_dropped(name) && called.contains(name)) else { return Ok(()) };
        Err(Problem {
            model: Some(name.clone()),
            reason: FailureReason::ModelInUse,
            message: format!(
                "this revision has no model {}, which is still being called; it is served once that model \
                 has had no call for {}",
                quote(name),
                humantime::format_duration(self.server.model_idle)
            ),
        })
    }
}
