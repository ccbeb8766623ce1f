//! `rollout.probation`: when a revision that has answered callers is rolled back.
//!
//! A server that finds a live request which the previous revision answers and the new one does not
//! returns to the previous one by itself. One such report is proof. A crash proves less, since the
//! node or a caller may have caused it, so it takes several.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::failure::{self, Verdict};
use super::phase::Event;
use super::{Inputs, Rollout, retry};
use crate::api::{Cause, Period, Phase, Probation, ProbationCrash};
use crate::contract::FailureReason;

const DEFAULT_PROBATION: Duration = Duration::from_secs(600);
/// A revision is rolled back when it has crashed on this many nodes, or `CRASHES_ON_ONE_NODE` times on one.
/// Between its crashes, that node's server runs the previous revision.
const CRASHED_NODES: usize = 2;
const CRASHES_ON_ONE_NODE: usize = 3;

/// The probation of a candidate that has just reached every replica.
pub fn begin(rollout: &Rollout, inputs: &Inputs) -> Option<Probation> {
    let length = inputs.spec().probation.as_ref().and_then(Period::duration).unwrap_or(DEFAULT_PROBATION);
    let until = inputs.clock.now().checked_add(length).ok()?;
    (rollout.is_gated(inputs) && !length.is_zero()).then_some(Probation { until: MicroTime(until) })
}

pub fn event(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let can_roll_back = rollout.previous_config.is_some()
        && rollout.previous.as_ref().is_some_and(|previous| !previous.undone);
    let Some(revision) = rollout.settled.as_ref().map(|settled| &settled.revision).filter(|_| can_roll_back)
    else {
        return rollout.probation.is_some().then_some(Event::ProbationEnded);
    };
    // A server reports a failed probation only during its own probation period, so the report counts
    // however late it arrives. A failed replay counts too, from a replica that takes the revision late.
    // Other load failures do not count: they are not about requests, and the revision has loaded elsewhere.
    let is_proof = |reason| {
        reason == FailureReason::ProbationFailed
            || (reason == FailureReason::ReplayFailed && rollout.probation.is_some())
    };
    let mut reports =
        inputs.replicas.iter().filter_map(|&replica| failure::reported(replica, revision, inputs));
    let proof = reports.find(|(reason, _)| is_proof(*reason)).map(|(_, cause)| cause);
    if let Some(cause) = proof.or_else(|| repeated_crash(revision, rollout)) {
        return Some(Event::ProbationFailed(retry::stall(Verdict::stalling(cause), inputs)));
    }
    inputs
        .clock
        .has_passed(rollout.probation.as_ref()?.until.0, Duration::ZERO)
        .then_some(Event::ProbationEnded)
}

/// The recorded crashes, plus newly reported ones on healthy nodes. Only those of the candidate or of a
/// revision on probation are kept.
pub fn crashes(rollout: &Rollout, inputs: &Inputs) -> Vec<ProbationCrash> {
    let is_watched = |revision: &String| {
        (*revision == rollout.candidate.revision && rollout.phase != Phase::Stalled)
            || (rollout.probation.is_some()
                && rollout.settled.as_ref().is_some_and(|settled| settled.revision == *revision))
    };
    let reported = inputs.replicas.iter().filter_map(|&replica| {
        let node = replica.node;
        let failure = node.failure().filter(|failure| failure.reason == FailureReason::CrashedInProbation)?;
        let crash = node.pod()?.pod.crash.as_ref().filter(|_| !node.is_sick())?;
        Some(ProbationCrash {
            revision: failure.revision.clone(),
            node: node.name().to_owned(),
            at: MicroTime(crash.at),
            cause: crash.cause.clone(),
        })
    });
    let mut crashes = Vec::new();
    for crash in rollout.crashes.iter().cloned().chain(reported).filter(|crash| is_watched(&crash.revision)) {
        if !crashes.contains(&crash) {
            crashes.push(crash);
        }
    }
    crashes
}

pub fn repeated_crash(revision: &str, rollout: &Rollout) -> Option<Cause> {
    let crashes: Vec<_> = rollout.crashes.iter().filter(|crash| crash.revision == revision).collect();
    let nodes: BTreeSet<_> = crashes.iter().map(|crash| crash.node.as_str()).collect();
    let last =
        crashes.last().filter(|_| nodes.len() >= CRASHED_NODES || crashes.len() >= CRASHES_ON_ONE_NODE)?;
    let message = format!(
        "it crashed {} times during its probation, on {}; the last time, {}",
        crashes.len(),
        Vec::from_iter(nodes).join(" and "),
        last.cause.message
    );
    Some(Cause::new(&last.cause.reason, message))
}
