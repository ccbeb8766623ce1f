//! The two resources, their labels and reasons, and the pods that they stand for.

mod cron;
mod duration;
mod guard;
mod history;
pub mod labels;
mod model_replica;
mod model_server;
mod node_expression;
pub mod platform;
pub mod pod;
mod pod_options;
mod pod_settings;
mod promotion;
pub mod reason;
#[cfg(test)]
mod released_tests;
mod resources;
mod rollout_record;
mod rollout_spec;
mod server_status;
mod static_policy;
mod window;

pub use duration::Period;
pub use guard::{GuardImage, GuardSettings};
pub use history::{HISTORY_FILE, HistoryEntry, KeptRevisions, Outcome, RevisionSpec};
pub use model_replica::{
    AgentStatus, ModelReplica, ModelReplicaSpec, ModelReplicaStatus, Quarantine, ReplicaState,
};
pub use model_server::{
    Mode, ModelServer, ModelServerSpec, ModelSpec, NodeProblems, ServiceTraffic, ServiceType,
};
pub use node_expression::NodeExpression;
pub use pod_options::PodOptions;
pub use pod_settings::PodSettings;
pub use promotion::Promotion;
pub use resources::{Footprint, Resources, parse_quantity};
pub use rollout_record::{
    Candidate, NodeSince, Phase, Pin, PodTarget, Probation, ProbationCrash, ProgressMark, RolloutRecord,
    Settled, Stall,
};
pub use rollout_spec::{RolloutSpec, Stage};
pub use server_status::{Cause, ModelServerStatus};
pub use static_policy::StaticPolicy;
pub use window::{Window, WindowState};
#[cfg(test)]
pub use {resources::Quantity, rollout_spec::Hold};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use kube::runtime::watcher;
use sha2::{Digest, Sha256};

pub fn crds() -> [CustomResourceDefinition; 2] {
    [model_server::crd(), ModelReplica::crd()]
}

/// Whether a watch has expired. That is normal after a quiet spell, and the watcher then lists again by
/// itself.
pub fn is_expired_watch(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::WatchError(status) if status.code == http::StatusCode::GONE)
}

/// A short name for a value's content. Revisions and pods are named by it, so a change to how a
/// value serializes would roll every fleet on upgrade.
pub fn fingerprint(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_vec(value).expect("API types have only string keys");
    hex::encode(&Sha256::digest(json)[..5])
}
