//! Keeps the last rollouts on record, for `modelet rollout history` and `undo`.

use kube::ResourceExt;

use super::phase::Event;
use super::{Inputs, Rollout};
use crate::api::{HistoryEntry, KeptRevisions, Outcome, Pin, RevisionSpec, labels};
use crate::contract::{Config, FailureReason};
use crate::operator::plan::observed::{Observed, abridged};

const MOST_ENTRIES: usize = 10;
/// A ConfigMap holds 1 MiB, and two configs need room there too.
const MOST_SPEC_BYTES: usize = 256 << 10;

/// The history once `event` has happened to `rollout`.
pub fn after(event: &Event, rollout: &Rollout, inputs: &Inputs) -> Vec<HistoryEntry> {
    let (mut history, now) = (rollout.history.clone(), inputs.clock.stamp());
    let is_settled = |entry: &HistoryEntry| entry.outcome == Outcome::Settled;
    let index = match event {
        Event::ProbationFailed(_) => history.iter().position(is_settled),
        _ => history.first().filter(|entry| entry.outcome == Outcome::RollingOut).map(|_| 0),
    };
    if let Some(entry) = index.map(|index| &mut history[index]) {
        let (outcome, stall) = match event {
            Event::Reverted | Event::NewRevision => (Outcome::Abandoned, None),
            Event::Spread { .. } => (Outcome::Settled, None),
            Event::ProbationFailed(stall) => (Outcome::RolledBack, Some(stall)),
            Event::Failed(stall)
                if rollout.candidate.canary_passed || stall.cause.is(FailureReason::ProbationFailed) =>
            {
                (Outcome::RolledBack, Some(stall))
            }
            Event::Failed(stall) => (Outcome::Stalled, Some(stall)),
            _ => (entry.outcome, None),
        };
        if outcome != entry.outcome {
            (entry.outcome, entry.ended) = (outcome, Some(now.clone()));
            entry.cause = stall.map(|stall| stall.cause.clone());
        }
        if let Event::Fetched(pins) | Event::CanaryPassed { pins, .. } = event {
            entry.pins = without_baselines(pins);
        }
        if let Event::CanaryPassed { comparison, .. } = event {
            entry.comparison = comparison.clone().map(abridged);
        }
    }

    if matches!(event, Event::NewRevision | Event::Mended) {
        history.insert(0, HistoryEntry::begun(inputs.wanted.revision.clone(), now));
    }
    if history.len() > MOST_ENTRIES {
        // However many revisions fail, keep the settled one and the one before it, so that the user can
        // roll back.
        let needed: Vec<_> =
            (0..history.len()).filter(|&index| is_settled(&history[index])).take(2).collect();
        let oldest = (0..history.len()).rfind(|index| !needed.contains(index));
        history.remove(oldest.unwrap_or(MOST_ENTRIES));
    }
    history
}

pub fn without_baselines(pins: &[Pin]) -> Vec<Pin> {
    pins.iter().map(|pin| Pin { baseline: None, ..pin.clone() }).collect()
}

/// What the ConfigMap keeps of the revisions in the history.
pub fn kept_revisions(rollout: &Rollout, observed: &Observed, wanted: &Config) -> KeptRevisions {
    let server = observed.server;
    let mut specs = observed.stored_revisions.map(|kept| kept.specs.clone()).unwrap_or_default();
    specs.retain(|spec| {
        spec.revision != wanted.revision
            && rollout.history.iter().any(|entry| entry.revision == spec.revision)
    });
    let reload = server.annotations().get(labels::RELOAD).cloned();
    specs.insert(
        0,
        RevisionSpec { revision: wanted.revision.clone(), models: server.spec.models.clone(), reload },
    );
    let mut bytes = 0;
    specs.retain(|spec| {
        bytes += serde_json::to_vec(spec).map_or(0, |json| json.len());
        bytes <= MOST_SPEC_BYTES
    });
    KeptRevisions { specs, previous: rollout.previous_config.clone() }
}
