//! Tries a new model on the requests that the old one lately answered.

pub mod rerun;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::rerun::{Answer, NoAnswer, Regression, Rerunner, hang_limit};
pub use self::verdict::Compared;
use self::verdict::{Findings, verdict};
use super::inference::{ENOUGH_REQUESTS, KeptRequest, Runner};
use super::wire::held_bytes;
use crate::contract::Replay;
use crate::model::Model;
use crate::model::agreement::{self, Agreement, Output, TOLERANCE};

/// A slow model is tried on as much of the sample as fits in this time.
const REPLAY_TIME: Duration = Duration::from_secs(30);
/// The old model is not asked to spend longer on one request.
const LONGEST_RUN: Duration = Duration::from_secs(30);
/// How many more times a request is timed, and for how long in all. The second pair applies while the model
/// seems to miss `maxSlowdown`.
const TIMING: (usize, Duration) = (8, Duration::from_millis(500));
const CAREFUL_TIMING: (usize, Duration) = (32, Duration::from_secs(5));

/// Where the old model's answers come from.
pub enum OldModel {
    Loaded(Arc<Model>),
    /// What it answered just before it was unloaded, by the request's fingerprint.
    Recorded(HashMap<u64, Answer>),
}

impl OldModel {
    /// Lets go of the model, and keeps about `max_bytes` of its answers.
    pub async fn record(&mut self, requests: &[KeptRequest], max_bytes: usize) {
        let (began, mut answers, mut bytes) = (Instant::now(), HashMap::new(), 0);
        let rerunner = &mut Rerunner::default();
        for (tried, request) in requests.iter().enumerate() {
            if bytes > max_bytes || is_time_up(began, tried) {
                break;
            }
            let Some(mut answer) = self.answer(request, rerunner).await else { continue };
            if let Some(again) = self.answer(request, rerunner).await {
                answer.time = answer.time.min(again.time);
            }
            bytes += answer.outputs.iter().map(|(_, tensor)| held_bytes(tensor.data())).sum::<usize>();
            answers.insert(request.fingerprint, answer);
        }
        *self = Self::Recorded(answers);
    }

    async fn answer(&self, request: &KeptRequest, rerunner: &mut Rerunner) -> Option<Answer> {
        match self {
            Self::Loaded(model) => rerunner.rerun(model, request, LONGEST_RUN).await.ok(),
            Self::Recorded(answers) => answers.get(&request.fingerprint).cloned(),
        }
    }
}

/// The shortest time in which each model has answered a request. Noise only ever adds time.
struct Timing<'a> {
    request: &'a KeptRequest,
    old: Duration,
    new: Duration,
}

/// An error is the reason to refuse the new model.
pub async fn replay(
    requests: &[KeptRequest],
    old: &OldModel,
    runner: &Runner,
    gates: &Replay,
    request_timeout: Duration,
) -> Result<Compared, String> {
    let (new, rerunner) = (runner.model(), &mut Rerunner::default());
    let mut findings = Findings { is_stateful: new.is_stateful(), ..Findings::default() };
    let (began, mut timings) = (Instant::now(), Vec::new());
    for (tried, request) in requests.iter().enumerate() {
        if is_time_up(began, tried) {
            break;
        }
        let Some(expected) = old.answer(request, rerunner).await else { continue };
        let limit = hang_limit(expected.time, request_timeout);
        let mut outcome = rerunner.rerun(new, request, limit).await;
        // The whole machine may have stalled, or live requests may have held the memory for a moment.
        if matches!(outcome, Err(NoAnswer::TimedOut(_) | NoAnswer::Disturbed)) {
            outcome = rerunner.rerun(new, request, limit).await;
        }
        if let Some(regression) = Regression::find(request, &expected, &outcome) {
            return Err(format!(
                "the new model {regression} on a recent request that the old one answers properly, with {}",
                request.describe()
            ));
        }
        match outcome {
            Ok(got) => {
                let agreement = agreement_of(&expected, &got, new);
                findings.compared += usize::from(agreement.rows > 0);
                findings.agreement += agreement;
                timings.push(Timing { request, old: expected.time, new: got.time });
            }
            Err(NoAnswer::OtherInputs) => findings.other_inputs += 1,
            Err(NoAnswer::OverMemoryLimit) => findings.over_memory_limit += 1,
            Err(_) => {}
        }
    }
    findings.answered = timings.len();
    findings.slowdown = measure_slowdown(&mut timings, old, new, gates.max_slowdown, rerunner).await;
    timings.iter().for_each(|timing| runner.expect(timing.request, timing.new));
    verdict(&findings, gates)
}

fn is_time_up(began: Instant, tried: usize) -> bool {
    tried >= ENOUGH_REQUESTS && began.elapsed() > REPLAY_TIME
}

/// Compares the outputs that both models have.
fn agreement_of(expected: &Answer, got: &Answer, new: &Model) -> Agreement {
    let pairs = expected.outputs.iter().filter_map(|(spec, tensor)| {
        let (new_spec, new_tensor) = got.output(&spec.name)?;
        Some((Output { spec, tensor }, Output { spec: new_spec, tensor: new_tensor }))
    });
    agreement::compare(&pairs.collect::<Vec<_>>(), TOLERANCE, new.task_name())
}

/// Times the models in turn, so that whatever else the machine is doing slows both alike. Repeating also
/// leaves out what the new model pays once for each shape.
async fn measure_slowdown(
    timings: &mut [Timing<'_>],
    old: &OldModel,
    new: &Arc<Model>,
    most: Option<f64>,
    rerunner: &mut Rerunner,
) -> f64 {
    let began = Instant::now();
    for round in 0.. {
        let seems_too_slow = most.is_some_and(|most| slowdown(timings) > most);
        let (rounds, time) = if seems_too_slow { CAREFUL_TIMING } else { TIMING };
        // A model is never refused on its first runs alone.
        let is_optional = round > 0 || !seems_too_slow;
        if round >= rounds {
            break;
        }
        for timing in timings.iter_mut().take_while(|_| !is_optional || began.elapsed() < time) {
            if let Some(answer) = old.answer(timing.request, rerunner).await {
                timing.old = timing.old.min(answer.time);
            }
            if let Ok(answer) = rerunner.rerun(new, timing.request, LONGEST_RUN.max(timing.new)).await {
                timing.new = timing.new.min(answer.time);
            }
        }
    }
    slowdown(timings)
}

fn slowdown(timings: &[Timing]) -> f64 {
    let old: Duration = timings.iter().map(|timing| timing.old).sum();
    let new: Duration = timings.iter().map(|timing| timing.new).sum();
    new.div_duration_f64(old.max(Duration::from_nanos(1)))
}
