//! What the planner is told: a ModelServer and the little of the cluster that bears on it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;

use crate::api::{
    Cause, Footprint, GuardImage, KeptRevisions, Mode, ModelReplica, ModelServer, StaticPolicy,
};
use crate::contract::{Config, FailureReason, Progress, Status};

pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

/// An event's note holds 1024 bytes.
const LONGEST_MESSAGE: usize = 1000;

/// Cuts another program's message to a length that keeps our objects small.
pub fn abridged(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}

pub struct Observed<'a> {
    pub policy: &'a Policy,
    pub server: &'a ModelServer,
    /// In order of name.
    pub nodes: Vec<NodeView<'a>>,
    pub replicas: Vec<&'a ModelReplica>,
    pub pods: Vec<PodView<'a>>,
    pub guards: Vec<&'a GuardPod>,
    /// The guards that the API server refused, by name.
    pub guard_refusals: Option<&'a BTreeMap<String, GuardRefusal>>,
    /// Whether a quota refuses a replica of any server in the namespace, for lack of what guards use.
    pub replica_lacks_quota: bool,
    /// Warnings about this server's pods by name, and about its DaemonSet under the empty name.
    pub warnings: BTreeMap<&'a str, &'a Warning>,
    /// What the ConfigMap holds, which someone may have edited.
    pub stored_config: Option<Config>,
    pub stored_revisions: Option<&'a KeptRevisions>,
    /// Whether the Service is open beyond the cluster now.
    pub exposed: bool,
    /// The answer to [`super::Plan::wants_dry_run`].
    pub admission: Option<Admission>,
    /// Why the last plan could not be carried out.
    pub obstacle: Option<Cause>,
}

/// What the administrator set for every ModelServer.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub image: String,
    /// The operator's own image, since the servers' may be of a release that has no guards.
    pub guard_image: String,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    /// Those that the image was built for. Empty means any.
    pub architectures: Vec<String>,
    pub static_pods: StaticPolicy,
    /// The node that the operator runs on. A probe answered there does not show that the network works.
    pub own_node: Option<String>,
}

impl Policy {
    pub fn guard_image(&self) -> GuardImage {
        GuardImage {
            name: self.guard_image.clone(),
            pull_policy: self.image_pull_policy.clone(),
            pull_secrets: self.image_pull_secrets.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    /// Under a ResourceQuota, a dry run shows only that one more pod would be admitted.
    Admitted {
        under_quota: bool,
    },
    Refused(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub conditions: Vec<NodeCondition>,
    /// `NetworkUnavailable` says only that the network plugin's own pod is down, as it is for an upgrade.
    pub network_plugin_down: bool,
    pub allocatable: Footprint,
    pub kubelet: Option<SocketAddr>,
}

impl Node {
    /// Whether a new pod could start here.
    pub fn is_ready(&self) -> bool {
        self.has_condition("Ready", "True") && !self.has_condition(NETWORK_UNAVAILABLE, "True")
    }

    fn has_condition(&self, kind: &str, status: &str) -> bool {
        self.conditions.iter().any(|condition| condition.kind == kind && condition.status == status)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCondition {
    pub kind: String,
    pub status: String,
    pub since: Timestamp,
}

/// A Warning event, which Kubernetes counts up when it repeats.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub reason: String,
    pub message: String,
    pub count: u32,
    pub first: Timestamp,
    pub last: Timestamp,
}

pub struct NodeView<'a> {
    pub node: &'a Node,
    /// The room that other pods leave. This server's own pods are not subtracted, and nor is any guard.
    pub free: Footprint,
    /// How many guards of all servers are there.
    pub guards: usize,
    pub taken_ports: Vec<i32>,
    pub warnings: Vec<&'a Warning>,
}

/// A DaemonSet pod or a mirror pod of a ModelServer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerPod {
    pub name: String,
    pub uid: String,
    /// The pod UID that the container sees. For a mirror pod, that is the UID of its static pod.
    pub identity: String,
    /// The UID of the ModelServer that a static pod was made for, if its manifest says.
    pub owner: Option<String>,
    pub node: String,
    pub mode: Mode,
    pub hash: String,
    pub footprint: Footprint,
    pub created: Timestamp,
    pub terminating: bool,
    /// Whether its container has ever run.
    pub started: bool,
    pub ready: bool,
    pub status_address: Option<SocketAddr>,
    pub in_traffic: bool,
    pub config_annotation: Option<String>,
    pub config_sent: Option<Timestamp>,
    pub peers_annotation: Option<String>,
    /// Why it does not start.
    pub blocked: Option<Cause>,
    /// The last time that its process died. A restart of the node does not count.
    pub crash: Option<Crash>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub cause: Cause,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuardPod {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub created: Timestamp,
    /// When it was evicted or deleted. It runs on until its grace period ends.
    pub evicted: Option<Timestamp>,
    pub running: bool,
    /// The kubelet refused or ended it, and will not start it again.
    pub failed: bool,
    /// Why it does not start.
    pub blocked: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardRefusal {
    pub message: String,
    pub at: Timestamp,
}

pub struct PodView<'a> {
    pub pod: &'a ServerPod,
    pub probe: &'a Probe,
}

/// What the operator's probes last learned of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    pub contact: Contact,
    pub contact_since: Timestamp,
    pub report: Option<Status>,
    /// When the report's failure first appeared.
    pub failure_since: Timestamp,
    /// When the report's progress last changed.
    pub progress_since: Timestamp,
    /// When the report last changed from in traffic to out of it, or back.
    pub traffic_since: Timestamp,
}

impl Probe {
    /// Takes in the result of one probe. Returns whether anything changed.
    pub fn record(&mut self, contact: Contact, report: Option<Status>, at: Timestamp) -> bool {
        if (contact, &report) == (self.contact, &self.report) {
            return false;
        }
        // The message is left out, as it may differ at each retry of the same failure.
        fn failure(report: &Option<Status>) -> Option<(&str, u32, FailureReason)> {
            let failure = report.as_ref()?.failure.as_ref()?;
            Some((&failure.revision, failure.attempt, failure.reason))
        }
        fn progress(report: &Option<Status>) -> Option<&Progress> {
            report.as_ref()?.progress.as_ref()
        }
        if contact != self.contact {
            self.contact_since = at;
        }
        if failure(&report) != failure(&self.report) {
            self.failure_since = at;
        }
        if progress(&report) != progress(&self.report) {
            self.progress_since = at;
        }
        let in_traffic = |report: &Option<Status>| report.as_ref().map(|report| report.in_traffic);
        if in_traffic(&report) != in_traffic(&self.report) {
            self.traffic_since = at;
        }
        (self.contact, self.report) = (contact, report);
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Contact {
    #[default]
    Untried,
    Answering,
    /// Something replied, so the node is there, but it was not this pod's server.
    Refusing,
    Silent {
        /// The node's kubelet does not answer either, although another node's kubelet does.
        host_down: bool,
    },
}
