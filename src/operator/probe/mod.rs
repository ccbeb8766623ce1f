//! Asks replicas for their status, with one task for each node.
//!
//! Normally each round asks one of a node's replicas, in turn, which is enough to notice that the node has
//! died. A replica is asked every round while its ModelServer is changing, or while any replica on its node
//! does not answer.

mod ask;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::metrics::Metrics;
use super::observe::{Key, Store, Update};
use super::plan::observed::{Contact, Probe};
use ask::Reply;
pub use ask::client;

const SLOW_ROUND: Duration = Duration::from_secs(1);
const FAST_ROUND: Duration = Duration::from_millis(250);
/// Rounds grow longer on a large fleet, so that the cost of probing has a bound.
const ROUNDS_A_SECOND: u32 = 250;
const NODES_AT_ONCE: usize = 128;
/// How many other nodes' kubelets are tried when a node is silent. If none answers, the operator's own
/// network is blamed.
const REFERENCE_KUBELETS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
struct Target {
    server: Key,
    uid: String,
    identity: String,
    address: SocketAddr,
    kubelet: Option<SocketAddr>,
    /// This is never read. It is here so that a change in readiness, like one in `probe_often`, starts a
    /// round at once.
    ready: bool,
    probe_often: bool,
}

pub struct Prober {
    shared: Arc<Shared>,
    /// Dropping a sender ends its node's task.
    nodes: HashMap<String, watch::Sender<Vec<Target>>>,
}

struct Shared {
    http: reqwest::Client,
    updates: mpsc::Sender<Update>,
    metrics: Arc<Metrics>,
    permits: Semaphore,
    node_count: AtomicUsize,
    /// Kubelets of ready nodes other than the operator's own. An answer from one shows that the operator's
    /// network works.
    reference_kubelets: Mutex<Vec<SocketAddr>>,
}

impl Prober {
    pub fn new(http: reqwest::Client, updates: mpsc::Sender<Update>, metrics: Arc<Metrics>) -> Self {
        let permits = Semaphore::new(NODES_AT_ONCE);
        let shared = Shared {
            http,
            updates,
            metrics,
            permits,
            node_count: AtomicUsize::new(0),
            reference_kubelets: Mutex::default(),
        };
        Self { shared: Arc::new(shared), nodes: HashMap::new() }
    }

    /// Sets which of a server's pods are probed.
    pub fn set_targets(&mut self, store: &Store, server: &Key, probe_often: bool) {
        let mut wanted: BTreeMap<&str, Vec<Target>> = BTreeMap::new();
        let exists = store.servers.get(server).is_some();
        for pod in
            store.pods_of(server).map(|view| view.pod).filter(|pod| exists && pod.started && !pod.terminating)
        {
            let Some(address) = pod.status_address else { continue };
            wanted.entry(&pod.node).or_default().push(Target {
                server: server.clone(),
                uid: pod.uid.clone(),
                identity: pod.identity.clone(),
                kubelet: store.nodes.get(&Key::new("", &pod.node)).and_then(|node| node.kubelet),
                ready: pod.ready,
                address,
                probe_often,
            });
        }
        self.nodes.retain(|node, targets| {
            let wanted = wanted.remove(node.as_str()).unwrap_or_default();
            targets.send_if_modified(|targets| {
                let differs = targets.iter().filter(|target| target.server == *server).ne(&wanted);
                if differs {
                    targets.retain(|target| target.server != *server);
                    targets.extend(wanted);
                }
                differs
            });
            // Keep an idle task while its node exists. A replacement could record a pod before the old task
            // had forgotten it.
            !targets.borrow().is_empty() || store.nodes.get(&Key::new("", node)).is_some()
        });
        for (node, wanted) in wanted {
            let (sender, targets) = watch::channel(wanted);
            tokio::spawn(follow_node(self.shared.clone(), targets));
            self.nodes.insert(node.to_owned(), sender);
        }
        let probed = self.nodes.values().filter(|targets| !targets.borrow().is_empty()).count();
        self.shared.node_count.store(probed, Ordering::Relaxed);
    }

    pub fn choose_reference_kubelets(&self, store: &Store, own_node: Option<&str>) {
        let nodes = store.nodes.iter().map(|(_, node)| node);
        let kubelets: Vec<_> = nodes
            .filter(|node| node.is_ready() && Some(node.name.as_str()) != own_node)
            .filter_map(|node| node.kubelet)
            .collect();
        // Spread the choice, since nodes with neighbouring names often share a rack. Keep one extra, as the
        // silent node may be among them.
        let step = (kubelets.len() / (REFERENCE_KUBELETS + 1)).max(1);
        *self.shared.reference_kubelets.lock() =
            kubelets.into_iter().step_by(step).take(REFERENCE_KUBELETS + 1).collect();
    }
}

async fn follow_node(shared: Arc<Shared>, mut wanted: watch::Receiver<Vec<Target>>) {
    let mut known: HashMap<String, Probe> = HashMap::new();
    for round in 0.. {
        let ended = wanted.has_changed().is_err();
        let targets = if ended { Vec::new() } else { wanted.borrow_and_update().clone() };
        let gone: Vec<_> =
            known.extract_if(|uid, _| targets.iter().all(|target| target.uid != *uid)).collect();
        for (uid, _) in gone {
            drop(shared.updates.send(Box::new(move |store| store.forget_probe(&uid))).await);
        }
        if ended {
            return;
        }
        if targets.is_empty() {
            drop(wanted.changed().await);
            continue;
        }

        let began = Instant::now();
        Box::pin(shared.round(&targets, &mut known, round)).await;
        let base = if targets.iter().any(|target| target.probe_often) { FAST_ROUND } else { SLOW_ROUND };
        let share = Duration::from_secs(shared.node_count.load(Ordering::Relaxed) as u64) / ROUNDS_A_SECOND;
        drop(timeout_at(began + base.max(share), wanted.changed()).await);
    }
}

impl Shared {
    async fn round(&self, targets: &[Target], known: &mut HashMap<String, Probe>, round: usize) {
        let unsettled = targets
            .iter()
            .any(|target| known.get(&target.uid).is_none_or(|probe| probe.contact != Contact::Answering));
        let permit = self.permits.acquire().await;
        let began = Timestamp::now();
        let replies = join_all(targets.iter().enumerate().map(|(index, target)| async move {
            let due = unsettled || target.probe_often || index == round % targets.len();
            if due { Some(ask::status(&self.http, target.address, &target.identity).await) } else { None }
        }))
        .await;
        let silence = replies.iter().flatten().all(|reply| *reply == Reply::Silent);
        let host_down = silence && self.host_is_down(targets.first().and_then(|target| target.kubelet)).await;
        drop(permit);

        for (target, reply) in targets.iter().zip(replies) {
            if let Some(reply) = &reply {
                self.metrics.probes.with_label_values(&[reply.label()]).inc();
            }
            // If the host is down, the replicas that were not asked in this round count as silent too.
            let Some(reply) = reply.or(host_down.then_some(Reply::Silent)) else { continue };
            let probe = known.entry(target.uid.clone()).or_default();
            if record_reply(probe, reply, host_down, began) {
                let (server, uid, probe) = (target.server.clone(), target.uid.clone(), probe.clone());
                drop(self.updates.send(Box::new(move |store| store.record_probe(server, uid, probe))).await);
            }
        }
    }

    async fn host_is_down(&self, kubelet: Option<SocketAddr>) -> bool {
        let Some(kubelet) = kubelet else { return false };
        if ask::host_answers(kubelet).await {
            return false;
        }
        let reference_kubelets: Vec<_> = self
            .reference_kubelets
            .lock()
            .iter()
            .copied()
            .filter(|&other| other != kubelet)
            .take(REFERENCE_KUBELETS)
            .collect();
        let answers: Vec<_> =
            reference_kubelets.into_iter().map(|address| Box::pin(ask::host_answers(address))).collect();
        futures::StreamExt::any(futures::stream::FuturesUnordered::from_iter(answers), std::future::ready)
            .await
    }
}

/// Returns whether the reply changes what is known.
fn record_reply(probe: &mut Probe, reply: Reply, host_down: bool, at: Timestamp) -> bool {
    let (contact, report) = match reply {
        Reply::Status(status) => (Contact::Answering, Some(*status)),
        Reply::Refused => (Contact::Refusing, None),
        // Keep the last report, since a silent replica most likely still serves the same revision.
        Reply::Silent => (Contact::Silent { host_down }, probe.report.clone()),
    };
    probe.record(contact, report, at)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod};
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::pod::{CONTAINER_NAME, STATUS_PORT_NAME};
    use crate::api::{ModelServer, labels};

    fn running_pod(port: u16) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "m", "uid": "owner"});
        let pod = json!({
            "metadata": {
                "name": "m-1", "uid": "pod", "creationTimestamp": "2020-01-01T00:00:00Z", "ownerReferences": [owner],
                "labels": {labels::SERVER: "m", labels::POD_HASH: "hash"},
            },
            "spec": {
                "nodeName": "n1",
                "containers": [{"name": CONTAINER_NAME, "ports": [{"name": STATUS_PORT_NAME, "containerPort": port}]}],
            },
            "status": {"podIP": "127.0.0.1", "containerStatuses": [{"name": CONTAINER_NAME, "state": {"running": {}}}]},
        });
        from_value(pod).unwrap()
    }

    #[tokio::test]
    async fn a_pod_that_leaves_the_targets_and_returns_at_once_keeps_its_probe() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut store, key) = (Store::default(), Key::new("", "m"));
        store.record::<Node>(from_value(json!({"metadata": {"name": "n1"}})).unwrap());
        store.record(ModelServer::new("m", Default::default()));
        store.record(running_pod(listener.local_addr().unwrap().port()));
        let (asked, mut requests) = mpsc::unbounded_channel();
        let status = move || {
            asked.send(()).unwrap();
            std::future::ready(r#"{"identity": "pod"}"#)
        };
        let routes = axum::Router::new().route(crate::contract::STATUS_PATH, axum::routing::get(status));
        tokio::spawn(axum::serve(listener, routes).into_future());

        let (sender, mut updates) = mpsc::channel(8);
        let mut prober = Prober::new(client().unwrap(), sender, Arc::new(Metrics::new()));
        prober.set_targets(&store, &key, true);
        updates.recv().await.unwrap()(&mut store);
        assert_eq!(store.pods_of(&key).next().unwrap().probe.contact, Contact::Answering);

        let mut without_pod = Store::default();
        without_pod.record::<Node>(from_value(json!({"metadata": {"name": "n1"}})).unwrap());
        prober.set_targets(&without_pod, &key, true);
        prober.set_targets(&store, &key, true);
        for _ in 0..3 {
            requests.recv().await.unwrap();
        }
        assert!(updates.try_recv().is_err(), "the probe was forgotten, or recorded by a second task");
    }
}
