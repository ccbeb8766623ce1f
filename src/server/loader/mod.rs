//! Keeps the server serving the config that is wanted, or failing that the last good one.
//!
//! A revision goes through four steps, each in its own file:
//!
//! 1. `fetch` brings its files to this machine.
//! 2. `prepare` loads, warms and checks its models, and `compare`s them with the old ones, which still answer.
//! 3. `activate` swaps it in. Requests see only this, as one pointer changing.
//! 4. `commit` makes it the revision to fall back to, and frees the old one.
//!
//! The revision is then in `probation`, from which a `rollback` returns to the one before.
//!
//! The loader has a thread to itself and works on one revision at a time.

mod activate;
mod commit;
mod compare;
mod fetch;
mod interface;
mod journal;
pub mod prefetch;
mod prepare;
mod probation;
mod retire;
mod retry;
mod reuse;
mod rollback;
pub mod wanted;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use self::fetch::Candidate;
pub use self::journal::Journal;
use self::journal::{FailedProbation, LastGood, LoadKind};
use self::probation::{Probation, REVIEW_INTERVAL};
use self::reuse::ModelRequest;
use self::wanted::Wanted;
use super::inference::SampleLimits;
use super::state::{Served, Server};
use crate::contract::{Config, Failure, FailureReason, ModelConfig};
use crate::memory::SwapGuard;
use crate::model::WarmUp;

/// How long a newer config waits for the last good revision's files, which come quickly from the cache.
const RESTORE_GRACE: Duration = Duration::from_secs(5);
const SAMPLE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Why a config cannot be served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    model: Option<String>,
    reason: FailureReason,
    message: String,
}

impl Problem {
    fn of(model: &ModelConfig, reason: FailureReason, message: impl ToString) -> Self {
        Self { model: Some(model.name.clone()), reason, message: message.to_string() }
    }

    /// Names a model only if the revision has no other.
    fn of_revision(config: &Config, reason: FailureReason, message: &str) -> Self {
        let model =
            config.models.first().filter(|_| config.models.len() == 1).map(|model| model.name.clone());
        Self { model, reason, message: message.to_owned() }
    }
}

/// Why an attempt ended without a swap.
enum Aborted {
    /// A newer config arrived.
    Overtaken,
    Failed(Problem),
}

impl From<Problem> for Aborted {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// A model that has been prepared.
struct Loaded {
    request: ModelRequest,
    served: Served,
    warm_up: WarmUp,
}

/// Files that could not be prepared. A retry that fetches the same ones does not load them again.
struct Rejected {
    digests: Vec<String>,
    problem: Problem,
}

pub struct Loader {
    server: Arc<Server>,
    journal: Journal,
    wanted: watch::Receiver<Wanted>,
    last_good: Option<LastGood>,
    /// The last good revision's models that are in memory.
    loaded: Vec<Loaded>,
    probation: Option<Probation>,
    failed_probation: Option<FailedProbation>,
}

impl Loader {
    pub fn new(server: Arc<Server>, journal: Journal, wanted: watch::Receiver<Wanted>) -> Self {
        let (last_good, failed_probation) = (journal.last_good(), journal.failed_probation());
        Self { server, journal, wanted, last_good, loaded: Vec::new(), probation: None, failed_probation }
    }

    /// Makes one attempt at a config that will never change.
    pub async fn load_once(mut self, config: &Config) -> Result<(), Problem> {
        let outcome = self.attempt(config, &mut None).await;
        self.clear_progress();
        match outcome {
            Err(Aborted::Failed(problem)) => Err(problem),
            Ok(()) | Err(Aborted::Overtaken) => Ok(()),
        }
    }

    /// Serves each config as it arrives. Dropping the future removes the crash mark of a load that is
    /// under way, so that a shutdown is not taken for a crash.
    pub async fn follow(mut self) -> Infallible {
        self.protect_cached_files();
        let first = self.wanted.borrow_and_update().config().cloned();
        if let Some(config) = first.as_ref().or(self.last_good.as_ref().map(|last| &last.config)) {
            self.server.samples.set_limits(SampleLimits::of(config));
        }
        self.roll_back_after_crash().await;
        // Local files need no download, so there is no gap for the last good revision to fill.
        if !first.as_ref().is_some_and(wanted::is_local) {
            self.restore_unless_fatal().await;
        }
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            if let Some(config) = wanted.config() {
                self.server.samples.set_limits(SampleLimits::of(config));
                self.adjust_probation(config);
                self.reconsider_failed_probation(config);
            }
            if self.failed_probation.is_none() {
                self.server.load_status.lock().failure = None;
            }
            // A gate needs the old models to compare with, and a restart must not get around it.
            if wanted.config().is_some_and(|config| config.replay.has_gate()) {
                self.restore_unless_fatal().await;
            }
            self.serve_with_retries(&wanted).await;
            self.idle_until(std::future::pending()).await.ok();
        }
    }

    /// Waits for `event` or a newer config, and meanwhile attends to a probation.
    async fn idle_until(&mut self, event: impl Future<Output = ()>) -> Result<(), Aborted> {
        let mut event = std::pin::pin!(event);
        loop {
            tokio::select! {
                () = &mut event => return Ok(()),
                () = self.overtaken() => return Err(Aborted::Overtaken),
                () = sleep(REVIEW_INTERVAL), if self.probation.is_some() => {}
            }
            self.review_probation().await;
        }
    }

    /// Returns when `wanted` serves, is overtaken, or is not worth another try.
    async fn serve_with_retries(&mut self, wanted: &Wanted) {
        let mut rejected = None;
        for failures in 1.. {
            let to_retry = match wanted {
                Wanted::Undecided => {
                    tracing::info!("the config names no models, so nothing changes");
                    None
                }
                Wanted::Refused { revision, attempt, reason, message } => {
                    let problem = Problem { model: None, reason: *reason, message: message.clone() };
                    self.report(revision, *attempt, &problem);
                    None
                }
                Wanted::Config(config) => {
                    let outcome = self.attempt(config, &mut rejected).await;
                    self.clear_progress();
                    let Err(Aborted::Failed(problem)) = outcome else { return };
                    self.report(&config.revision, config.attempt, &problem);
                    Some(problem).filter(|problem| retry::is_retried(problem.reason))
                }
            };
            self.restore().await;
            if to_retry.is_none() && self.awaiting_restore().is_none() {
                return;
            }
            let reason = to_retry.as_ref().map_or(FailureReason::Other, |problem| problem.reason);
            let awaited = to_retry
                .and_then(|problem| problem.model)
                .filter(|_| reason == FailureReason::WaitingForSample);
            let sample = awaited.map(|name| self.server.samples.of(&name));
            let pause = async {
                let Some(sample) = sample else {
                    return sleep(retry::pause(reason, failures, fastrand::f64())).await;
                };
                while !sample.has_enough() {
                    sleep(SAMPLE_POLL_INTERVAL).await;
                }
            };
            if self.idle_until(pause).await.is_err() {
                return;
            }
        }
    }

    async fn attempt(&mut self, config: &Config, rejected: &mut Option<Rejected>) -> Result<(), Aborted> {
        if let Some(failed) = &self.failed_probation {
            return Err(failed.problem.clone().into());
        }
        let is_serving = self.server.revision().is_some()
            && self.last_good.as_ref().is_some_and(|last| last.config == *config);
        if self.journal.crashed_on(LoadKind::Attempt, config) && !is_serving {
            return Err(crashed(config).into());
        }
        self.refuse_dropping_called_models(config)?;

        let candidates = self.unless_overtaken(Duration::ZERO, self.fetch(config, &config.models)).await??;
        let digests: Vec<String> = candidates.iter().flat_map(Candidate::digests).collect();
        if let Some(rejected) = rejected.as_ref().filter(|rejected| rejected.digests == digests) {
            return Err(rejected.problem.clone().into());
        }
        let outcome = self.bring_up(config, candidates, Some(LoadKind::Attempt)).await;
        if let Err(Aborted::Failed(problem)) = &outcome
            && !matches!(problem.reason, FailureReason::ModelInUse | FailureReason::WaitingForSample)
        {
            *rejected = Some(Rejected { digests, problem: problem.clone() });
        }
        outcome
    }

    /// The steps that follow `fetch`. If the process dies in them, a mark on disk blames `kind`.
    async fn bring_up(
        &mut self,
        config: &Config,
        candidates: Vec<Candidate>,
        kind: Option<LoadKind>,
    ) -> Result<(), Aborted> {
        if !self.last_good.as_ref().is_some_and(|last| last.is_made_of(config, &candidates)) {
            self.end_probation("superseded");
        }
        let plans = self.plan_comparisons(config, &candidates).await?;
        let swap = SwapGuard::begin();
        if config.unload_first {
            self.unload_to_make_room(config, &candidates).await?;
        }
        let may_crash = candidates.iter().any(Candidate::has_new_files);
        let crash_mark = kind.filter(|_| may_crash).and_then(|kind| self.journal.mark(kind, config));

        let prepared = self.prepare(config, candidates, plans).await?;
        // With no old model to free, the swap ends before the first request. Otherwise a request that can
        // never fit would be told to try again.
        let _swap = (!self.loaded.is_empty()).then_some(swap);
        let active = self.activate(config, prepared, crash_mark)?;
        self.commit(active).await;
        Ok(())
    }

    fn awaiting_restore(&self) -> Option<&LastGood> {
        self.last_good.as_ref().filter(|_| self.server.revision().is_none())
    }

    /// The last good revision may itself be what kills the process, as under a lowered memory limit.
    async fn restore_unless_fatal(&mut self) {
        let is_fatal = |last_good: &LastGood| {
            self.journal.crashed_on(LoadKind::Restore, &last_good.config)
                && self.wants_other_than(&last_good.config)
        };
        if !self.awaiting_restore().is_some_and(is_fatal) {
            self.restore().await;
        }
    }

    /// Serves the last good revision, if nothing else is being served.
    async fn restore(&mut self) {
        let Some(last_good) = self.awaiting_restore().cloned() else { return };
        let config = &last_good.config;
        let outcome = async {
            let pinned = last_good.pinned();
            let candidates = self.unless_overtaken(RESTORE_GRACE, self.fetch(config, &pinned)).await??;
            self.bring_up(config, candidates, self.wants_other_than(config).then_some(LoadKind::Restore))
                .await
        }
        .await;
        self.clear_progress();
        if let Err(Aborted::Failed(problem)) = outcome {
            tracing::warn!(revision = config.revision, %problem, "cannot serve the last good revision");
        }
    }

    fn clear_progress(&self) {
        self.server.load_status.lock().loading = None;
    }

    fn report(&self, revision: &str, attempt: u32, problem: &Problem) {
        let Problem { model, reason, message } = problem.clone();
        self.server.metrics.count_load_failure(model.as_deref().unwrap_or_default(), reason);
        let failure = Failure { revision: revision.to_owned(), attempt, model, reason, message };
        if self.server.load_status.lock().failure.replace(failure.clone()).as_ref() != Some(&failure) {
            tracing::error!(revision, model = failure.model, %reason, %problem, "cannot serve this revision");
        }
    }

    fn is_wanted(&self, config: &Config) -> bool {
        self.wanted.borrow().config() == Some(config)
    }

    fn wants_other_than(&self, config: &Config) -> bool {
        self.wanted.borrow().config().is_some_and(|wanted| wanted != config)
    }

    /// An overtaken revision is dropped, unless the server has nothing else to answer with.
    fn abort_if_overtaken(&self) -> Result<(), Aborted> {
        let is_overtaken = self.wanted.has_changed().unwrap_or_default();
        if is_overtaken && self.server.revision().is_some() { Err(Aborted::Overtaken) } else { Ok(()) }
    }

    /// Returns once a newer config is waiting.
    async fn overtaken(&self) {
        if self.wanted.clone().changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Gives `work` up once a newer config has waited for `grace`.
    async fn unless_overtaken<T>(
        &self,
        grace: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Aborted> {
        let grace_ends = async {
            self.overtaken().await;
            sleep(grace).await;
        };
        tokio::select! {
            done = work => Ok(done),
            () = grace_ends => Err(Aborted::Overtaken),
        }
    }
}

fn crashed(config: &Config) -> Problem {
    let message = "the process ended while loading this revision or trying it on recent requests, most likely \
                   out of memory; it is not tried again until the config or its `attempt` changes";
    Problem::of_revision(config, FailureReason::Crashed, message)
}
