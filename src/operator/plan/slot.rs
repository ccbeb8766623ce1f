//! One node as the planner's stages see it and, one after another, decide it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kube::ResourceExt;

use super::observed::{Contact, NodeView, Observed, PodView, ServerPod, Taint};
use crate::api::{
    AgentStatus, Cause, Mode, ModelReplica, ModelReplicaSpec, ModelReplicaStatus, PodSettings, Quarantine,
    labels, reason,
};
use crate::contract::{Failure, FailureReason, Fault, Serving, Status};

/// Kubernetes derives these from conditions and cordons, which are judged in their own right.
const DERIVED_TAINTS: [&str; 7] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
];

#[derive(Debug, PartialEq)]
pub enum Health {
    Good,
    /// It looks bad, but so do too many others: it is left as it is.
    Held(Cause),
    /// Quarantined, cordoned or tainted.
    Sick(Cause),
}

pub struct Slot<'a> {
    pub view: &'a NodeView<'a>,
    pub replica: Option<&'a ModelReplica>,
    /// Oldest first, terminating ones too.
    pub pods: Vec<&'a PodView<'a>>,
    pub labelled: bool,
    pub matches_selector: bool,
    pub selected: bool,
    pub untolerated: Option<&'a Taint>,
    /// Whether any replica of this server answers probes. If none does, silence means nothing.
    probes_work: bool,

    pub health: Health,
    /// Off or cut off at this moment, whatever its pods' status still says.
    pub dead: bool,
    pub quarantine: Option<Quarantine>,
    /// Why its pod does not serve as it should.
    pub trouble: Option<Cause>,
    /// Out of traffic for a swap.
    pub withdrawn: bool,
    pub next: ModelReplicaSpec,
}

/// A slot for each node that is selected or still holds something of the server's.
pub fn gather<'a>(observed: &'a Observed<'a>) -> Vec<Slot<'a>> {
    let (server, spec) = (observed.server.name_any(), &observed.server.spec);
    let label = labels::placement(&observed.server.namespace().unwrap_or_default(), &server);
    let replicas: BTreeMap<_, _> = observed.replicas.iter().map(|&r| (r.spec.node.as_str(), r)).collect();
    let mut pods: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for view in &observed.pods {
        pods.entry(&view.pod.node).or_default().push(view);
    }
    let probes_work = observed.pods.iter().any(|view| view.probe.contact == Contact::Answering);

    let slot = |view: &'a NodeView<'a>| {
        let node = view.node;
        let replica = replicas.get(node.name.as_str()).copied();
        let mut pods = pods.remove(node.name.as_str()).unwrap_or_default();
        pods.sort_by_key(|view| (view.pod.created, &view.pod.name));
        let labelled = node.labels.contains_key(&label);
        let matches_selector =
            spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value));
        if !matches_selector && replica.is_none() && pods.is_empty() && !labelled {
            return None;
        }
        // The label keeps the choice of a node whose ModelReplica was lost.
        let next = replica.map(|replica| replica.spec.clone()).unwrap_or_else(|| ModelReplicaSpec {
            server: server.clone(),
            node: node.name.clone(),
            placed: labelled,
            daemon_pod: labelled,
            traffic: labelled,
            ..Default::default()
        });
        let untolerated = untolerated(&node.taints, &spec.tolerations);
        let runs_here = next.placed && pods.iter().any(|view| !view.pod.terminating);
        Some(Slot {
            selected: matches_selector
                && untolerated.is_none_or(|taint| runs_here && taint.effect == "NoSchedule"),
            quarantine: replica.and_then(|replica| replica.status.as_ref()?.quarantine.clone()),
            health: Health::Good,
            dead: false,
            trouble: None,
            withdrawn: false,
            view,
            replica,
            pods,
            labelled,
            matches_selector,
            untolerated,
            probes_work,
            next,
        })
    };
    observed.nodes.iter().filter_map(slot).collect()
}

/// The strongest taint that would keep a pod off the node.
fn untolerated<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule" && !DERIVED_TAINTS.contains(&taint.key.as_str()))
        .filter(|taint| !tolerations.iter().any(|toleration| tolerates(toleration, taint)))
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

impl<'a> Slot<'a> {
    pub fn name(&self) -> &'a str {
        &self.view.node.name
    }

    pub fn status(&self) -> Option<&'a ModelReplicaStatus> {
        self.replica?.status.as_ref()
    }

    pub fn agent(&self) -> Option<&'a AgentStatus> {
        self.status()?.agent.as_ref()
    }

    /// Its quarantine, unless that is only the record of one that has ended.
    pub fn active_quarantine(&self) -> Option<&Quarantine> {
        self.quarantine.as_ref().filter(|quarantine| !quarantine.released)
    }

    pub fn is_sick(&self) -> bool {
        matches!(self.health, Health::Sick(_))
    }

    /// A replica that is meant to stay, on a node that is fit for it.
    pub fn is_good(&self) -> bool {
        self.next.placed && self.selected && !self.is_sick()
    }

    pub fn live_pods(&self) -> impl DoubleEndedIterator<Item = &'a PodView<'a>> {
        self.pods.iter().copied().filter(|view| !view.pod.terminating)
    }

    /// The newest pod that is ready, or else the newest.
    pub fn pod(&self) -> Option<&'a PodView<'a>> {
        self.live_pods().rfind(|view| view.pod.ready).or_else(|| self.live_pods().next_back())
    }

    pub fn pod_with(&self, hash: &str) -> Option<&'a PodView<'a>> {
        self.live_pods().rfind(|view| view.pod.hash == hash)
    }

    pub fn is_ready_with(&self, hash: &str) -> bool {
        !self.dead && self.pod_with(hash).is_some_and(|view| view.pod.ready)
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

    /// The failure of the very config that it was given, and not of an earlier one.
    pub fn failure(&self) -> Option<&'a Failure> {
        let config = &self.next.config;
        let failure = self.report()?.failure.as_ref()?;
        (failure.revision == config.revision && failure.attempt == config.attempt).then_some(failure)
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        let agent_cannot_write =
            || self.refusal().is_some_and(|cause| cause.reason == FailureReason::DiskFailure.to_string());
        self.failure().is_some_and(|failure| failure.reason.fault() == fault)
            || (fault == Fault::Node && agent_cannot_write())
    }

    /// Why the agent has not given the node its static pod, or that pod its config.
    pub fn refusal(&self) -> Option<&'a Cause> {
        let agent = self.agent()?;
        agent
            .refusal
            .as_ref()
            .filter(|_| agent.pod_hash == self.next.static_pod.as_ref().map(PodSettings::hash))
    }

    /// Ready, as far as Kubernetes and the node's health say.
    pub fn is_up(&self) -> bool {
        self.next.placed && !self.dead && self.pod().is_some_and(|view| view.pod.ready)
    }

    /// Up, with nothing to suggest otherwise.
    pub fn may_serve(&self) -> bool {
        self.is_up()
            && match self.contact() {
                Contact::Untried => true,
                Contact::Answering => self.serving().is_some(),
                Contact::Refusing | Contact::Silent { .. } => !self.probes_work,
            }
    }

    /// Up, on the best evidence to be had. Another replica may be given up for one that is.
    pub fn serves(&self) -> bool {
        self.will_serve() && self.contact() != Contact::Untried
    }

    /// It may serve, from a pod that is to stay.
    pub fn will_serve(&self) -> bool {
        self.may_serve() && self.pod().is_some_and(|view| self.keeps(view.pod))
    }

    /// Whether the pod is to stay. A mirror gives no sign that its pod is being removed.
    pub fn keeps(&self, pod: &ServerPod) -> bool {
        match pod.mode {
            Mode::DaemonSet => self.next.daemon_pod,
            Mode::StaticPod => self
                .next
                .static_pod
                .as_ref()
                .is_some_and(|wanted| wanted.hash() == pod.hash || self.refusal().is_some()),
        }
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

/// Counts of the good replicas, taken once, so that each slot can ask about the others in constant time.
#[derive(Clone, Copy)]
pub struct Cover {
    good: usize,
    serving: usize,
    maybe_serving: usize,
}

impl Cover {
    pub fn of(slots: &[Slot]) -> Self {
        let good = || slots.iter().filter(|slot| slot.is_good());
        Self {
            good: good().count(),
            serving: good().filter(|slot| slot.serves()).count(),
            maybe_serving: good().filter(|slot| slot.may_serve()).count(),
        }
    }

    pub fn has_others(self, slot: &Slot) -> bool {
        self.good > usize::from(slot.is_good())
    }

    pub fn others_may_serve(self, slot: &Slot) -> bool {
        self.maybe_serving > usize::from(slot.is_good() && slot.may_serve())
    }

    pub fn others_serve(self, slot: &Slot) -> bool {
        self.serving > usize::from(slot.is_good() && slot.serves())
    }
}
