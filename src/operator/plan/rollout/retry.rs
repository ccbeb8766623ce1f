//! When a stalled revision is tried again: only after a change that could mend its failure.

use super::Inputs;
use super::failure::Verdict;
use crate::api::{Cause, ModelServerSpec, PodSettings, Stall, fingerprint, reason};
use crate::contract::FailureReason;

pub fn stall(failure: Verdict, inputs: &Inputs) -> Stall {
    let pod = inputs.pods.settled.as_ref();
    Stall {
        settings: relevant_settings(&failure.cause, &inputs.observed.server.spec, pod),
        memory_limit: memory_limit(pod).filter(|_| is_crash(&failure.cause)),
        needs_second_replica: failure.needs_second_replica,
        cause: failure.cause,
        since: inputs.clock.stamp(),
    }
}

pub fn could_be_mended(stall: &Stall, inputs: &Inputs) -> bool {
    let pod = inputs.pods.settled.as_ref();
    let has_changed = stall.settings != relevant_settings(&stall.cause, &inputs.observed.server.spec, pod);
    if !is_crash(&stall.cause) {
        return has_changed;
    }
    // Another crash would take its replica down. A higher memory limit addresses the crash directly, so it
    // allows a retry at once. Any other retry waits until a second replica serves.
    has_more_memory(stall, pod) || ((has_changed || stall.needs_second_replica) && inputs.counts.serving > 1)
}

/// Whether the retry should go straight to unloading the old models first, rather than crash to find out.
pub fn unloads_first(crash: &Stall, inputs: &Inputs) -> bool {
    crash.needs_second_replica && !has_more_memory(crash, inputs.pods.settled.as_ref())
}

pub fn is_crash(cause: &Cause) -> bool {
    [reason::OOM_KILLED, reason::POD_CRASHED].contains(&cause.reason.as_str())
        || cause.is(FailureReason::Crashed)
}

/// A fingerprint of the settings that bear on a failure. Another image may mend anything.
pub fn relevant_settings(cause: &Cause, spec: &ModelServerSpec, pod: Option<&PodSettings>) -> String {
    let (image, resources) = (pod.map(|pod| &pod.image), pod.map(|pod| &pod.resources));
    if is_crash(cause) || cause.is(FailureReason::ProbationFailed) {
        fingerprint(&image)
    } else if cause.is(FailureReason::InterfaceChanged) {
        fingerprint(&(image, spec.rollout.allow_interface_change))
    } else if cause.is(FailureReason::ReplayFailed) {
        fingerprint(&(image, resources, &spec.rollout.replay))
    } else if cause.reason == reason::DEADLINE_EXCEEDED {
        fingerprint(&(image, resources, &spec.rollout.deadline))
    } else {
        fingerprint(&(image, resources, pod.map(|pod| &pod.service_account)))
    }
}

pub fn memory_limit(pod: Option<&PodSettings>) -> Option<i64> {
    pod?.resources.memory_limit()
}

fn has_more_memory(crash: &Stall, pod: Option<&PodSettings>) -> bool {
    crash.memory_limit.is_some_and(|then| memory_limit(pod).is_none_or(|now| now > then))
}
