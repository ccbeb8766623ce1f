//! What the operator asks of this node, read from a ModelReplica that a later release may have written.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::key::Key;
use crate::api::{AgentStatus, Cause, ModelReplica, ModelReplicaSpec, PodSettings};
use crate::contract::{self, FailureReason};

/// An unparsed ModelReplica, so that one which this agent cannot parse does not fail the whole list or
/// watch.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = ModelReplica)]
pub struct RawReplica {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

pub struct Assignment {
    pub key: Key,
    pub raw: Arc<RawReplica>,
    /// The spec, or why this agent cannot apply all of it.
    spec: Result<ModelReplicaSpec, Cause>,
}

/// What should become of a replica, as far as the API server has said.
#[derive(Clone, Copy)]
pub enum Desired<'a> {
    /// No list has succeeded since the agent started.
    Unknown,
    Gone,
    Wanted(Wanted<'a>),
    /// The spec needs a later agent. The pod and its config stay as they are, and only the spec's `traffic`
    /// is applied.
    Unsupported {
        owner: Option<&'a str>,
        traffic: bool,
        cause: &'a Cause,
    },
}

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// The ModelServer's UID.
    pub owner: Option<&'a str>,
    pub spec: &'a ModelReplicaSpec,
    pub pod: &'a PodSettings,
    /// The spec as the operator wrote it. The pod's files are copied from this, so that they lose no field
    /// that the pod may know and the agent does not.
    pub raw_spec: &'a Value,
}

impl<'a> Desired<'a> {
    pub fn wanted(self) -> Option<Wanted<'a>> {
        if let Self::Wanted(wanted) = self { Some(wanted) } else { None }
    }
}

impl Assignment {
    /// `None` if its namespace or its server's name cannot be part of a path.
    pub fn read(raw: Arc<RawReplica>) -> Option<Self> {
        let key = Key::new(raw.metadata.namespace.as_deref()?, raw.spec["server"].as_str()?)?;
        let spec = parse(&raw.spec).map_err(|why| Cause::new(FailureReason::ImageTooOld.to_string(), why));
        Some(Self { key, raw, spec })
    }

    pub fn desired(&self) -> Desired<'_> {
        let raw_spec = &self.raw.spec;
        if self.raw.metadata.deletion_timestamp.is_some() || raw_spec["staticPod"].is_null() {
            return Desired::Gone;
        }
        let owner = self.raw.owner_references().first().map(|owner| owner.uid.as_str());
        match &self.spec {
            Ok(spec) => (spec.static_pod.as_ref())
                .map_or(Desired::Gone, |pod| Desired::Wanted(Wanted { owner, spec, pod, raw_spec })),
            Err(cause) => Desired::Unsupported { owner, traffic: raw_spec["traffic"] != false, cause },
        }
    }

    /// The hash of the pod that the spec asks for, by which the operator knows what a report is about.
    pub fn pod_hash(&self) -> Option<String> {
        PodSettings::deserialize(&self.raw.spec["staticPod"]).ok().map(|pod| pod.hash())
    }

    /// What an agent last reported.
    pub fn reported(&self) -> Option<AgentStatus> {
        AgentStatus::deserialize(&self.raw.status["agent"]).ok()
    }
}

fn parse(raw: &Value) -> Result<ModelReplicaSpec, String> {
    let too_old = |why: String| format!("the agent cannot apply this spec: {why}");
    let spec =
        ModelReplicaSpec::deserialize(raw).map_err(|error| too_old(format!("{error}; upgrade the agent")))?;
    contract::check_version(spec.config.min_contract_version).map_err(|error| too_old(error.to_string()))?;

    // The agent renders the pod itself, so a setting that it does not know would be lost.
    let mut unknown = None;
    let note = |key: serde_ignored::Path| unknown = Some(key.to_string().replace("?.", ""));
    serde_ignored::deserialize::<_, _, Option<PodSettings>>(&raw["staticPod"], note).ok();
    match unknown {
        None => Ok(spec),
        Some(key) => Err(too_old(format!("it does not know `staticPod.{key}`; upgrade the agent"))),
    }
}
