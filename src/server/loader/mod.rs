//! Keeps the server serving the config that is wanted, or failing that the last good one.
//!
//! A revision goes through four steps, each in its own file:
//!
//! 1. `fetch` brings its files to this machine.
//! 2. `prepare` loads, warms and checks its models, while the old revision still answers.
//! 3. `activate` swaps it in. Requests see only this, as one pointer changing.
//! 4. `commit` makes it the revision to fall back to, and frees the old one.
//!
//! The loader has a thread to itself and works on one revision at a time.

mod activate;
mod commit;
mod fetch;
mod interface;
mod journal;
mod prepare;
mod retire;
mod retry;
mod reuse;
pub mod wanted;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::fetch::Candidate;
pub use self::journal::Journal;
use self::journal::{LastGood, LoadKind};
use self::reuse::ModelRequest;
use self::wanted::Wanted;
use super::state::{Served, Server};
use crate::contract::{Config, Failure, FailureReason, ModelConfig};
use crate::memory::SwapGuard;
use crate::model::WarmUp;

/// How long a newer config waits for the last good revision's files, which come quickly from the cache.
const RESTORE_GRACE: Duration = Duration::from_secs(5);

/// Why a config cannot be served.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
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
}

impl Loader {
    pub fn new(server: Arc<Server>, journal: Journal, wanted: watch::Receiver<Wanted>) -> Self {
        let last_good = journal.last_good();
        Self { server, journal, wanted, last_good, loaded: Vec::new() }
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
        self.wanted.mark_unchanged();
        // The last good revision may itself be what kills the process, as under a lowered memory limit.
        let is_fatal = |last_good: &LastGood| {
            self.journal.crashed_on(LoadKind::Restore, &last_good.config)
                && self.wants_other_than(&last_good.config)
        };
        // Local files need no download, so there is no gap for the last good revision to fill.
        let is_local = matches!(&*self.wanted.borrow(), Wanted::Config(config) if wanted::is_local(config));
        if !is_local && !self.last_good.as_ref().is_some_and(is_fatal) {
            self.restore().await;
        }
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            self.server.load_status.lock().failure = None;
            self.serve_with_retries(&wanted).await;
            self.overtaken().await;
        }
    }

    /// Returns when `wanted` serves, is overtaken, or is not worth another try.
    async fn serve_with_retries(&mut self, wanted: &Wanted) {
        let mut rejected = None;
        for failures in 1.. {
            let retry_reason = match wanted {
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
                    Some(problem.reason).filter(|&reason| reason != FailureReason::Crashed)
                }
            };
            self.restore().await;
            if retry_reason.is_none() && self.awaiting_restore().is_none() {
                return;
            }
            let pause = retry::pause(retry_reason.unwrap_or(FailureReason::Other), failures, fastrand::f64());
            if self.unless_overtaken(Duration::ZERO, tokio::time::sleep(pause)).await.is_err() {
                return;
            }
        }
    }

    async fn attempt(&mut self, config: &Config, rejected: &mut Option<Rejected>) -> Result<(), Aborted> {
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
            && problem.reason != FailureReason::ModelInUse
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
        let _swap = SwapGuard::begin();
        if config.unload_first {
            self.unload_to_make_room(config, &candidates).await?;
        }
        let may_crash = candidates.iter().any(Candidate::has_new_files);
        let crash_mark = kind.filter(|_| may_crash).and_then(|kind| self.journal.mark(kind, config));

        let prepared = self.prepare(config, candidates).await?;
        let active = self.activate(config, prepared, crash_mark)?;
        self.commit(active).await;
        Ok(())
    }

    fn awaiting_restore(&self) -> Option<&LastGood> {
        self.last_good.as_ref().filter(|_| self.server.revision().is_none())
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
        matches!(&*self.wanted.borrow(), Wanted::Config(wanted) if wanted == config)
    }

    fn wants_other_than(&self, config: &Config) -> bool {
        matches!(&*self.wanted.borrow(), Wanted::Config(wanted) if wanted != config)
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
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            done = work => Ok(done),
            () = grace_ends => Err(Aborted::Overtaken),
        }
    }
}

fn crashed(config: &Config) -> Problem {
    Problem {
        model: config.models.first().filter(|_| config.models.len() == 1).map(|model| model.name.clone()),
        reason: FailureReason::Crashed,
        message: "the process ended while loading this revision, most likely out of memory; \
                  it is not tried again until the config or its `attempt` changes"
            .to_owned(),
    }
}
