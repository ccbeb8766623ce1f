//! A server process, as far as its status shows it. A model's URI says how it behaves.

use crate::api::fingerprint;
use crate::contract::{
    Baseline, Config, Failure, FailureReason, ModelConfig, Prefetch, Prefetched, Progress, ServedModel,
    Serving, Status,
};

pub const BROKEN: &str = "broken";
/// A model in a numbered folder, which has a layout.
pub const NUMBERED: &str = "numbered";
pub const MISSING: &str = "missing";
pub const RESHAPED: &str = "reshaped";
/// It fits in memory alone, and not beside another model.
pub const LARGE: &str = "large";
/// It fits only under a limit of `ROOMY` or more.
pub const HUGE: &str = "huge";
pub const ROOMY: i64 = 400 << 20;
/// Its check never ends.
pub const HANGS: &str = "hangs";
/// Its download takes `SLOW_STEPS` steps.
pub const SLOW: &str = "slow";
pub const SLOW_STEPS: u64 = 100;
/// It gives NaN on the requests in any sample.
pub const NAN: &str = "nan";
/// It agrees with its predecessor on half of a sample.
pub const INACCURATE: &str = "inaccurate";
/// It fails on rare inputs, which its predecessor answers.
pub const BRITTLE: &str = "brittle";
/// Rare inputs crash it.
pub const CRASHES: &str = "crashes";

#[derive(Clone, Copy)]
pub struct Surroundings {
    pub disk_full: bool,
    pub source_down: bool,
    pub peer_refuses: bool,
    /// Raised when the bytes behind every URI are replaced.
    pub source_edition: u32,
    pub memory_limit: Option<i64>,
    pub has_sample: bool,
    pub rare_inputs: bool,
}

#[derive(Clone, Default)]
pub struct Process {
    pub status: Status,
    /// Every revision that it has begun to load.
    pub tried: Vec<String>,
    /// On disk, so it outlasts the process.
    last_good: Option<Serving>,
    /// During a probation, what it would return to.
    fallback: Option<Serving>,
    loading: Option<Config>,
    concluded: Option<Config>,
}

pub struct OutOfMemory;

impl Process {
    pub fn restart(&mut self) {
        self.status.serving = None;
        self.status.failure.take_if(|failure| failure.reason != FailureReason::CrashedInProbation);
        self.status.progress = None;
        self.concluded = None;
        if let Some(config) = self.loading.take() {
            self.fail(&config, FailureReason::Crashed);
        }
    }

    pub fn step(&mut self, config: &Config, around: Surroundings) -> Result<(), OutOfMemory> {
        self.status.prefetched = config.prefetch.as_ref().map(|Prefetch { revision, models }| {
            let config = Config { revision: revision.clone(), models: models.clone(), ..Default::default() };
            let fetched: Result<_, _> =
                models.iter().map(|model| self.fetch(&config, model, around)).collect();
            let failure = fetched.as_ref().err().map(|&reason| failure(&config, reason));
            Prefetched { revision: revision.clone(), models: fetched.unwrap_or_default(), failure }
        });
        let config = &Config { prefetch: None, ..config.clone() };
        let is = |kind| config.models.iter().any(|model| model.uri.contains(kind));
        let is_served =
            self.status.serving.as_ref().is_some_and(|serving| serving.revision == config.revision);
        if is_served && around.rare_inputs && (is(BRITTLE) || is(CRASHES)) && self.fallback.is_some() {
            self.last_good = self.fallback.take();
            self.status.serving.clone_from(&self.last_good);
            self.fail(
                config,
                if is(BRITTLE) { FailureReason::ProbationFailed } else { FailureReason::CrashedInProbation },
            );
            return if is(BRITTLE) { Ok(()) } else { Err(OutOfMemory) };
        }
        // A failed probation holds through edits of the config, until its revision or attempt changes.
        let has_failed_probation = self.status.failure.as_ref().is_some_and(|failure| {
            matches!(failure.reason, FailureReason::ProbationFailed | FailureReason::CrashedInProbation)
                && (&failure.revision, failure.attempt) == (&config.revision, config.attempt)
        });
        if has_failed_probation {
            self.status.serving.clone_from(&self.last_good);
            return Ok(());
        }
        self.load(config, around)
    }

    /// A load takes two steps, so that a test can strike in the middle of one.
    fn load(&mut self, config: &Config, around: Surroundings) -> Result<(), OutOfMemory> {
        if self.status.failure.is_some() && self.status.serving.is_none() && self.loading.is_none() {
            self.status.serving.clone_from(&self.last_good);
        }
        let is_retried = |failure: &Failure| {
            use FailureReason::*;
            matches!(failure.reason, SourceUnavailable | DiskFailure | ModelNotFound)
        };
        let fetched_before = self.status.progress.take().map_or(0, |progress| progress.fetched_bytes);
        let concluded = self.concluded.as_ref() == Some(config);
        if config.models.is_empty() || (concluded && !self.status.failure.as_ref().is_some_and(is_retried)) {
            self.loading = None;
            return Ok(());
        }
        self.status.failure.take_if(|_| !concluded);
        let models = config.models.iter().map(|model| self.fetch(config, model, around));
        let fetched = match models.collect() {
            Ok(models) => Serving { revision: config.revision.clone(), models },
            Err(reason) => {
                self.fail(config, reason);
                return Ok(());
            }
        };
        if self.status.serving.as_ref() != Some(&fetched) {
            if self.loading.replace(config.clone()).as_ref() != Some(config) {
                self.tried.push(config.revision.clone());
                self.status.serving.take_if(|_| config.unload_first);
                return Ok(());
            }
            let is = |kind| config.models.iter().any(|model| model.uri.contains(kind));
            if around.peer_refuses {
                let (revision, model) = (config.revision.clone(), config.models[0].name.clone());
                self.status.progress =
                    Some(Progress { revision, model, fetched_bytes: 0, total_bytes: None });
                return Ok(());
            }
            if is(HANGS) || (is(SLOW) && fetched_before < SLOW_STEPS) {
                self.status.progress = Some(Progress {
                    revision: config.revision.clone(),
                    model: config.models[0].name.clone(),
                    fetched_bytes: if is(HANGS) { SLOW_STEPS } else { fetched_before + 1 },
                    total_bytes: Some(SLOW_STEPS),
                });
                return Ok(());
            }
            if (is(HUGE) && around.memory_limit < Some(ROOMY)) || (is(LARGE) && self.status.serving.is_some())
            {
                return Err(OutOfMemory);
            }
            let compared =
                config.keep_interface && (self.last_good.is_some() || !config.baselines.is_empty());
            if is(BROKEN) || (is(RESHAPED) && compared) {
                self.fail(
                    config,
                    if is(BROKEN) { FailureReason::InvalidModel } else { FailureReason::InterfaceChanged },
                );
                return Ok(());
            }
            let is_judged = !config.trusted
                && self.last_good.as_ref().is_some_and(|good| good.revision != config.revision);
            if is_judged
                && around.has_sample
                && (is(NAN) || (is(INACCURATE) && config.replay.min_agreement > Some(0.5)))
            {
                self.fail(config, FailureReason::ReplayFailed);
                return Ok(());
            }
            self.fallback = self.last_good.clone().filter(|_| is_judged);
        }
        (self.status.serving, self.last_good) = (Some(fetched.clone()), Some(fetched));
        (self.status.failure, self.loading, self.concluded) = (None, None, Some(config.clone()));
        Ok(())
    }

    fn fetch(
        &self,
        config: &Config,
        model: &ModelConfig,
        around: Surroundings,
    ) -> Result<ServedModel, FailureReason> {
        let of_this_revision = self.last_good.iter().filter(|good| good.revision == config.revision);
        let cached = of_this_revision.flat_map(|good| &good.models).find(|good| {
            good.name == model.name && model.sha256.as_ref().is_none_or(|pin| *pin == good.digest)
        });
        // A pinned model comes from the cache or from another replica, whatever its source holds now.
        let digest =
            model.sha256.clone().unwrap_or_else(|| fingerprint(&(&model.uri, around.source_edition)));
        match cached {
            Some(good) => Ok(good.clone()),
            None if around.disk_full => Err(FailureReason::DiskFailure),
            None if around.source_down && model.sha256.is_none() => Err(FailureReason::SourceUnavailable),
            None if model.uri.contains(MISSING) => Err(FailureReason::ModelNotFound),
            None => Ok(ServedModel {
                name: model.name.clone(),
                digest,
                labels_digest: model.labels.as_ref().map(|labels| {
                    labels
                        .sha256
                        .clone()
                        .unwrap_or_else(|| fingerprint(&(&labels.path, around.source_edition)))
                }),
                layout_digest: model.uri.contains(NUMBERED).then(|| {
                    model.layout_sha256.clone().unwrap_or_else(|| fingerprint(&around.source_edition))
                }),
                engine: "tract".into(),
                baseline: (self.status.contract_version > 0).then(Baseline::default),
                ..Default::default()
            }),
        }
    }

    fn fail(&mut self, config: &Config, reason: FailureReason) {
        self.status.failure = Some(failure(config, reason));
        (self.loading, self.concluded) = (None, Some(config.clone()));
    }
}

fn failure(config: &Config, reason: FailureReason) -> Failure {
    let (model, message) = (Some(config.models[0].name.clone()), format!("the engine says {reason}"));
    Failure { revision: config.revision.clone(), attempt: config.attempt, model, reason, message }
}
