//! Watches a new revision on live requests, and finds out whether its failures are its own.
//!
//! A failure counts only if it repeats, and the previous model answers the same request properly. That
//! model is loaded from the cache for the purpose, and freed again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::fetch::Warmed;
use super::journal::{CrashMark, LastGood};
use super::retire::stop_long_runs;
use super::reuse::Digests;
use super::wanted::probation_of;
use super::{Aborted, Loaded, Loader, Problem};
use crate::contract::{Config, FailureReason};
use crate::memory::SwapGuard;
use crate::server::inference::{KeptRequest, Runner, SampleLimits, Symptom};
use crate::server::replay::rerun::{Answer, NoAnswer, Regression, Rerunner, hang_limit};
use crate::server::state::Served;
use crate::source::Progress;

pub const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// After a review that finds nothing, the next waits this many times as long as it took, and at least
/// [`LEAST_PAUSE`]. So a caller who sends rubbish takes at most a tenth of the loader's time.
const PAUSE_FACTOR: u32 = 9;
const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// A review begins no further request once it has spent this long on them.
const REVIEW_TIME: Duration = Duration::from_secs(1);
/// The previous model comes from the cache, unless its entry has been damaged.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Probation {
    previous: LastGood,
    began: Instant,
    length: Duration,
    watched: Vec<Watched>,
    _crash_mark: Option<CrashMark>,
}

/// A model that replaced another of its name.
struct Watched {
    runner: Arc<Runner>,
    /// A run that takes longer than this may be hanging.
    long_run: Duration,
    /// When each symptom may next be reviewed. Hangs take long to review, and must not hold up errors.
    next_reviews: [(Symptom, Instant); 2],
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.runner.suspects().stop_watching();
    }
}

/// The previous model, for as long as one review needs it.
struct Previous {
    warmed: Warmed,
    load_time: Duration,
    /// Last, so that the model's memory goes back to the system.
    _swap: SwapGuard,
}

enum Finding {
    NotRepeated,
    /// The previous model does no better.
    Shared,
    /// The previous model cannot be loaded, or takes other inputs.
    Inconclusive,
    Confirmed(Regression),
}

impl Finding {
    fn label(&self) -> &'static str {
        match self {
            Self::NotRepeated => "not_repeated",
            Self::Shared => "shared",
            Self::Inconclusive => "inconclusive",
            Self::Confirmed(_) => "confirmed",
        }
    }
}

impl Loader {
    /// Called just before `models` are swapped in. Nothing begins if none of them is new.
    pub(super) fn begin_probation(&mut self, config: &Config, models: &[Loaded]) {
        let length = probation_of(config).unwrap_or_default();
        let Some(previous) = self.last_good.clone().filter(|_| !length.is_zero()) else { return };
        let is_new = |Loaded { request, served: Served { report, .. }, .. }: &&Loaded| {
            !previous.has(&request.model, Digests::of(report))
        };
        if !models.iter().any(|loaded| is_new(&loaded)) {
            return;
        }
        let began = Instant::now();
        let watch = |loaded: &Loaded| {
            let runner = loaded.served.runner.clone();
            runner.suspects().start_watching(SampleLimits::of(config).bytes);
            Watched {
                long_run: Duration::from_secs(1) + runner.metrics().mean_inference_time() * 20,
                next_reviews: [(Symptom::BadAnswer, began), (Symptom::NoAnswer, began)],
                runner,
            }
        };
        // Where memory cannot hold both models, loading the previous one would end the process.
        let can_compare =
            |loaded: &&Loaded| !config.unload_first && previous.model(&loaded.served.report.name).is_some();
        let watched = models.iter().filter(is_new).filter(can_compare).map(watch).collect();
        let _crash_mark = self.journal.mark_probation(&previous);
        self.probation = Some(Probation { previous, began, length, watched, _crash_mark });
        self.server.metrics.in_probation.set(1);
    }

    /// Another revision ends probation. A new config for the same one can only change its length.
    pub(super) fn adjust_probation(&mut self, config: &Config) {
        if !self.last_good.as_ref().is_some_and(|last| last.is_asked_for_by(config)) {
            self.end_probation("superseded");
        } else if let Some(probation) = &mut self.probation {
            probation.length = probation_of(config).unwrap_or_default();
        }
    }

    pub(super) fn end_probation(&mut self, outcome: &str) {
        if self.probation.take().is_some() {
            tracing::info!(outcome, "probation has ended");
            self.server.metrics.count_probation(outcome);
            self.server.metrics.in_probation.set(0);
        }
    }

    /// Looks into what has gone wrong since the last call. Rolls back, or ends probation, when it is time to.
    pub(super) async fn review_probation(&mut self) {
        let Some(mut probation) = self.probation.take() else { return };
        let is_over = probation.began.elapsed() >= probation.length;
        let outcome =
            if probation.length.is_zero() { Ok(None) } else { self.review_all(&mut probation).await };
        let previous = matches!(outcome, Ok(Some(_))).then(|| probation.previous.clone());
        self.probation = Some(probation);
        match (outcome, previous) {
            (Ok(Some((problem, models))), Some(previous)) => self.roll_back(previous, models, problem).await,
            (Err(Aborted::Overtaken), _) => {}
            _ if is_over => self.end_probation("passed"),
            _ => {}
        }
    }

    /// If the revision has failed, returns why, and the previous revision's models ready to serve.
    async fn review_all(&self, probation: &mut Probation) -> Result<Option<(Problem, Vec<Loaded>)>, Aborted> {
        for watched in &mut probation.watched {
            watched.runner.suspects().note_runs_longer_than(watched.long_run);
            for index in 0..watched.next_reviews.len() {
                let ((symptom, due), began) = (watched.next_reviews[index], Instant::now());
                let suspects =
                    if due <= began { watched.runner.suspects().with(symptom) } else { Vec::new() };
                if suspects.is_empty() {
                    continue;
                }
                match self.review(&probation.previous, watched, symptom, suspects).await {
                    Ok(None) => {}
                    Err(Aborted::Failed(problem)) => {
                        tracing::warn!(%problem, "cannot return to the previous revision");
                    }
                    outcome => return outcome,
                }
                watched.next_reviews[index].1 =
                    Instant::now() + LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
            }
        }
        Ok(None)
    }

    async fn review(
        &self,
        record: &LastGood,
        watched: &Watched,
        symptom: Symptom,
        suspects: Vec<KeptRequest>,
    ) -> Result<Option<(Problem, Vec<Loaded>)>, Aborted> {
        let (runner, began, mut previous) = (&watched.runner, Instant::now(), None);
        for request in suspects {
            let finding = self.examine(record, watched, symptom, &request, &mut previous).await?;
            self.server.metrics.count_probation_review(&runner.name, finding.label());
            match finding {
                Finding::NotRepeated | Finding::Inconclusive => runner.suspects().dismiss(&request),
                Finding::Shared => runner.suspects().dismiss_for_good(&request),
                Finding::Confirmed(regression) => {
                    let loaded = previous.as_ref().map(|previous| &previous.warmed);
                    let models = self.load_again(record, loaded).await?;
                    if matches!(regression, Regression::Hang(_)) {
                        tokio::spawn(stop_long_runs(Arc::downgrade(runner.model()), watched.long_run));
                    }
                    let message = format!(
                        "the model {regression} on a live request that the previous revision answers properly, \
                         with {}; the previous revision serves again",
                        request.describe()
                    );
                    let (model, reason) = (Some(runner.name.clone()), FailureReason::ProbationFailed);
                    return Ok(Some((Problem { model, reason, message }, models)));
                }
            }
            // A model that was slow to load is put to use for as long again.
            let load_time = previous.as_ref().map_or(Duration::ZERO, |previous| previous.load_time);
            if began.elapsed() > REVIEW_TIME + load_time * 2 {
                break;
            }
        }
        Ok(None)
    }

    async fn examine(
        &self,
        record: &LastGood,
        watched: &Watched,
        symptom: Symptom,
        request: &KeptRequest,
        previous: &mut Option<Previous>,
    ) -> Result<Finding, Aborted> {
        // The caller's own timeout plays no part: a stopped run is tried again with ours.
        let request_timeout = self.server.limits.request_timeout;
        let limit = match symptom {
            Symptom::NoAnswer => watched.long_run,
            Symptom::BadAnswer => hang_limit(watched.runner.metrics().mean_inference_time(), request_timeout),
        };
        let repeats = match self.rerun(&watched.runner, request, limit).await? {
            Ok(answer) => !answer.is_finite(),
            Err(why) => matches!(why, NoAnswer::Error | NoAnswer::TimedOut(_)),
        };
        if !repeats {
            return Ok(Finding::NotRepeated);
        }
        if previous.is_none() {
            *previous = self.load_previous(record, &watched.runner.name).await?;
        }
        let Some(previous) = previous else { return Ok(Finding::Inconclusive) };
        let old = match self.rerun(&previous.warmed.runner, request, limit * 2).await? {
            Ok(old) => old,
            Err(NoAnswer::Error | NoAnswer::TimedOut(_)) => return Ok(Finding::Shared),
            Err(_) => return Ok(Finding::Inconclusive),
        };
        let limit = hang_limit(old.time, request_timeout);
        let new = self.rerun(&watched.runner, request, limit).await?;
        Ok(match Regression::find(request, &old, &new) {
            Some(regression) => Finding::Confirmed(regression),
            None if !old.is_finite() => Finding::Shared,
            None => Finding::NotRepeated,
        })
    }

    async fn rerun(
        &self,
        runner: &Runner,
        request: &KeptRequest,
        limit: Duration,
    ) -> Result<Result<Answer, NoAnswer>, Aborted> {
        self.unless_overtaken(Duration::ZERO, Rerunner::default().rerun(runner.model(), request, limit)).await
    }

    /// `None` if it cannot be loaded, as when it was a local file that has been overwritten.
    async fn load_previous(&self, record: &LastGood, name: &str) -> Result<Option<Previous>, Aborted> {
        let Some(model) = record.pinned().into_iter().find(|model| model.name == name) else {
            return Ok(None);
        };
        let (_swap, began, progress) = (SwapGuard::begin(), Instant::now(), Progress::default());
        let fetching = timeout(FETCH_TIMEOUT, self.server.fetcher.model(&model, &progress));
        let Ok(Ok(files)) = self.unless_overtaken(Duration::ZERO, fetching).await? else { return Ok(None) };
        match self.load(&model, &files).await {
            Ok(warmed) => Ok(Some(Previous { warmed, load_time: began.elapsed(), _swap })),
            Err(Aborted::Failed(_)) => Ok(None),
            Err(Aborted::Overtaken) => Err(Aborted::Overtaken),
        }
    }
}
