//! The second step: load, warm, check and compare a revision's models, while the old revision still answers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

use super::compare::Plan;
use super::fetch::{Candidate, Warmed, Work};
use super::interface::Predecessor;
use super::reuse::Digests;
use super::{Aborted, Loaded, Loader, Problem};
use crate::contract::{Baseline, Config, FailureReason, ModelConfig, ServedModel};
use crate::engine::Run;
use crate::model::WarmUp;
use crate::model::check::{Criteria, Report, verify};
use crate::server::inference::{Runner, Signatures};
use crate::server::state::{Served, Server};
use crate::source::{AssetName, Fetched};

/// A load cannot be interrupted, and a second one beside it might not fit in memory. So a newer config
/// waits this long for it before giving it up as hung.
const LOAD_GRACE: Duration = Duration::from_secs(30);
/// How long a newer config waits for a check before stopping it. Most checks end sooner, and a server
/// that has nothing to serve can then use the model.
const CHECK_GRACE: Duration = Duration::from_secs(2);

impl Loader {
    pub(super) async fn prepare(
        &self,
        config: &Config,
        candidates: Vec<Candidate>,
        plans: Vec<Plan>,
    ) -> Result<Vec<Loaded>, Aborted> {
        let mut prepared = Vec::new();
        for (candidate, plan) in candidates.into_iter().zip(plans) {
            self.abort_if_overtaken()?;
            prepared.push(self.prepare_model(config, candidate, plan).await?);
        }
        Ok(prepared)
    }

    async fn prepare_model(
        &self,
        config: &Config,
        candidate: Candidate,
        plan: Plan,
    ) -> Result<Loaded, Aborted> {
        if candidate.has_new_files()
            && let Some(loading) = &mut self.server.load_status.lock().loading
        {
            loading.model.clone_from(&candidate.request.model.name);
        }
        let Candidate { request, digest, source_version, check_digest, labels_digest, layout_digest, work } =
            candidate;
        let model = &request.model;
        let (warmed, mut assets) = match work {
            Work::Load(files) => (self.load(model, &files).await?, files.assets),
            Work::Check(warmed, files) => (warmed, files.assets),
            Work::Nothing(warmed) => (warmed, Default::default()),
        };
        let digests =
            Digests { model: &digest, labels: labels_digest.as_deref(), layout: layout_digest.as_deref() };
        self.judge(config, model, digests, &warmed)?;
        let mut agreement = None;
        if let Some(check) = assets.remove(&AssetName::Check) {
            self.abort_if_overtaken()?;
            agreement = self.check(model, &warmed.runner, check.path).await?.agreement();
        }
        let comparison = self.compare(model, &warmed.runner, plan, agreement).await?;

        let Warmed { runner, warm_up } = warmed;
        let report = ServedModel {
            name: model.name.clone(),
            digest,
            source_version,
            check_digest,
            labels_digest,
            layout_digest,
            engine: runner.model().engine().to_owned(),
            stateful: runner.model().is_stateful(),
            baseline: Some(Baseline::new(runner.interface(), warm_up == WarmUp::Answered)),
            comparison,
            // Status fills these in when it is asked.
            recently_called: false,
            has_sample: false,
        };
        Ok(Loaded { request, served: Served { report, runner }, warm_up })
    }

    pub(super) async fn load(&self, model: &ModelConfig, files: &Fetched) -> Result<Warmed, Aborted> {
        let (server, config, files) = (self.server.clone(), model.clone(), files.clone());
        let loading = spawn_blocking(move || load_and_warm(&server, &config, &files));
        Ok(self.unless_overtaken(LOAD_GRACE, loading).await?.map_err(|panic| panicked(model, panic))??)
    }

    /// Refuses a model that would fail its callers.
    fn judge(
        &self,
        config: &Config,
        model: &ModelConfig,
        digests: Digests,
        warmed: &Warmed,
    ) -> Result<(), Problem> {
        let last_good = self.last_good.as_ref();
        // The last good revision must still restart under a release that judges it differently.
        if last_good.is_some_and(|last| last.config == *config && last.has(model, digests)) {
            return Ok(());
        }
        let predecessor = Predecessor::find(config, last_good, &model.name);
        let interface = warmed.runner.interface();

        if let Some(predecessor) = predecessor.as_ref().filter(|_| config.keep_interface) {
            let changes = predecessor.breaking_changes(interface);
            if !changes.is_empty() {
                let message = format!("the new model would break its callers: {}", changes.join("; "));
                return Err(Problem::of(model, FailureReason::InterfaceChanged, message));
            }
        }

        // A check shows that the model answers something, whatever it made of the warm-up.
        let (WarmUp::Rejected { why, inputs_were_valid }, None) = (&warmed.warm_up, &model.check) else {
            return Ok(());
        };
        // Going back to the previous revision must work, even from a model that accepts more inputs.
        let is_going_back =
            last_good.is_some_and(|last| last.previous_digests.iter().any(|known| known == digests.model));
        let evidence = if *inputs_were_valid {
            "although the inputs have the shapes that it declares"
        } else if !is_going_back && predecessor.is_some_and(|old| old.answered_warm_up_of(interface)) {
            "although the model before it answered the same inputs"
        } else {
            return Ok(());
        };
        let message = format!(
            "the model fails its warm-up, {evidence}: {why}. If it is right to refuse inputs that are all \
             ones, give it a `check` to pass"
        );
        Err(Problem::of(model, FailureReason::InvalidModel, message))
    }

    async fn check(&self, config: &ModelConfig, runner: &Runner, file: PathBuf) -> Result<Report, Aborted> {
        let (model, check) = (runner.model().clone(), config.check.clone().unwrap_or_default());
        let criteria = Criteria { tolerance: check.tolerance, min_agreement: check.min_agreement };
        // Only this one run is stopped, because the model may be serving under the old revision.
        let run = Run::for_load();
        let signal = run.signal().cloned();
        let mut checking = spawn_blocking(move || verify(&model, &file, criteria, &run));
        let Ok(verdict) = self.unless_overtaken(CHECK_GRACE, &mut checking).await else {
            tracing::info!(model = config.name, "stopping the check, because a newer config has arrived");
            if let Some(signal) = signal {
                signal.stop();
            }
            // The next load should not have to share memory with this one.
            timeout(LOAD_GRACE, checking).await.ok();
            return Err(Aborted::Overtaken);
        };
        let verdict = verdict.map_err(|panic| panicked(config, panic))?;
        Ok(verdict.map_err(|error| Problem::of(config, FailureReason::CheckFailed, error))?)
    }
}

impl Loaded {
    pub(super) fn warmed(&self) -> Warmed {
        Warmed { runner: self.served.runner.clone(), warm_up: self.warm_up.clone() }
    }
}

fn panicked(model: &ModelConfig, panic: JoinError) -> Problem {
    Problem::of(model, FailureReason::InvalidModel, format!("loading failed: {panic}"))
}

fn load_and_warm(server: &Server, config: &ModelConfig, files: &Fetched) -> Result<Warmed, Problem> {
    let started = Instant::now();
    let signatures = Signatures::of(config, files, server.limits.threads);
    let invalid = |message: String| Problem::of(config, FailureReason::InvalidModel, message);
    let model = files.open(config, server.limits.threads).map_err(|error| invalid(error.to_string()))?;
    let warm_up =
        model.warm_up().map_err(|error| invalid(format!("the model fails its warm-up: {error}")))?;

    let milliseconds = started.elapsed().as_millis() as u64;
    tracing::info!(
        model = config.name,
        digest = files.digest,
        engine = model.engine(),
        milliseconds,
        "loaded"
    );
    server.metrics.count_load(&config.name);
    let (metrics, sample) = (server.metrics.for_model(&config.name), server.samples.of(&config.name));
    let runner =
        Runner::new(config.name.clone(), files.signature(config), model, metrics, sample, server.limits);
    Ok(Warmed { runner: Arc::new(runner.with_signatures(signatures)), warm_up })
}
