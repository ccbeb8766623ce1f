//! One replica's state in words.

use std::collections::BTreeSet;

use super::clock::Clock;
use super::decision::Decision;
use super::health::Health;
use super::observed::Contact;
use crate::api::{Cause, ModelReplicaStatus, ReplicaState, labels, reason};
use crate::contract::{Progress, Serving};

pub fn describe(decision: &Decision, clock: &Clock) -> ModelReplicaStatus {
    let (node, known) = (decision.node, decision.node.status());
    let (state, cause) = state(decision);
    let (reason, message) = cause.map(|cause| (cause.reason, cause.message)).unzip();
    let engines = serving(decision).map(|serving| {
        let engines: BTreeSet<&str> = serving.models.iter().map(|model| model.engine.as_str()).collect();
        Vec::from_iter(engines).join(",")
    });
    let lacks_pod = (decision.daemon_pod() || decision.static_pod()) && node.pods.is_empty() && !node.down;
    ModelReplicaStatus {
        state: Some(state),
        reason,
        message,
        revision: revision(decision).map(String::from),
        engine: engines.or_else(|| remembered(decision)?.engine.clone()),
        in_traffic: decision.is_placed().then(|| decision.is_in_service()),
        without_pod_since: lacks_pod.then(|| {
            known.and_then(|known| known.without_pod_since.clone()).unwrap_or_else(|| clock.stamp())
        }),
        reached: node.contact() == Contact::Answering || known.is_some_and(|known| known.reached),
        quarantine: node.quarantine.clone(),
        agent: None,
    }
}

/// The revision that it serves, or was last known to.
pub fn revision<'a>(decision: &Decision<'a>) -> Option<&'a str> {
    let served = serving(decision).map(|serving| serving.revision.as_str());
    served.or_else(|| remembered(decision)?.revision.as_deref())
}

fn serving<'a>(decision: &Decision<'a>) -> Option<&'a Serving> {
    decision.node.serving().filter(|_| decision.is_placed())
}

/// Until a restarted operator has probed a ready replica, its last status stands.
fn remembered<'a>(decision: &Decision<'a>) -> Option<&'a ModelReplicaStatus> {
    decision.node.status().filter(|_| decision.is_ready() && decision.node.report().is_none())
}

fn state(decision: &Decision) -> (ReplicaState, Option<Cause>) {
    let node = decision.node;
    let tolerated = match &node.health {
        Health::Sick(cause) => {
            let is_quarantined = node.active_quarantine().is_some();
            let state = if is_quarantined { ReplicaState::Quarantined } else { ReplicaState::Leaving };
            return (state, Some(explain_sickness(decision, cause)));
        }
        Health::Tolerated(cause) => Some(cause.clone()),
        Health::Good => None,
    };
    if !decision.is_placed() {
        return (ReplicaState::Recovered, None);
    }
    if !node.selected {
        let message = "the node is no longer selected; its replica serves until a replacement is ready";
        return (ReplicaState::Leaving, Some(Cause::new(reason::NOT_SELECTED, message)));
    }
    let busy = |reason| progress(decision).map(|message| Cause::new(reason, message));
    if let Some(trouble) = decision.trouble {
        (if node.is_ready() { ReplicaState::Serving } else { ReplicaState::Failing }, Some(trouble.clone()))
    } else if !node.is_ready() {
        (ReplicaState::Starting, tolerated.or_else(|| busy(reason::STARTING)))
    } else if decision.drained
        || node.serving().is_some_and(|serving| serving.revision != decision.config.revision)
    {
        (ReplicaState::Swapping, busy(reason::ROLLING_OUT))
    } else {
        (ReplicaState::Serving, tolerated)
    }
}

fn explain_sickness(decision: &Decision, cause: &Cause) -> Cause {
    let mut message = cause.message.clone();
    if let Some(until) = decision.node.active_quarantine().and_then(|quarantine| quarantine.until.as_ref()) {
        message = format!(
            "the node is clear now, but in quarantine until {:.0}; to end that sooner, change the annotation {} (the problem was: {message})",
            until.0,
            labels::END_QUARANTINE
        );
    }
    if decision.traffic {
        message.push_str("; it stays in traffic because no other replica serves");
    }
    Cause::new(&cause.reason, message)
}

/// What a replica that is in no trouble is busy with.
pub fn progress(decision: &Decision) -> Option<String> {
    let node = decision.node;
    if decision.static_pod() && node.pod().is_none() {
        let awaited =
            if node.agent().is_some() { "the kubelet to start the static pod" } else { "the node's agent" };
        return Some(format!("waiting for {awaited}"));
    }
    let Progress { model, fetched_bytes, total_bytes, .. } = node.progress()?;
    // In steps of 10%, as each change is a write.
    Some(match total_bytes.filter(|total| total > fetched_bytes) {
        Some(total) => format!(
            "fetching model {model}: {}% of {} MiB",
            fetched_bytes.saturating_mul(10) / total * 10,
            total.div_ceil(1 << 20)
        ),
        None => format!("loading model {model}"),
    })
}
