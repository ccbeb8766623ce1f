//! Returns to the previous revision when a new one fails its probation, and keeps the failed one out.

use super::activate::Active;
use super::fetch::{Warmed, Work};
use super::journal::{FailedProbation, LastGood};
use super::{Aborted, Loaded, Loader, Problem, RESTORE_GRACE};
use crate::contract::{Config, FailureReason};
use crate::memory::SwapGuard;
use crate::server::state::Served;

impl Loader {
    /// Serves the previous revision, if the last process died during a probation.
    pub(super) async fn roll_back_after_crash(&mut self) {
        let Some(previous) = self.journal.take_probation_mark() else { return };
        // The mark is written first, so the process may have died before the new revision was recorded.
        let Some(crashed) = self.last_good.as_ref().filter(|last| **last != previous) else { return };
        let problem = Problem::of_revision(
            &crashed.config,
            FailureReason::CrashedInProbation,
            "the process ended during this revision's probation, so the previous revision serves again; \
             raise `attempt` to serve this one once more",
        );
        let _swap = SwapGuard::begin();
        match self.load_again(&previous, None).await {
            Ok(models) => {
                self.server.metrics.count_probation("crashed");
                self.roll_back(previous, models, problem).await;
            }
            Err(Aborted::Failed(problem)) => {
                tracing::warn!(%problem, "cannot return to the previous revision")
            }
            Err(Aborted::Overtaken) => {}
        }
    }

    /// Loads a revision that has served here, without judging it again. `loaded` is one of its models.
    pub(super) async fn load_again(
        &self,
        record: &LastGood,
        loaded: Option<&Warmed>,
    ) -> Result<Vec<Loaded>, Aborted> {
        let pinned = record.pinned();
        let fetched = self.unless_overtaken(RESTORE_GRACE, self.fetch(&record.config, &pinned)).await;
        self.clear_progress();
        let mut models = Vec::new();
        for (candidate, recorded) in fetched??.into_iter().zip(&record.models) {
            let model = &candidate.request.model;
            let Warmed { runner, warm_up } = match candidate.work {
                Work::Check(warmed, _) | Work::Nothing(warmed) => warmed,
                Work::Load(files) => match loaded.filter(|warmed| warmed.runner.name == model.name) {
                    Some(warmed) => warmed.clone(),
                    None => self.load(model, &files).await?,
                },
            };
            let served = Served { report: recorded.report.clone(), runner };
            models.push(Loaded { request: candidate.request, served, warm_up });
        }
        Ok(models)
    }

    /// Swaps in `models`, which are those of `previous`, and blames the revision that it replaces.
    pub(super) async fn roll_back(&mut self, previous: LastGood, models: Vec<Loaded>, problem: Problem) {
        let Some(failed) = self.last_good.clone() else { return };
        let _swap = SwapGuard::begin();
        let record = LastGood::after(Some(&failed), previous.config, previous.models);
        self.report(&failed.config.revision, failed.config.attempt, &problem);
        let failed = FailedProbation { revision: failed, problem };
        self.journal.record_failed_probation(Some(&failed));
        self.failed_probation = Some(failed);
        self.journal.record(&record);
        self.end_probation("failed");
        self.swap_in(&record.config, &models);
        self.commit(Active { record, models }).await;
    }

    /// Forgets a failed probation, unless `config` asks for the same revision with no higher `attempt`.
    /// The operator lowers `attempt` as a rollout goes on, which is no request to try again.
    pub(super) fn reconsider_failed_probation(&mut self, config: &Config) {
        let Some(FailedProbation { revision, .. }) = &mut self.failed_probation else { return };
        if !revision.is_asked_for_by(config) || config.attempt > revision.config.attempt {
            self.failed_probation = None;
        } else if std::mem::replace(&mut revision.config.attempt, config.attempt) == config.attempt {
            return;
        }
        self.journal.record_failed_probation(self.failed_probation.as_ref());
    }
}
