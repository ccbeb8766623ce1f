//! What the operator remembers of a ModelServer's rollouts. It is part of the status, so the next
//! leader goes on from it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, HistoryEntry, PodSettings};
use crate::contract::{Baseline, is_default};

/// The operator's record of the current rollout and of earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutRecord {
    /// How far the wanted revision has come: Pending, Canary, Spreading, Holding, Probation, Settled or Stalled.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// The last revision that reached every healthy replica.
    #[serde(skip_serializing_if = "is_default")]
    pub settled: Option<Settled>,
    /// The revision that served before the settled one. The replicas keep its files, so that they can go
    /// back.
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Option<Settled>,
    #[serde(rename = "trial", skip_serializing_if = "is_default")]
    pub candidate: Option<Candidate>,
    /// The one replica that is out of traffic to swap its models.
    #[serde(rename = "turn", skip_serializing_if = "is_default")]
    pub draining: Option<NodeSince>,
    /// True once memory has proved too small to hold the old and the new revision together.
    #[serde(skip_serializing_if = "is_default")]
    pub unload_first: bool,
    /// The last pod settings that became ready on every healthy node.
    #[serde(skip_serializing_if = "is_default")]
    pub settled_pod: Option<PodSettings>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod_stall: Option<Stall>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod_target: Option<PodTarget>,
    /// Set while a failure would roll the settled revision back to the previous one.
    #[serde(skip_serializing_if = "is_default")]
    pub probation: Option<Probation>,
    /// Crashes of a revision during its probation, which are too few so far to roll it back.
    #[serde(skip_serializing_if = "is_default")]
    pub crashes: Vec<ProbationCrash>,
    /// The last ten rollouts, newest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<HistoryEntry>,
}

// docs/architecture.md has the diagram. The variants have plain comments, since doc comments would
// turn the schema's enum into a oneOf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    // The wanted revision is the last good one.
    Settled,
    // It is new, and may not be tried yet.
    Pending,
    // One replica tries it.
    Canary,
    // The canary serves it, and the other replicas follow in waves.
    Spreading,
    // Every replica of a stage serves it, and the next stage waits.
    Holding,
    // Every replica serves it, and a failure on live requests still rolls it back.
    Probation,
    // It failed, and every replica returns to the last good one.
    Stalled,
}

/// The pod that every node should have now. Warnings from before `since` were about another pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTarget {
    pub hash: String,
    pub since: MicroTime,
}

/// A revision that reached every healthy replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settled {
    pub revision: String,
    /// A fingerprint of the revision's models, which tells a true copy of its config from an edited one.
    pub fingerprint: String,
    pub pins: Vec<Pin>,
    /// It was replaced by a return to an earlier revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probation {
    pub until: MicroTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProbationCrash {
    pub revision: String,
    pub node: String,
    pub at: MicroTime,
    pub cause: Cause,
}

/// What the canary found at a model's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    pub name: String,
    /// A fingerprint of the model's entry in the spec and of modelet.dev/reload. The pin holds while both stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entry: Option<String>,
    pub sha256: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_version: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stateful: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Option<Baseline>,
}

/// The wanted revision, until it is settled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub revision: String,
    /// The stage that it has reached, from 0. The one after the last in the spec is every other node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// The node that tries it first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: Option<NodeSince>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_passed: bool,
    /// When the current stage was finished, while it holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_since: Option<MicroTime>,
    /// Empty until a node has fetched the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Vec<Pin>,
    /// Nodes that could not be the canary, through no fault of the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passed_over: Vec<String>,
    /// The last step forward, from which rollout.deadline is counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<ProgressMark>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    /// The crash that stalled this revision before, while it is tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_crash: Option<Stall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSince {
    pub node: String,
    pub since: MicroTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProgressMark {
    /// How many replicas served the candidate then.
    pub replicas: u32,
    pub at: MicroTime,
}

/// A failure that holds until something changes that could mend it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stall {
    /// A fingerprint of the settings that bear on this failure.
    #[serde(rename = "attempt")]
    pub settings: String,
    pub cause: Cause,
    pub since: MicroTime,
    /// The memory limit under which the server crashed, in bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_limit: Option<i64>,
    /// The revision might fit with the old one unloaded, if another replica served meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_second_replica: bool,
}
