//! Turns each [`Write`] into requests to the API server.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::{DeleteParams, Patch, PostParams};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::batch::{MAX_IN_FLIGHT, MAX_WRITES_PER_GROUP, Write};
use super::guard::remove_guard;
use super::objects::{self, object};
use super::owned::Applied;
use super::writer::{Failure, Writer, forced, merged};
use crate::api::{ModelReplica, ModelServer, ModelServerStatus, labels};
use crate::contract::TRAFFIC_OFF;
use crate::operator::observe::{Key, OwnedFingerprints, Store, Update, Watched};
use crate::operator::plan::observed::Admission;
use crate::operator::plan::{Notice, PodRef};

/// Sends the writes of one plan. It copies what it needs of the store, which changes meanwhile.
pub struct Sender {
    pub(super) writer: Arc<Writer>,
    pub(super) key: Key,
    pub server: ModelServer,
    /// The resourceVersion of `server`.
    version: Option<u64>,
    pub(super) stored: OwnedFingerprints,
    pub(super) applied: Arc<Mutex<Applied>>,
}

/// What a write that succeeded brings back.
pub enum Reply {
    Nothing,
    /// For the store, so that the next plan need not wait for a watch to show the write.
    Written(Update),
    Admission(Admission),
}

impl Reply {
    pub(super) fn written<K: Watched>(object: K) -> Self {
        Self::Written(Box::new(move |store| store.record(object)))
    }

    pub(super) fn deleted<K: Watched>(key: Key) -> Self {
        Self::Written(Box::new(move |store| store.forget::<K>(&key)))
    }
}

impl Sender {
    /// `None` if the store has no such server.
    pub fn new(writer: Arc<Writer>, store: &Store, key: &Key, applied: Arc<Mutex<Applied>>) -> Option<Self> {
        Some(Self {
            server: store.servers.get(key)?.clone(),
            version: store.servers.version(key),
            stored: store.owned_fingerprints(key),
            key: key.clone(),
            writer,
            applied,
        })
    }

    pub async fn send(&self, write: &Write) -> Result<Reply, Failure> {
        match write {
            Write::Traffic { pod, on } => {
                let value = if *on { labels::TRAFFIC_ON } else { TRAFFIC_OFF };
                self.patch_pod(pod, "labels", json!({labels::TRAFFIC: value})).await
            }
            Write::DryRun(pod) => self.writer.dry_run(&self.key, pod).await.map(Reply::Admission),
            Write::Status(status) => self.status(status).await,
            Write::ConfigMap(config, revisions) => self.config_map(config, revisions).await,
            Write::Service(plan) => self.service(*plan).await,
            Write::DaemonSet(Some(pod)) => self.daemon_set(pod).await,
            Write::DaemonSet(None) => self.delete_daemon_set().await,
            Write::ReplicaSpec { name, spec } => {
                let metadata = objects::owned_metadata(&self.server);
                let patch = Patch::Apply(object::<ModelReplica>(name, metadata, "spec", spec));
                let written =
                    self.writer.write(REPLICA, self.replicas().patch(name, &forced(), &patch)).await?;
                Ok(Reply::written(written))
            }
            Write::ReplicaStatus { name, status } => {
                let patch = Patch::Apply(object::<ModelReplica>(name, json!({}), "status", status));
                let written =
                    self.writer.write(REPLICA, self.replicas().patch_status(name, &forced(), &patch)).await?;
                Ok(Reply::written(written))
            }
            Write::DeleteReplica { name } => {
                self.writer
                    .write(REPLICA, self.replicas().delete_opt(name, &DeleteParams::default()))
                    .await?;
                Ok(Reply::deleted::<ModelReplica>(Key::new(&self.key.namespace, name)))
            }
            Write::NodeLabel { node, wanted } => {
                label_node(&self.writer, &self.key, node, *wanted).await.map(Reply::written)
            }
            Write::Annotations { pod, edits } => self.patch_pod(pod, "annotations", json!(edits)).await,
            Write::NudgeDaemonSet => self.nudge_daemon_set().await,
            Write::Event(notice) => {
                self.announce(notice).await;
                Ok(Reply::Nothing)
            }
            Write::RemoveGuard(guard) => remove_guard(&self.writer, &self.key.namespace, guard).await,
            Write::CreateGuard(guard) => self.create_guard(guard).await,
        }
    }

    fn replicas(&self) -> Api<ModelReplica> {
        self.writer.api(&self.key.namespace)
    }

    /// The request names the version that was planned for, so it fails if the spec has changed since.
    async fn status(&self, status: &ModelServerStatus) -> Result<Reply, Failure> {
        let metadata = json!({"resourceVersion": self.version.map(|version| version.to_string())});
        let patch = Patch::Apply(object::<ModelServer>(&self.key.name, metadata, "status", status));
        let api = self.writer.api::<ModelServer>(&self.key.namespace);
        let written =
            self.writer.write("ModelServer", api.patch_status(&self.key.name, &forced(), &patch)).await?;
        Ok(Reply::written(written))
    }

    /// `map` is "labels" or "annotations".
    async fn patch_pod(&self, pod: &PodRef, map: &str, entries: Value) -> Result<Reply, Failure> {
        let api = self.writer.api::<Pod>(&self.key.namespace);
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, map: entries}}));
        self.writer.write("Pod", api.patch(&pod.name, &merged(), &patch)).await.map(Reply::written)
    }

    /// An event that fails is not sent again, since the log, the metrics and the status say the same.
    async fn announce(&self, notice: &Notice) {
        let (key, reason, message) = (&self.key, &notice.cause.reason, &notice.cause.message);
        if notice.kind.is_warning() {
            tracing::warn!(server = %key, reason, "{message}");
        } else {
            tracing::info!(server = %key, reason, "{message}");
        }
        self.writer.metrics.count(key, notice);
        let api = self.writer.api::<Event>(&key.namespace);
        let event = objects::event(&self.server, notice, &self.writer.identity, Timestamp::now());
        if let Err(failure) = self.writer.write("Event", api.create(&PostParams::default(), &event)).await {
            tracing::warn!(server = %key, %failure, "cannot record the event");
        }
    }
}

const REPLICA: &str = "ModelReplica";

/// Takes a deleted server's placement label off the nodes and removes its guards, at most
/// `MAX_WRITES_PER_GROUP` of each at a call.
pub async fn remove_leftovers(
    writer: &Writer,
    server: &Key,
    nodes: Vec<String>,
    guards: Vec<PodRef>,
) -> Vec<Result<Reply, Failure>> {
    let labels = futures::stream::iter(nodes.into_iter().take(MAX_WRITES_PER_GROUP))
        .map(|node| async move { label_node(writer, server, &node, false).await.map(Reply::written) })
        .buffer_unordered(MAX_IN_FLIGHT);
    let guards = futures::stream::iter(guards.into_iter().take(MAX_WRITES_PER_GROUP))
        .map(|guard| async move { remove_guard(writer, &server.namespace, &guard).await })
        .buffer_unordered(MAX_IN_FLIGHT);
    labels.chain(guards).collect().await
}

/// This is a merge patch, because a server-side apply would recreate a node that has just been deleted.
async fn label_node(writer: &Writer, server: &Key, node: &str, wanted: bool) -> Result<Node, Failure> {
    let label = labels::placement(&server.namespace, &server.name);
    let patch = Patch::Merge(json!({"metadata": {"labels": {label: wanted.then_some("")}}}));
    writer.write("Node", Api::<Node>::all(writer.client.clone()).patch(node, &merged(), &patch)).await
}
