//! Carries out a plan. Traffic comes first and waits for nothing else, and what the next plan must
//! remember is written before what depends on it.

mod dry_run;
mod objects;
mod owned;
mod writer;

use std::future::Future;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::{DeleteParams, Patch, PostParams};
use serde_json::{Value, json};

use super::observe::{Key, Store, Watched};
use super::plan::{Notice, Plan, PodRef, ReplicaChange, ReplicaWrite};
use crate::api::{ModelReplica, ModelServer, ModelServerStatus, labels, reason};
use crate::contract::TRAFFIC_OFF;
use objects::object;
pub use owned::Applied;
pub use writer::{Failure, Writer};
use writer::{forced, merged};

/// Of each kind in one pass, so that a large change to one server delays no other's bad node. The
/// writes that were made bring on the next pass.
const MOST_WRITES: usize = 64;
const WRITES_AT_ONCE: usize = 8;

/// The writes for one server.
pub struct Pass<'a> {
    pub writer: &'a Writer,
    pub store: &'a mut Store,
    pub applied: &'a mut Applied,
    pub key: &'a Key,
    pub server: &'a ModelServer,
    pub failures: Vec<Failure>,
}

impl Pass<'_> {
    /// Returns whether every kind of write was reached.
    pub async fn apply(&mut self, plan: Plan) -> bool {
        let changes = plan.changes;
        let more_to_enter = changes.into_traffic.len() > MOST_WRITES;
        self.set_traffic(&changes.into_traffic, labels::TRAFFIC_ON).await;
        // Those that leave may be the last, until the others are in.
        if self.failures.is_empty() && !more_to_enter {
            self.set_traffic(&changes.out_of_traffic, TRAFFIC_OFF).await;
        }
        if let Err(failure) = self.status(&plan.status).await {
            self.failures.push(failure);
            return false;
        }

        // A refused object must not keep the replicas from moving, so the pass goes on.
        let config_map = self.config_map(&plan.config).await;
        let is_foreign =
            matches!(&config_map, Err(Failure::Refused(cause)) if cause.reason == reason::NAME_TAKEN);
        self.failures.extend(config_map.err());
        let service = self.service(plan.service).await;
        self.failures.extend(service.err());
        // The pods would mount the stranger's ConfigMap.
        if !is_foreign {
            let daemon_set = self.daemon_set(plan.daemon_set.as_ref()).await;
            self.failures.extend(daemon_set.err());
        }

        let (writer, key, server) = (self.writer, self.key, self.server);
        let mut notices = plan.notices;
        for (name, notice, written) in
            in_parallel(changes.replicas, |change| write_replica(writer, key, server, change)).await
        {
            match written {
                Ok(Some(replica)) => self.store.record(replica),
                Ok(None) => self.store.forget::<ModelReplica>(&Key::new(&key.namespace, name)),
                Err(failure) => {
                    self.failures.push(failure);
                    continue;
                }
            }
            notices.extend(notice);
        }
        let label = labels::placement(&key.namespace, &key.name);
        let labelled = in_parallel(&changes.node_labels, |(node, wanted)| {
            writer.label_node(node, json!({&label: wanted.then_some("")}))
        });
        self.record_all(labelled.await);
        let annotated = in_parallel(&changes.annotations, |(pod, edits)| {
            writer.patch_pod(key, pod, "annotations", json!(edits))
        });
        self.record_all(annotated.await);
        // No later pass would bring these again, so none is left for one.
        for notices in notices.chunks(MOST_WRITES) {
            in_parallel(notices, |notice| writer.announce(key, server, notice)).await;
        }
        true
    }

    async fn set_traffic(&mut self, pods: &[PodRef], value: &str) {
        let (writer, key) = (self.writer, self.key);
        let patched =
            in_parallel(pods, |pod| writer.patch_pod(key, pod, "labels", json!({labels::TRAFFIC: value})));
        self.record_all(patched.await);
    }

    /// It names the version that was planned for, so a plan from an old spec goes no further.
    async fn status(&mut self, status: &ModelServerStatus) -> Result<(), Failure> {
        if self.server.status.as_ref() != Some(status) {
            let version = self.store.servers.version(self.key).map(|version| version.to_string());
            let patch = Patch::Apply(object::<ModelServer>(
                &self.key.name,
                json!({"resourceVersion": version}),
                "status",
                status,
            ));
            let api = self.writer.api::<ModelServer>(&self.key.namespace);
            let written =
                self.writer.write("ModelServer", api.patch_status(&self.key.name, &forced(), &patch)).await?;
            self.store.record(written);
        }
        Ok(())
    }

    fn record_all<K: Watched>(&mut self, results: Vec<Result<K, Failure>>) {
        for result in results {
            match result {
                Ok(object) => self.store.record(object),
                Err(failure) => self.failures.push(failure),
            }
        }
    }
}

async fn in_parallel<T, F: Future>(
    items: impl IntoIterator<Item = T>,
    write: impl FnMut(T) -> F,
) -> Vec<F::Output> {
    let writes = items.into_iter().take(MOST_WRITES).map(write);
    futures::stream::iter(writes).buffered(WRITES_AT_ONCE).collect().await
}

/// Returns the replica's name, its notice, and the replica as it now is.
async fn write_replica(
    writer: &Writer,
    key: &Key,
    server: &ModelServer,
    ReplicaChange { name, write, notice }: ReplicaChange,
) -> (String, Option<Notice>, Result<Option<ModelReplica>, Failure>) {
    const KIND: &str = "ModelReplica";
    let api = writer.api::<ModelReplica>(&key.namespace);
    let written = async {
        let (spec, status, is_new) = match write {
            ReplicaWrite::Update { spec, status } => (spec, status, false),
            ReplicaWrite::Create { spec, status } => (Some(spec), Some(status), true),
            ReplicaWrite::Delete => {
                return writer
                    .write(KIND, api.delete_opt(&name, &DeleteParams::default()))
                    .await
                    .map(|_| None);
            }
        };
        let spec = spec.map(|spec| {
            (false, object::<ModelReplica>(&name, objects::owned_metadata(server), "spec", spec))
        });
        let status = status.map(|status| (true, object::<ModelReplica>(&name, json!({}), "status", status)));
        // A quarantine is on record before the replica is moved for it.
        let steps = if is_new { [spec, status] } else { [status, spec] };
        let mut replica = None;
        for (is_status, body) in steps.into_iter().flatten() {
            let (params, patch) = (forced(), Patch::Apply(body));
            replica = Some(if is_status {
                writer.write(KIND, api.patch_status(&name, &params, &patch)).await?
            } else {
                writer.write(KIND, api.patch(&name, &params, &patch)).await?
            });
        }
        Ok(replica)
    };
    let written = written.await;
    (name, notice, written)
}

/// Takes the labels of deleted servers off the nodes. Returns whether none is left.
pub async fn sweep_node_labels(writer: &Writer, store: &mut Store) -> bool {
    let orphans = store.orphaned_labels();
    let removals = in_parallel(&orphans, |(node, labels)| {
        writer.label_node(node, labels.iter().map(|label| (label.clone(), Value::Null)).collect())
    });
    for result in removals.await {
        match result {
            Ok(node) => store.record(node),
            Err(failure) => {
                tracing::warn!(%failure, "cannot remove a deleted ModelServer's label from a node")
            }
        }
    }
    orphans.is_empty()
}

impl Writer {
    /// A merge patch, since an apply would bring back a node that has just been deleted.
    async fn label_node(&self, node: &str, labels: Value) -> Result<Node, Failure> {
        let (api, patch) = (Api::<Node>::all(self.client.clone()), json!({"metadata": {"labels": labels}}));
        self.write("Node", api.patch(node, &merged(), &Patch::Merge(patch))).await
    }

    async fn patch_pod(&self, server: &Key, pod: &PodRef, map: &str, entries: Value) -> Result<Pod, Failure> {
        let (api, patch) =
            (self.api::<Pod>(&server.namespace), json!({"metadata": {"uid": pod.uid, map: entries}}));
        self.write("Pod", api.patch(&pod.name, &merged(), &Patch::Merge(patch))).await
    }

    /// A lost event is not sent again: the log, the metric and the status have the same news.
    async fn announce(&self, key: &Key, server: &ModelServer, notice: &Notice) {
        let (reason, message) = (&notice.cause.reason, &notice.cause.message);
        if notice.kind.is_warning() {
            tracing::warn!(server = %key, reason, "{message}");
        } else {
            tracing::info!(server = %key, reason, "{message}");
        }
        self.metrics.count(key, notice);
        let (api, event) = (
            self.api::<Event>(&key.namespace),
            objects::event(server, notice, &self.identity, Timestamp::now()),
        );
        if let Err(failure) = self.write("Event", api.create(&PostParams::default(), &event)).await {
            tracing::warn!(server = %key, %failure, "cannot record the event");
        }
    }
}
