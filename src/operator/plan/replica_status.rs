//! One replica's state in words.

use std::collections::BTreeSet;

use super::observed::Contact;
use super::slot::{Health, Slot};
use crate::api::{Cause, ModelReplicaStatus, ReplicaState, reason};
use crate::contract::{Progress, Serving};

pub fn describe(slot: &Slot) -> ModelReplicaStatus {
    let (state, cause) = state(slot);
    let (reason, message) = cause.map(|cause| (cause.reason, cause.message)).unzip();
    let engines = serving(slot).map(|serving| {
        let engines: BTreeSet<&str> = serving.models.iter().map(|model| model.engine.as_str()).collect();
        Vec::from_iter(engines).join(",")
    });
    ModelReplicaStatus {
        state: Some(state),
        reason,
        message,
        revision: revision(slot).map(String::from),
        engine: engines.or_else(|| remembered(slot)?.engine.clone()),
        reached: slot.contact() == Contact::Answering || slot.status().is_some_and(|status| status.reached),
        quarantine: slot.quarantine.clone(),
        agent: None,
    }
}

/// The revision that it serves, or was last known to.
pub fn revision<'a>(slot: &Slot<'a>) -> Option<&'a str> {
    serving(slot).map(|serving| serving.revision.as_str()).or_else(|| remembered(slot)?.revision.as_deref())
}

fn serving<'a>(slot: &Slot<'a>) -> Option<&'a Serving> {
    slot.serving().filter(|_| slot.next.placed)
}

/// A restarted operator has heard nothing yet, which is no news of the replica.
fn remembered<'a>(slot: &Slot<'a>) -> Option<&'a ModelReplicaStatus> {
    slot.status().filter(|_| slot.is_up() && slot.report().is_none())
}

fn state(slot: &Slot) -> (ReplicaState, Option<Cause>) {
    if let Health::Sick(cause) = &slot.health {
        let quarantine = slot.active_quarantine();
        let mut cause = cause.clone();
        if quarantine.is_some_and(|quarantine| quarantine.clear_since.is_some()) {
            cause.message = format!("clear now, and waiting out its quarantine ({})", cause.message);
        }
        if slot.next.traffic {
            cause.message.push_str("; it stays in traffic because no other replica serves");
        }
        return (
            if quarantine.is_some() { ReplicaState::Quarantined } else { ReplicaState::Leaving },
            Some(cause),
        );
    }
    if !slot.next.placed {
        return (ReplicaState::Recovered, None);
    }
    if !slot.selected {
        let message = "the node is no longer selected; it serves until its successor does";
        return (ReplicaState::Leaving, Some(Cause::new(reason::NOT_SELECTED, message)));
    }
    let held = if let Health::Held(cause) = &slot.health { Some(cause.clone()) } else { None };
    if let Some(trouble) = &slot.trouble {
        (if slot.is_up() { ReplicaState::Serving } else { ReplicaState::Failing }, Some(trouble.clone()))
    } else if !slot.is_up() {
        (
            ReplicaState::Starting,
            held.or_else(|| progress(slot).map(|message| Cause::new(reason::STARTING, message))),
        )
    } else if slot.withdrawn
        || slot.serving().is_some_and(|serving| serving.revision != slot.next.config.revision)
    {
        (ReplicaState::Swapping, progress(slot).map(|message| Cause::new(reason::ROLLING_OUT, message)))
    } else {
        (ReplicaState::Serving, held)
    }
}

/// What a replica that is in no trouble is busy with.
pub fn progress(slot: &Slot) -> Option<String> {
    if slot.next.static_pod.is_some() && slot.pod().is_none() {
        let awaited =
            if slot.agent().is_some() { "the kubelet to start the static pod" } else { "the node's agent" };
        return Some(format!("waiting for {awaited}"));
    }
    let Progress { model, fetched_bytes, total_bytes, .. } = slot.report()?.progress.as_ref()?;
    // Coarse steps, as each change is a write.
    Some(match total_bytes.filter(|total| total > fetched_bytes) {
        Some(total) => format!(
            "fetching model {model}: {}% of {} MiB",
            fetched_bytes.saturating_mul(10) / total * 10,
            total.div_ceil(1 << 20)
        ),
        None => format!("loading model {model}"),
    })
}
