//! What the operator reports about a ModelServer.
//!
//! No model address is kept here, since it may carry a signature.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RolloutRecord;
use crate::contract::{FailureReason, is_default};

/// What the operator last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelServerStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The conditions Ready, UpToDate, Reconciling, Stalled, Degraded and Guarded.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The most urgent of the conditions' messages.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// How many nodes hold a replica.
    pub replicas: i32,
    /// How many replicas the spec asks for.
    pub wanted_replicas: i32,
    /// How many replicas answer behind the Service.
    pub ready_replicas: i32,
    /// How many healthy replicas have both the models and the pod that the spec asks for.
    pub updated_replicas: i32,
    /// Selects the pods that are in traffic, for autoscalers.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: String,
    /// The last revision that reached every healthy replica.
    #[serde(skip_serializing_if = "is_default")]
    pub serving_revision: Option<String>,
    /// The revision that the spec asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub wanted_revision: Option<String>,
    /// The image that the servers should run. It changes when an upgraded operator takes over.
    #[serde(skip_serializing_if = "is_default")]
    pub wanted_image: Option<String>,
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

    /// Whether it stands for that failure of a server.
    pub fn is(&self, failure: FailureReason) -> bool {
        self.reason == failure.to_string()
    }

    #[must_use]
    pub fn on_node(&self, node: &str) -> Self {
        Self::new(&self.reason, format!("node {node}: {}", self.message))
    }
}
