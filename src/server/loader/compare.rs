//! The part of `prepare` that holds each changed model against the one that it replaces.

use std::time::Duration;

use super::fetch::Candidate;
use super::{Aborted, Loader, Problem};
use crate::contract::{Config, FailureReason, ModelConfig, Replay};
use crate::model::agreement::{Agreement, percent};
use crate::server::inference::{ENOUGH_REQUESTS, KeptRequest, Runner, SampleLimits};
use crate::server::replay::{Compared, OldModel, replay};

/// How a candidate will be compared. It is settled before any load, while the old models are still there.
pub enum Plan {
    /// The revision has been served already, and its models keep what was said of them then.
    Keep(Option<String>),
    Unchanged,
    Skip {
        because: &'static str,
    },
    Replay {
        requests: Vec<KeptRequest>,
        old: OldModel,
        gates: Replay,
    },
}

impl Loader {
    /// One plan for each candidate.
    pub(super) async fn plan_comparisons(
        &self,
        config: &Config,
        candidates: &[Candidate],
    ) -> Result<Vec<Plan>, Aborted> {
        if let Some(last_good) = self.last_good.as_ref().filter(|last| last.is_made_of(config, candidates)) {
            let kept = |candidate: &Candidate| {
                last_good.model(&candidate.request.model.name)?.report.comparison.clone()
            };
            return Ok(candidates.iter().map(|candidate| Plan::Keep(kept(candidate))).collect());
        }
        let plans = candidates.iter().map(|candidate| self.plan_comparison(config, candidate));
        let mut plans = plans.collect::<Result<Vec<_>, _>>()?;
        for plan in plans.iter_mut().filter(|_| config.unload_first) {
            if let Plan::Replay { requests, old, .. } = plan {
                let recording = old.record(requests, SampleLimits::of(config).bytes);
                self.unless_overtaken(Duration::ZERO, recording).await?;
            }
        }
        Ok(plans)
    }

    fn plan_comparison(&self, config: &Config, candidate: &Candidate) -> Result<Plan, Problem> {
        let model = &candidate.request.model;
        if self.last_good.as_ref().is_some_and(|last| last.has_candidate(candidate)) {
            return Ok(Plan::Unchanged);
        }
        if config.trusted {
            return Ok(Plan::Skip { because: "the revision is trusted" });
        }
        let Some(old) = self.server.runners().into_iter().find(|runner| runner.name == model.name) else {
            return Ok(Plan::Skip { because: "no model of this name was serving" });
        };
        let (sample, mut gates) = (old.sample(), config.replay.clone());
        if !sample.has_enough() {
            if gates.has_gate() && !gates.allow_empty_sample {
                let why = sample.why_empty().map(|why| format!(", and {why}")).unwrap_or_default();
                let message = format!(
                    "the limits in `replay` need {ENOUGH_REQUESTS} recent requests to this model{why}; send it \
                     some, or remove the limits"
                );
                return Err(Problem::of(model, FailureReason::WaitingForSample, message));
            }
            gates = Replay::default();
        }
        Ok(match sample.why_empty() {
            Some(because) => Plan::Skip { because },
            None => Plan::Replay {
                requests: sample.requests(),
                old: OldModel::Loaded(old.model().clone()),
                gates,
            },
        })
    }

    /// Carries out a plan, and returns the model's `comparison`. `check` is the share that its check reached.
    pub(super) async fn compare(
        &self,
        config: &ModelConfig,
        runner: &Runner,
        plan: Plan,
        check: Option<Agreement>,
    ) -> Result<Option<String>, Aborted> {
        let check = check.map(|check| {
            format!(
                "agrees with its check on {} of {} rows ({})",
                check.agreeing,
                check.rows,
                percent(check.share())
            )
        });
        let verdict = match plan {
            Plan::Keep(comparison) => return Ok(comparison),
            Plan::Unchanged => return Ok(check),
            Plan::Skip { because } => Ok(Compared::Nothing { because }),
            Plan::Replay { requests, old, gates } => {
                let replaying = replay(&requests, &old, runner, &gates, self.server.limits.request_timeout);
                self.unless_overtaken(Duration::ZERO, replaying).await?
            }
        };
        let outcome = match verdict {
            Ok(Compared::Requests(_)) => "passed",
            Ok(Compared::Nothing { .. }) => "skipped",
            Err(_) => "failed",
        };
        self.server.metrics.count_replay(&config.name, outcome);
        let compared =
            verdict.map_err(|message| Problem::of(config, FailureReason::ReplayFailed, message))?;
        let comparison = match (compared, check) {
            (Compared::Requests(summary), None) => summary,
            (Compared::Requests(summary), Some(check)) => format!("{summary}; {check}"),
            (Compared::Nothing { because }, None) => format!("nothing was compared, because {because}"),
            (Compared::Nothing { because }, Some(check)) => {
                format!("{check}; nothing else was compared: {because}")
            }
        };
        tracing::info!(model = config.name, comparison, "prepared");
        Ok(Some(comparison))
    }
}
