//! What was observed of one node. Nothing here is decided by the plan that is being made.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kube::ResourceExt;

use super::observed::{Contact, NodeView, Observed, PodView, ServerPod, Taint};
use crate::api::platform::KARPENTER_TAINT;
use crate::api::{
    AgentStatus, Cause, Mode, ModelReplica, ModelReplicaSpec, ModelReplicaStatus, PodSettings, Quarantine,
    labels, platform, reason,
};
use crate::contract::{Failure, FailureReason, Fault, Prefetched, Progress, ServedModel, Serving, Status};

/// These taints are ignored. Kubernetes derives them from conditions and cordons, which the planner reads
/// directly.
const DERIVED_TAINTS: [&str; 7] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
];

/// Karpenter and cluster-autoscaler put these on a node that they are about to delete. They count even if
/// the spec tolerates every taint.
const REMOVAL_TAINTS: [&str; 2] = [KARPENTER_TAINT, "ToBeDeletedByClusterAutoscaler"];

pub struct Facts<'a> {
    pub view: &'a NodeView<'a>,
    /// Its ModelReplica.
    pub resource: Option<&'a ModelReplica>,
    /// What earlier plans decided for the node.
    pub current: Cow<'a, ModelReplicaSpec>,
    /// The hash of `current.static_pod`.
    pub static_pod_hash: Option<String>,
    /// The server's pods on the node, oldest first, including those that are terminating.
    pub pods: Vec<&'a PodView<'a>>,
    server_uid: Option<&'a str>,
    /// Whether it has the label that asks for a DaemonSet pod.
    pub labelled: bool,
    pub matches_selector: bool,
    /// It matches the selector, can run the image, and has no taint that keeps a replica off it.
    pub selected: bool,
    pub untolerated: Option<&'a Taint>,
    /// Why the image cannot run here.
    pub unsupported: Option<Cause>,
}

/// The facts of each node that is selected or still holds something of the server's.
pub fn gather<'a>(observed: &'a Observed<'a>) -> Vec<Facts<'a>> {
    let (server, spec) = (observed.server.name_any(), &observed.server.spec);
    let label = labels::placement(&observed.server.namespace().unwrap_or_default(), &server);
    let resources: BTreeMap<_, _> = observed.replicas.iter().map(|&r| (r.spec.node.as_str(), r)).collect();
    let mut pods: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for view in &observed.pods {
        pods.entry(&view.pod.node).or_default().push(view);
    }

    let facts = |view: &'a NodeView<'a>| {
        let node = view.node;
        let resource = resources.get(node.name.as_str()).copied();
        let mut pods = pods.remove(node.name.as_str()).unwrap_or_default();
        pods.sort_by_key(|view| (view.pod.created, &view.pod.name));
        let labelled = node.labels.contains_key(&label);
        let matches_selector = spec.selects(&node.labels);
        if !matches_selector && resource.is_none() && pods.is_empty() && !labelled {
            return None;
        }
        // If the ModelReplica was lost, the node's label still shows that the node was chosen.
        let from_label = || ModelReplicaSpec {
            server: server.clone(),
            node: node.name.clone(),
            placed: labelled,
            daemon_pod: labelled,
            traffic: labelled,
            ..Default::default()
        };
        let current = resource.map_or_else(|| Cow::Owned(from_label()), |known| Cow::Borrowed(&known.spec));
        let untolerated = untolerated(&node.taints, &spec.tolerations);
        let unsupported = platform::why_unsupported(&node.labels, &observed.policy.architectures);
        let runs_here = current.placed && pods.iter().any(|view| !view.pod.terminating);
        Some(Facts {
            selected: matches_selector
                && unsupported.is_none()
                && untolerated.is_none_or(|taint| runs_here && taint.effect == "NoSchedule"),
            static_pod_hash: current.static_pod.as_ref().map(PodSettings::hash),
            server_uid: observed.server.metadata.uid.as_deref(),
            view,
            resource,
            current,
            pods,
            labelled,
            matches_selector,
            untolerated,
            unsupported,
        })
    };
    observed.nodes.iter().filter_map(facts).collect()
}

/// The strongest taint that would keep a pod off the node.
fn untolerated<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule" && !DERIVED_TAINTS.contains(&taint.key.as_str()))
        .filter(|taint| {
            REMOVAL_TAINTS.contains(&taint.key.as_str())
                || !tolerations.iter().any(|toleration| tolerates(toleration, taint))
        })
        .max_by_key(|taint| taint.effect == "NoExecute")
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits =
        |wanted: &Option<String>, actual: &str| wanted.as_deref().is_none_or(|w| w.is_empty() || w == actual);
    fits(&toleration.key, &taint.key)
        && fits(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value)
}

impl<'a> Facts<'a> {
    pub fn name(&self) -> &'a str {
        &self.view.node.name
    }

    pub fn status(&self) -> Option<&'a ModelReplicaStatus> {
        self.resource?.status.as_ref()
    }

    pub fn agent(&self) -> Option<&'a AgentStatus> {
        self.status()?.agent.as_ref()
    }

    /// The quarantine on record, which may have ended.
    pub fn recorded_quarantine(&self) -> Option<&'a Quarantine> {
        self.status()?.quarantine.as_ref()
    }

    pub fn live_pods(&self) -> impl DoubleEndedIterator<Item = &'a PodView<'a>> {
        self.pods.iter().copied().filter(|view| !view.pod.terminating && !self.is_left_over(view.pod))
    }

    /// Whether it is a static pod of an earlier ModelServer of the same name. The agent removes such a pod,
    /// but its mirror may stay Ready until the end.
    pub fn is_left_over(&self, pod: &ServerPod) -> bool {
        pod.owner.as_deref().is_some_and(|owner| Some(owner) != self.server_uid)
    }

    /// The newest pod that is ready, or else the newest.
    pub fn pod(&self) -> Option<&'a PodView<'a>> {
        self.live_pods().rfind(|view| view.pod.ready).or_else(|| self.live_pods().next_back())
    }

    pub fn pod_with(&self, hash: &str) -> Option<&'a PodView<'a>> {
        self.live_pods().rfind(|view| view.pod.hash == hash)
    }

    pub fn has_started(&self) -> bool {
        self.live_pods().any(|view| view.pod.started)
    }

    pub fn contact(&self) -> Contact {
        self.pod().map_or(Contact::Untried, |view| view.probe.contact)
    }

    pub fn report(&self) -> Option<&'a Status> {
        self.pod()?.probe.report.as_ref()
    }

    pub fn serving(&self) -> Option<&'a Serving> {
        self.report()?.serving.as_ref()
    }

    pub fn serves_revision(&self, revision: &str) -> bool {
        self.serving().is_some_and(|serving| serving.revision == revision)
    }

    pub fn model(&self, name: &str) -> Option<&'a ServedModel> {
        self.serving()?.models.iter().find(|model| model.name == name)
    }

    /// The outcome of downloading a revision that it does not serve yet.
    pub fn prefetched(&self, revision: &str) -> Option<&'a Prefetched> {
        self.report()?.prefetched.as_ref().filter(|prefetched| prefetched.revision == revision)
    }

    pub fn has_files_of(&self, revision: &str) -> bool {
        self.serves_revision(revision)
            || self.prefetched(revision).is_some_and(|prefetched| !prefetched.models.is_empty())
    }

    pub fn progress(&self) -> Option<&'a Progress> {
        self.report()?.progress.as_ref()
    }

    /// The failure of the config that it has now. The server may still report one of an earlier config.
    pub fn failure(&self) -> Option<&'a Failure> {
        let config = &self.current.config;
        let failure = self.report()?.failure.as_ref()?;
        (failure.revision == config.revision && failure.attempt == config.attempt).then_some(failure)
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        let agent_cannot_write =
            || self.agent_refusal().is_some_and(|cause| cause.is(FailureReason::DiskFailure));
        self.failure().is_some_and(|failure| failure.reason.fault() == fault)
            || (fault == Fault::Node && agent_cannot_write())
    }

    /// Why the agent has not given the node its current static pod, or that pod its config.
    pub fn agent_refusal(&self) -> Option<&'a Cause> {
        self.agent_refusal_of(self.static_pod_hash.as_deref()?)
    }

    pub fn agent_refusal_of(&self, pod_hash: &str) -> Option<&'a Cause> {
        self.agent().filter(|agent| agent.pod_hash.as_deref() == Some(pod_hash))?.refusal.as_ref()
    }

    /// The highest contract version that this replica understands. A static pod's config passes through the
    /// agent, so the agent's version counts too.
    pub fn contract_version(&self) -> Option<u32> {
        let server = self.report()?.contract_version;
        Some(match self.pod()?.pod.mode {
            Mode::DaemonSet => server,
            Mode::StaticPod => server.min(self.agent()?.contract_version),
        })
    }

    /// Why the node could not take such a pod, even with this server's own pods gone.
    pub fn lacks_room_for(&self, pod: &PodSettings) -> Option<Cause> {
        if let Some(port) =
            pod.host_ports().into_iter().flatten().find(|port| self.view.taken_ports.contains(port))
        {
            let message = format!(
                "port {port} is taken by another pod; choose another hostPort (the next port must be free too)"
            );
            return Some(Cause::new(reason::PORT_TAKEN, message));
        }
        let shortfall = pod.resources.footprint().shortfall(self.view.free)?;
        Some(Cause::new(reason::NO_ROOM, format!("{shortfall}; lower resources.requests or free the node")))
    }
}
