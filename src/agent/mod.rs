//! The operator's hands on one node: it turns the node's ModelReplicas into static pods.
//!
//! Each pass observes a replica's files, plans, and writes only what differs. A [`record::Record`]
//! on the node's disk says which manifest should be in place, so a pass that a power cut ends is
//! finished by the next.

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
use folders::Folders;
use key::Key;
use plan::Word;
use replica::Replica;
use secrets::Secrets;
use watch::Watch;

const FIELD_MANAGER: &str = "modelet-agent";
const PASS_WHILE_CHANGING: Duration = Duration::from_secs(1);
/// An idle pass only reads, and finds files that were damaged or removed by hand.
const PASS_WHILE_IDLE: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the administrator chose.
pub struct Settings {
    pub node: String,
    pub server_image: String,
    pub policy: StaticPolicy,
    pub manifest_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Must be in memory, so that it takes writes when the disk does not.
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
        prober: reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .timeout(PROBE_TIMEOUT)
            .build()?,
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
    assigned: Watch<ModelReplica>,
    secrets: Secrets,
    replicas: BTreeMap<Key, Replica>,
}

impl Agent {
    /// Returns whether everything is at rest.
    async fn pass(&mut self) -> bool {
        let listed = self.assigned.objects().ok();
        let assigned: BTreeMap<_, _> =
            listed.iter().flatten().filter_map(|object| Some((Key::of(object)?, &**object))).collect();
        let mut keys = folders::keys_on_node(&self.settings);
        keys.extend(assigned.keys().cloned());
        self.replicas.retain(|key, _| keys.contains(key));

        let mut at_rest = true;
        let mut reports = Vec::new();
        for key in keys {
            let object = assigned.get(&key).copied();
            let word = if listed.is_some() { Word::from(object) } else { Word::Unknown };
            let replica = self
                .replicas
                .entry(key.clone())
                .or_insert_with(|| Replica::new(Folders::new(&self.settings, key)));
            let outcome = replica.pass(&self.settings, word, &mut self.secrets, &self.prober).await;
            at_rest &= outcome.at_rest;
            reports.extend(object.map(|object| (object, outcome.refusal)));
        }
        self.secrets.forget_unused();
        let reports = reports.into_iter().map(|(object, refusal)| self.report(object, refusal));
        futures::future::join_all(reports).await;
        at_rest
    }

    async fn report(&self, object: &ModelReplica, refusal: Option<Cause>) {
        let status = AgentStatus {
            image: self.settings.server_image.clone(),
            pod_hash: object.spec.static_pod.as_ref().map(|pod| pod.hash()),
            refusal,
            contract_version: crate::contract::VERSION,
        };
        if object.status.as_ref().and_then(|status| status.agent.as_ref()) == Some(&status) {
            return;
        }
        let patch = Patch::Apply(json!({
            "apiVersion": ModelReplica::api_version(&()),
            "kind": ModelReplica::kind(&()),
            "status": {"agent": status},
        }));
        let api =
            Api::<ModelReplica>::namespaced(self.client.clone(), &object.namespace().unwrap_or_default());
        let (name, params) = (object.name_any(), PatchParams::apply(FIELD_MANAGER).force());
        match tokio::time::timeout(REPORT_TIMEOUT, api.patch_status(&name, &params, &patch)).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!(replica = name, %error, "cannot report status"),
            Err(error) => tracing::warn!(replica = name, %error, "cannot report status"),
        }
    }
}
