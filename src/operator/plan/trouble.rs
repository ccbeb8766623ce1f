//! Why a pod does not serve as it should, in the words of whoever knows: the server, the kubelet,
//! the agent or the DaemonSet's controller.

use std::time::Duration;

use jiff::Timestamp;

use super::clock::Clock;
use super::facts::Facts;
use super::health::Availability;
use super::observed::{Observed, PodView};
use crate::api::{Cause, Mode, ModelServerSpec, PodTarget, labels, platform, reason};
use crate::contract::{Failure, FailureReason};

/// An event's times are in whole seconds.
const EVENT_PRECISION: Duration = Duration::from_secs(1);
/// How long a replica may be without a pod, while no other gets one either, before that is reported.
const POD_CREATION_TIME: Duration = Duration::from_secs(30);

pub struct Diagnosis<'a> {
    observed: &'a Observed<'a>,
    clock: &'a Clock,
    wanted_revision: String,
    newest_pod: Option<Timestamp>,
    newest_daemon_pod: Option<Timestamp>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(observed: &'a Observed<'a>, clock: &'a Clock) -> Self {
        let pods = || observed.pods.iter().map(|view| view.pod);
        Self {
            observed,
            clock,
            wanted_revision: observed.server.wanted_config().revision,
            newest_pod: pods().map(|pod| pod.created).max(),
            newest_daemon_pod: pods().filter(|pod| pod.mode == Mode::DaemonSet).map(|pod| pod.created).max(),
        }
    }

    /// What is wrong with the replica on a node.
    pub fn of(&self, node: &Facts, availability: Availability) -> Option<Cause> {
        let (server, status) = (self.observed.server, self.observed.server.status.as_ref());
        // The failure of a revision that the spec has since replaced must not stall the new one.
        let still_matters = |failure: &&Failure| {
            status.and_then(|status| status.serving_revision.as_ref()) == Some(&failure.revision)
                || failure.revision == self.wanted_revision
        };
        let of_existing = node.pod().and_then(|view| {
            let failure = node.failure().filter(still_matters);
            let failure = failure.map(|failure| of_failure(failure, view, &server.spec));
            failure.or_else(|| of_pod(view)).or_else(|| self.warned_of(view))
        });
        of_existing.or_else(|| {
            let target = status?.rollout.pod_target.as_ref()?;
            let refused = || self.refused(node, target).filter(|_| availability == Availability::NotReady);
            node.agent_refusal_of(&target.hash).cloned().or_else(refused).or_else(|| self.missing(node))
        })
    }

    /// A missing Secret or a broken pod network shows in events alone.
    pub fn warned_of(&self, view: &PodView) -> Option<Cause> {
        self.warning(&view.pod.name, view.pod.created, reason::POD_CANNOT_START).filter(|_| !view.pod.started)
    }

    /// Why the target pod does not exist: admission refused the DaemonSet's, or the kubelet the static one.
    pub fn refused(&self, node: &Facts, target: &PodTarget) -> Option<Cause> {
        if node.pod_with(&target.hash).is_some() {
            return None;
        }
        if node.static_pod_hash.as_ref() == Some(&target.hash) {
            let mirror = format!("{}-{}", node.current.server, node.name());
            return self.warning(&mirror, target.since.0, reason::POD_REFUSED);
        }
        let refusal =
            self.warning("", target.since.0, reason::POD_REFUSED).filter(|_| node.current.daemon_pod)?;
        // A pod made since then shows that the refusal is over.
        (self.newest_daemon_pod <= Some(self.observed.warnings.get("")?.last)).then_some(refusal)
    }

    /// A pod that is overdue, with nobody saying why. On a large fleet pods take minutes to create, so
    /// each new pod restarts the wait.
    fn missing(&self, node: &Facts) -> Option<Cause> {
        let since = node.status()?.without_pod_since.as_ref().filter(|_| node.pods.is_empty())?.0;
        if !self.clock.has_passed(since.max(self.newest_pod.unwrap_or(since)), POD_CREATION_TIME) {
            return None;
        }
        Some(match (&node.current.static_pod, node.agent()) {
            (Some(_), None) => Cause::new(reason::WAITING_FOR_AGENT, "waiting for the node's agent"),
            (Some(_), Some(_)) => {
                Cause::new(reason::POD_MISSING, "the kubelet shows no static pod; look at the kubelet's log")
            }
            (None, agent)
                if self.observed.server.spec.mode == Mode::StaticPod
                    && !node.current.daemon_pod
                    && agent.is_none_or(|agent| agent.contract_version == 0) =>
            {
                Cause::new(reason::WAITING_FOR_AGENT, "waiting for the node to have an up-to-date agent")
            }
            (None, _) => Cause::new(
                reason::POD_MISSING,
                format!(
                    "the DaemonSet has made no pod; look at `kubectl describe daemonset {}` and at kube-controller-manager",
                    node.current.server
                ),
            ),
        })
    }

    fn warning(&self, subject: &str, since: Timestamp, reason: &str) -> Option<Cause> {
        let warning = self.observed.warnings.get(subject)?;
        let is_recent = warning.last.saturating_add(EVENT_PRECISION).ok()? > since;
        is_recent.then(|| Cause::new(reason, platform::with_remedy(warning.message.clone())))
    }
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
        (FailureReason::InterfaceChanged | FailureReason::ModelInUse, _) => Cause::new(
            failure.reason.to_string(),
            format!("{subject}{} (set rollout.allowInterfaceChange to roll it out anyway)", failure.message),
        ),
        _ => Cause::new(failure.reason.to_string(), format!("{subject}{}", failure.message)),
    }
}
