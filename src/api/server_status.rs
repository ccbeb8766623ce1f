//! What the operator reports about a ModelServer, and what it remembers of its rollouts.
//!
//! No model address is kept here, since it may carry a signature.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PodSettings;
use crate::contract::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelServerStatus {
    pub observed_generation: i64,
    /// Ready, UpToDate, Reconciling, Stalled and Degraded.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The most pressing of the conditions' messages.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Nodes that hold a replica.
    pub replicas: i32,
    pub wanted_replicas: i32,
    /// Replicas that answer behind the Service.
    pub ready_replicas: i32,
    /// Healthy replicas that serve the wanted revision from the wanted pod.
    pub updated_replicas: i32,
    /// The pods' label selector, for autoscalers.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: String,
    /// The last revision that reached every healthy replica.
    #[serde(skip_serializing_if = "is_default")]
    pub serving_revision: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub wanted_revision: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: RolloutRecord,
}

impl ModelServerStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

/// Why something is as it is: a word to match on, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    #[must_use]
    pub fn on_node(&self, node: &str) -> Self {
        Self::new(&self.reason, format!("node {node}: {}", self.message))
    }
}

/// The operator's memory of where the rollouts stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutRecord {
    #[serde(skip_serializing_if = "is_default")]
    pub settled: Option<Settled>,
    #[serde(skip_serializing_if = "is_default")]
    pub trial: Option<Trial>,
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Option<Turn>,
    /// Memory has proved too small for two revisions at once.
    #[serde(skip_serializing_if = "is_default")]
    pub unload_first: bool,
    /// The last pod settings that became ready on every healthy node.
    #[serde(skip_serializing_if = "is_default")]
    pub settled_pod: Option<PodSettings>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod_stall: Option<Stall>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod_target: Option<PodTarget>,
}

/// The pod that every node should have now. Warnings from before `since` were about another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTarget {
    pub hash: String,
    pub since: MicroTime,
}

/// The last good revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settled {
    pub revision: String,
    /// Of the whole config, to tell a true copy of it from an edited one.
    pub fingerprint: String,
    pub pins: Vec<Pin>,
}

/// What the first node found at a model's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    pub name: String,
    pub sha256: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_version: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stateful: bool,
}

/// A revision on its way to the replicas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub revision: String,
    /// Empty until one node has served the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Vec<Pin>,
    /// Nodes that could not try it, through no fault of the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed_over: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
}

/// The one replica that is swapping out of traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    pub node: String,
    pub since: MicroTime,
}

/// A failure that holds until what was tried changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stall {
    /// A fingerprint of what was tried.
    pub attempt: String,
    pub cause: Cause,
    pub since: MicroTime,
}
