//! The node agent, which turns its node's ModelReplicas into static pods.
//!
//! Each pass observes a replica's files, plans, and writes only what differs. A [`record::Record`]
//! on the node's disk says which manifest should be in place, so a pass that a power cut ends is
//! finished by the next.

mod assignment;
mod durable;
mod folders;
mod key;
mod plan;
mod record;
mod replica;
mod secrets;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;

use crate::api::{AgentStatus, Cause, ModelReplica, StaticPolicy};
use crate::{contract, status_client};
use assignment::{Assignment, Desired, RawReplica};
use folders::Folders;
use key::Key;
use replica::StaticReplica;
use secrets::Secrets;
use watch::Watch;

const FIELD_MANAGER: &str = "modelet-agent";
const PASS_WHILE_CHANGING: Duration = Duration::from_secs(1);
/// An idle pass only reads, and finds files that were damaged or removed by hand.
const PASS_WHILE_IDLE: Duration = Duration::from_secs(10);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the administrator chose.
pub struct Settings {
    pub node: String,
    pub server_image: String,
    pub policy: StaticPolicy,
    pub manifest_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Must be in memory, so that it can be written when the disk cannot.
    pub run_dir: PathBuf,
    pub cache_limit_bytes: u64,
    /// How long a new pod may stay silent.
    pub start_timeout: Duration,
}

/// Runs until the process is stopped. Only setting up can fail.
pub async fn run(client: Client, settings: Settings) -> Result<(), reqwest::Error> {
    let changed = Arc::new(Notify::new());
    let on_this_node = format!("spec.node={}", settings.node);
    let mut agent = Agent {
        assigned: Watch::start(Api::all(client.clone()), &on_this_node, changed.clone()),
        secrets: Secrets::new(client.clone(), changed.clone()),
        prober: status_client::client()?,
        replicas: BTreeMap::new(),
        client,
        settings,
    };
    tracing::info!(node = agent.settings.node, "the agent has started");
    loop {
        let pause = if agent.pass().await { PASS_WHILE_IDLE } else { PASS_WHILE_CHANGING };
        tokio::select! {
            () = changed.notified() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

struct Agent {
    client: Client,
    settings: Settings,
    prober: reqwest::Client,
    assigned: Watch<RawReplica>,
    secrets: Secrets,
    replicas: BTreeMap<Key, StaticReplica>,
}

impl Agent {
    /// Returns whether every replica is idle, with no change under way.
    async fn pass(&mut self) -> bool {
        let listed = self.assigned.objects();
        let absent = if listed.is_ok() { Desired::Gone } else { Desired::Unknown };
        let assignments = listed.into_iter().flatten().filter_map(Assignment::read);
        let assigned: BTreeMap<_, _> =
            assignments.map(|assignment| (assignment.key.clone(), assignment)).collect();
        let mut keys = folders::keys_on_node(&self.settings);
        keys.extend(assigned.keys().cloned());
        self.replicas.retain(|key, _| keys.contains(key));

        let mut is_idle = true;
        let mut reports = Vec::new();
        for key in keys {
            let assignment = assigned.get(&key);
            let desired = assignment.map_or(absent, Assignment::desired);
            let replica = self
                .replicas
                .entry(key.clone())
                .or_insert_with(|| StaticReplica::new(Folders::new(&self.settings, key)));
            let outcome = replica.pass(&self.settings, desired, &mut self.secrets, &self.prober).await;
            is_idle &= outcome.is_idle;
            reports.extend(assignment.map(|assignment| (assignment, outcome.refusal)));
        }
        self.secrets.forget_unused();
        let reports = reports.into_iter().map(|(assignment, refusal)| self.report(assignment, refusal));
        futures::future::join_all(reports).await;
        is_idle
    }

    async fn report(&self, assignment: &Assignment, refusal: Option<Cause>) {
        let status = AgentStatus {
            image: self.settings.server_image.clone(),
            pod_hash: assignment.pod_hash(),
            refusal,
            contract_version: contract::VERSION,
        };
        if assignment.reported().as_ref() == Some(&status) {
            return;
        }
        let patch = Patch::Apply(json!({
            "apiVersion": ModelReplica::api_version(&()),
            "kind": ModelReplica::kind(&()),
            "status": {"agent": status},
        }));
        let api = Api::<RawReplica>::namespaced(self.client.clone(), assignment.key.namespace());
        let (name, params) = (assignment.raw.name_any(), PatchParams::apply(FIELD_MANAGER).force());
        match tokio::time::timeout(REPORT_TIMEOUT, api.patch_status(&name, &params, &patch)).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!(replica = name, %error, "cannot report status"),
            Err(error) => tracing::warn!(replica = name, %error, "cannot report status"),
        }
    }
}
