//! A ModelServer's recent revisions. Its status has their digests and outcomes. Their addresses may carry
//! signatures, so those are kept in its ConfigMap.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, ModelSpec, Pin};
use crate::contract::{Config, is_default};

/// The ConfigMap's key for [`KeptRevisions`], as JSON.
pub const HISTORY_FILE: &str = "history.json";

/// One rollout of one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    pub revision: String,
    pub started: MicroTime,
    /// When it reached its outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<MicroTime>,
    pub outcome: Outcome,
    /// Why it stalled or was rolled back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Cause>,
    /// What the canary compared it on, and the result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub comparison: Option<String>,
    /// Empty if its models were never fetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Vec<Pin>,
}

impl HistoryEntry {
    pub fn begun(revision: String, started: MicroTime) -> Self {
        let outcome = Outcome::RollingOut;
        Self { revision, started, outcome, ended: None, cause: None, comparison: None, pins: Vec::new() }
    }
}

// The variants have plain comments, since doc comments would turn the schema's enum into a oneOf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    RollingOut,
    // It reached every healthy replica.
    Settled,
    // It failed on the canary.
    Stalled,
    // It failed after it had begun to answer callers.
    RolledBack,
    // The spec changed before it was settled.
    Abandoned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptRevisions {
    /// The specs of the revisions in the status's history.
    pub specs: Vec<RevisionSpec>,
    /// The config of the previous revision, to which a failed probation returns.
    pub previous: Option<Config>,
}

/// What to put back into a ModelServer to ask for a revision again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionSpec {
    pub revision: String,
    pub models: Vec<ModelSpec>,
    /// The annotation modelet.dev/reload.
    pub reload: Option<String>,
}
