//! The operator's decision about one ModelServer on one node, and what came of it.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, PodSettings, fingerprint};
use crate::contract::{Config, Peers, is_default};

const MAX_NAME_LENGTH: usize = 253;

/// Written by the operator alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "modelet.dev",
    version = "v1alpha1",
    kind = "ModelReplica",
    namespaced,
    shortname = "mrep",
    category = "modelet",
    doc = "One ModelServer on one node. The operator writes it.",
    status = "ModelReplicaStatus",
    derive = "PartialEq",
    selectable = ".spec.node",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.node"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Traffic", type_ = "boolean", json_path = ".status.inTraffic"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"),
    printcolumn(name = "Engine", type_ = "string", json_path = ".status.engine"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct ModelReplicaSpec {
    pub server: String,
    pub node: String,
    /// Whether the node holds a replica. If not, this is only the record of its quarantine.
    pub placed: bool,
    /// Whether the replica belongs behind the Service.
    pub traffic: bool,
    /// Whether the DaemonSet should have a pod here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub daemon_pod: bool,
    /// The static pod that the agent should run here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub static_pod: Option<PodSettings>,
    /// What to serve. It has no models until a canary has served the first revision.
    pub config: Config,
    /// The static pod's peers file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peers: Option<Peers>,
}

impl ModelReplicaSpec {
    /// A ModelServer's name has no dot, so no two pairs share a name.
    pub fn object_name(&self) -> String {
        let name = format!("{}.{}", self.server, self.node);
        if name.len() <= MAX_NAME_LENGTH {
            name
        } else {
            format!("{}.{}", self.server, fingerprint(&self.node))
        }
    }
}

/// The agent writes `agent`, and the operator writes the rest. No field has a default in the schema,
/// because a default would make each of them write the other's fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelReplicaStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<ReplicaState>,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The revision that it serves.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub engine: Option<String>,
    /// Whether it has a ready pod behind the Service.
    #[serde(skip_serializing_if = "is_default")]
    pub in_traffic: Option<bool>,
    /// Since when it has had no pod, though it should have one.
    #[serde(skip_serializing_if = "is_default")]
    pub without_pod_since: Option<MicroTime>,
    /// Whether a probe has ever been answered here. Until then, silence proves nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub reached: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub quarantine: Option<Quarantine>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<AgentStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaState {
    Starting,
    Serving,
    Swapping,
    Failing,
    Quarantined,
    Leaving,
    Recovered,
}

/// A node's history of problems. It outlasts the quarantine, so that a relapse is known as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quarantine {
    pub cause: Cause,
    pub since: MicroTime,
    #[serde(default, skip_serializing_if = "is_default")]
    pub clear_since: Option<MicroTime>,
    /// When the quarantine ends, if the node stays clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<MicroTime>,
    /// A fingerprint of the annotation modelet.dev/end-quarantine, as the operator last saw it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end_request: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub relapses: u32,
}

/// What the node's agent made of `spec.staticPod`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// The server image that the agent has on its node and will run.
    pub image: String,
    /// The hash of the `spec.staticPod` that this status is about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_hash: Option<String>,
    /// Why that pod does not run, and what to change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Cause>,
    /// The agent's contract version, which says what a config may ask of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub contract_version: u32,
}
