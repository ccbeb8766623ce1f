//! Why a pod does not serve as it should, in the words of whoever knows: the server, the kubelet,
//! the agent or the DaemonSet's controller.

use std::time::Duration;

use jiff::Timestamp;

use super::observed::{Observed, PodView};
use super::slot::Slot;
use crate::api::{Cause, Mode, ModelServerSpec, PodTarget, labels, reason};
use crate::contract::{Failure, FailureReason};

/// Events keep whole seconds.
const EVENT_PRECISION: Duration = Duration::from_secs(1);

/// What is wrong with a slot. `target` is the pod that it was last told to have.
pub fn of_slot(slot: &Slot, observed: &Observed, target: Option<&PodTarget>) -> Option<Cause> {
    let server = observed.server;
    // The failure of a revision that the spec has since replaced must not stall the new one.
    let still_matters = |failure: &&Failure| {
        let settled = server.status.as_ref().and_then(|status| status.serving_revision.as_ref());
        settled == Some(&failure.revision) || failure.revision == server.wanted_config().revision
    };
    let of_existing = slot.pod().and_then(|view| {
        let failure =
            slot.failure().filter(still_matters).map(|failure| of_failure(failure, view, &server.spec));
        failure.or_else(|| of_pod(view)).or_else(|| warned_of(view, observed))
    });
    of_existing.or_else(|| {
        let target = target?;
        agent_refusal(slot, &target.hash)
            .or_else(|| never_created(slot, observed, target).filter(|_| !slot.is_up()))
    })
}

pub fn of_pod(view: &PodView) -> Option<Cause> {
    let pod = view.pod;
    // A server that answers again has recovered from its crash, even if it is not ready yet.
    let crash = pod.crash.as_ref().filter(|_| view.probe.report.is_none()).map(|crash| &crash.cause);
    pod.blocked.as_ref().or(crash).filter(|_| !pod.ready).cloned()
}

pub fn of_failure(failure: &Failure, view: &PodView, spec: &ModelServerSpec) -> Cause {
    let subject = failure.model.as_ref().map(|name| format!("model {name}: ")).unwrap_or_default();
    let pinned_by_operator =
        spec.models.iter().any(|model| Some(&model.name) == failure.model.as_ref() && model.sha256.is_none());
    match (failure.reason, &view.pod.crash) {
        (FailureReason::Crashed, Some(crash)) => {
            Cause::new(&crash.cause.reason, format!("{subject}while loading, {}", crash.cause.message))
        }
        (FailureReason::DigestMismatch, _) if pinned_by_operator => Cause::new(
            reason::SOURCE_CHANGED,
            format!(
                "{subject}the source has changed since it was pinned; change the annotation {} to serve what is there now ({})",
                labels::RELOAD,
                failure.message
            ),
        ),
        (FailureReason::InterfaceChanged, _) => Cause::new(
            failure.reason.to_string(),
            format!("{subject}{} (set rollout.allowInterfaceChange to roll it out anyway)", failure.message),
        ),
        _ => Cause::new(failure.reason.to_string(), format!("{subject}{}", failure.message)),
    }
}

/// A missing Secret or a broken pod network shows in events alone.
pub fn warned_of(view: &PodView, observed: &Observed) -> Option<Cause> {
    let since = view.pod.created;
    warning(observed, &view.pod.name, since, reason::POD_CANNOT_START).filter(|_| !view.pod.started)
}

pub fn agent_refusal(slot: &Slot, hash: &str) -> Option<Cause> {
    slot.agent().filter(|agent| agent.pod_hash.as_deref() == Some(hash))?.refusal.clone()
}

/// Why the target pod does not exist: admission refused the DaemonSet's, or the kubelet the static one.
pub fn never_created(slot: &Slot, observed: &Observed, target: &PodTarget) -> Option<Cause> {
    if slot.pod_with(&target.hash).is_some() {
        return None;
    }
    if slot.next.static_pod.as_ref().is_some_and(|pod| pod.hash() == target.hash) {
        let mirror = format!("{}-{}", slot.next.server, slot.name());
        return warning(observed, &mirror, target.since.0, reason::POD_REFUSED);
    }
    let mut daemon_pods = observed.pods.iter().filter(|view| view.pod.mode == Mode::DaemonSet);
    let refusal =
        warning(observed, "", target.since.0, reason::POD_REFUSED).filter(|_| slot.next.daemon_pod)?;
    // A pod made since then shows that the refusal is over.
    let refused_at = observed.warnings.get("")?.last;
    daemon_pods.all(|view| view.pod.created <= refused_at).then_some(refusal)
}

fn warning(observed: &Observed, subject: &str, since: Timestamp, reason: &str) -> Option<Cause> {
    let warning = observed.warnings.get(subject)?;
    (warning.last.saturating_add(EVENT_PRECISION).ok()? > since).then(|| Cause::new(reason, &warning.message))
}
