//! Keeps the server serving the config that is wanted, or failing that the last good one.
//!
//! The loader has a thread to itself and does one thing at a time. Requests see its work only as one
//! pointer changing from the old revision to the new.

mod attempt;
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

pub use self::journal::Journal;
use self::journal::{LastGood, Load};
use self::prepare::Part;
use self::reuse::Origin;
use self::wanted::Wanted;
use super::state::{Served, Server};
use crate::contract::{Config, Failure, FailureReason, ModelConfig};

/// How long a newer config waits for the last good revision to be found, which is quick from the cache.
const RESTORE_PATIENCE: Duration = Duration::from_secs(5);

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
enum Stop {
    Overtaken,
    Failed(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

struct Loaded {
    origin: Origin,
    served: Served,
}

/// The digests of bytes that could not be made to serve, and why.
type Rejected = Option<(Vec<String>, Problem)>;

pub struct Loader {
    server: Arc<Server>,
    journal: Journal,
    wanted: watch::Receiver<Wanted>,
    last_good: Option<LastGood>,
    previous_digests: Vec<String>,
    /// The models in memory: those that serve, or while unloaded those that will serve again.
    loaded: Vec<Loaded>,
}

impl Loader {
    pub fn new(server: Arc<Server>, journal: Journal, wanted: watch::Receiver<Wanted>) -> Self {
        let last_good = journal.last_good();
        Self { server, journal, wanted, last_good, previous_digests: Vec::new(), loaded: Vec::new() }
    }

    /// Makes one attempt at a config that will never change.
    pub async fn load_once(mut self, config: &Config) -> Result<(), Problem> {
        match self.attempt(config, &mut None).await {
            Err(Stop::Failed(problem)) => Err(problem),
            Ok(()) | Err(Stop::Overtaken) => Ok(()),
        }
    }

    /// Dropping the future clears the mark of a load under way, so a shutdown is not taken for a crash.
    pub async fn follow(mut self) -> Infallible {
        self.retain();
        self.wanted.mark_unchanged();
        // The last good revision may itself be what kills the process, as under a lowered memory limit.
        let is_fatal = |last_good: &LastGood| {
            self.journal.crashed_on(Load::LastGood, &last_good.config)
                && self.wants_other_than(&last_good.config)
        };
        // Local files need no waiting for, so nobody should get an answer from the models before them.
        let is_at_hand = matches!(&*self.wanted.borrow(), Wanted::Config(config) if wanted::is_local(config));
        if !is_at_hand && !self.last_good.as_ref().is_some_and(is_fatal) {
            self.restore().await;
        }
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            self.server.news.lock().failure = None;
            self.pursue(&wanted).await;
            self.overtaken().await;
        }
    }

    /// Returns when `wanted` serves, is overtaken, or is not worth another try.
    async fn pursue(&mut self, wanted: &Wanted) {
        let mut rejected = None;
        for failures in 1.. {
            let problem = match wanted {
                Wanted::Undecided => {
                    tracing::info!("the config names no models, so nothing changes");
                    None
                }
                Wanted::Invalid { revision, attempt, message } => {
                    let problem = Problem {
                        model: None,
                        reason: FailureReason::InvalidConfig,
                        message: message.clone(),
                    };
                    self.report(revision, *attempt, &problem);
                    None
                }
                Wanted::Config(config) => match self.attempt(config, &mut rejected).await {
                    Ok(()) | Err(Stop::Overtaken) => return,
                    Err(Stop::Failed(problem)) => {
                        self.report(&config.revision, config.attempt, &problem);
                        Some(problem).filter(|problem| problem.reason != FailureReason::Crashed)
                    }
                },
            };
            self.restore().await;
            if problem.is_none() && self.awaiting_restore().is_none() {
                return;
            }
            let reason = problem.map_or(FailureReason::Other, |problem| problem.reason);
            let pause = tokio::time::sleep(retry::pause(reason, failures, fastrand::f64()));
            if self.unless_overtaken(Duration::ZERO, pause).await.is_err() {
                return;
            }
        }
    }

    async fn attempt(&mut self, config: &Config, rejected: &mut Rejected) -> Result<(), Stop> {
        let outcome = async {
            let is_serving = self.server.revision().is_some()
                && self.last_good.as_ref().is_some_and(|last| last.config == *config);
            if self.journal.crashed_on(Load::Untried, config) && !is_serving {
                return Err(Stop::Failed(crashed(config)));
            }
            let parts = self.unless_overtaken(Duration::ZERO, self.fetch(config, &config.models)).await??;
            let digests: Vec<String> = parts.iter().flat_map(Part::digests).collect();
            if let Some((_, problem)) = rejected.as_ref().filter(|(broken, _)| *broken == digests) {
                return Err(Stop::Failed(problem.clone()));
            }
            let outcome = self.bring_up(config, parts, Some(Load::Untried)).await;
            if let Err(Stop::Failed(problem)) = &outcome {
                *rejected = Some((digests, problem.clone()));
            }
            outcome
        }
        .await;
        self.server.news.lock().loading = None;
        outcome
    }

    fn awaiting_restore(&self) -> Option<&LastGood> {
        self.last_good.as_ref().filter(|_| self.server.revision().is_none())
    }

    /// Serves the last good revision, if nothing else is being served.
    async fn restore(&mut self) {
        let Some(last_good) = self.awaiting_restore().cloned() else { return };
        let config = &last_good.config;
        let outcome = async {
            let parts =
                self.unless_overtaken(RESTORE_PATIENCE, self.fetch(config, &last_good.pinned())).await??;
            self.bring_up(config, parts, self.wants_other_than(config).then_some(Load::LastGood)).await
        }
        .await;
        self.server.news.lock().loading = None;
        if let Err(Stop::Failed(problem)) = outcome {
            tracing::warn!(revision = config.revision, %problem, "cannot serve the last good revision");
        }
    }

    fn report(&self, revision: &str, attempt: u32, problem: &Problem) {
        let Problem { model, reason, message } = problem.clone();
        self.server.metrics.count_load_failure(model.as_deref().unwrap_or_default(), reason);
        let failure = Failure { revision: revision.to_owned(), attempt, model, reason, message };
        if self.server.news.lock().failure.replace(failure.clone()).as_ref() != Some(&failure) {
            tracing::error!(revision, model = failure.model, %reason, %problem, "cannot serve this revision");
        }
    }

    fn is_wanted(&self, config: &Config) -> bool {
        matches!(&*self.wanted.borrow(), Wanted::Config(wanted) if wanted == config)
    }

    fn wants_other_than(&self, config: &Config) -> bool {
        matches!(&*self.wanted.borrow(), Wanted::Config(wanted) if wanted != config)
    }

    fn is_overtaken(&self) -> bool {
        self.wanted.has_changed().unwrap_or_default()
    }

    async fn overtaken(&self) {
        if self.wanted.clone().changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Gives `work` up once a newer config has waited for `patience`.
    async fn unless_overtaken<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Stop> {
        let out_of_patience = async {
            self.overtaken().await;
            tokio::time::sleep(patience).await;
        };
        tokio::select! {
            done = work => Ok(done),
            () = out_of_patience => Err(Stop::Overtaken),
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
