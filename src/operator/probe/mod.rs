//! Asks replicas for their status, with one task for each node.
//!
//! At rest a node's replicas are asked in turn, one a round, which is enough to notice the node's
//! death. All are asked while their server changes, or while any of them does not answer.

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

const ROUND_AT_REST: Duration = Duration::from_secs(1);
const ROUND_IN_MOTION: Duration = Duration::from_millis(250);
/// Rounds grow longer on a large fleet, so that the cost of probing has a bound.
const ROUNDS_A_SECOND: u32 = 250;
const NODES_AT_ONCE: usize = 128;
/// How many other nodes are tried before silence is put down to the operator's own network.
const WITNESSES: usize = 3;

#[derive(Clone, Debug, PartialEq)]
struct Target {
    server: Key,
    uid: String,
    identity: String,
    address: SocketAddr,
    kubelet: Option<SocketAddr>,
    /// A change of either starts a round at once.
    ready: bool,
    in_motion: bool,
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
    places: Semaphore,
    node_count: AtomicUsize,
    /// Kubelets of ready nodes other than the operator's own.
    witnesses: Mutex<Vec<SocketAddr>>,
}

impl Prober {
    pub fn new(http: reqwest::Client, updates: mpsc::Sender<Update>, metrics: Arc<Metrics>) -> Self {
        let places = Semaphore::new(NODES_AT_ONCE);
        let shared = Shared {
            http,
            updates,
            metrics,
            places,
            node_count: AtomicUsize::new(0),
            witnesses: Mutex::default(),
        };
        Self { shared: Arc::new(shared), nodes: HashMap::new() }
    }

    /// Sets which of a server's pods are probed.
    pub fn aim(&mut self, store: &Store, server: &Key, in_motion: bool) {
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
                in_motion,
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
            // A second task for the node could record a pod before the first had forgotten it.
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

    pub fn choose_witnesses(&self, store: &Store, own_node: Option<&str>) {
        let nodes = store.nodes.iter().map(|(_, node)| node);
        let fit: Vec<_> = nodes
            .filter(|node| node.is_ready() && Some(node.name.as_str()) != own_node)
            .filter_map(|node| node.kubelet)
            .collect();
        // Neighbours by name often share a rack. One more is kept, as the suspect may be among them.
        let step = (fit.len() / (WITNESSES + 1)).max(1);
        *self.shared.witnesses.lock() = fit.into_iter().step_by(step).take(WITNESSES + 1).collect();
    }
}

async fn follow_node(shared: Arc<Shared>, mut aimed: watch::Receiver<Vec<Target>>) {
    let mut known: HashMap<String, Probe> = HashMap::new();
    for turn in 0.. {
        let ended = aimed.has_changed().is_err();
        let targets = if ended { Vec::new() } else { aimed.borrow_and_update().clone() };
        let gone: Vec<_> =
            known.extract_if(|uid, _| targets.iter().all(|target| target.uid != *uid)).collect();
        for (uid, _) in gone {
            drop(shared.updates.send(Box::new(move |store| store.forget_probe(&uid))).await);
        }
        if ended {
            return;
        }
        if targets.is_empty() {
            drop(aimed.changed().await);
            continue;
        }

        let began = Instant::now();
        Box::pin(shared.round(&targets, &mut known, turn)).await;
        let base =
            if targets.iter().any(|target| target.in_motion) { ROUND_IN_MOTION } else { ROUND_AT_REST };
        let share = Duration::from_secs(shared.node_count.load(Ordering::Relaxed) as u64) / ROUNDS_A_SECOND;
        drop(timeout_at(began + base.max(share), aimed.changed()).await);
    }
}

impl Shared {
    async fn round(&self, targets: &[Target], known: &mut HashMap<String, Probe>, turn: usize) {
        let unsettled = targets
            .iter()
            .any(|target| known.get(&target.uid).is_none_or(|probe| probe.contact != Contact::Answering));
        let place = self.places.acquire().await;
        let began = Timestamp::now();
        let replies = join_all(targets.iter().enumerate().map(|(index, target)| async move {
            let due = unsettled || target.in_motion || index == turn % targets.len();
            if due { Some(ask::status(&self.http, target.address, &target.identity).await) } else { None }
        }))
        .await;
        let silence = replies.iter().flatten().all(|reply| *reply == Reply::Silent);
        let host_down = silence && self.host_is_down(targets.first().and_then(|target| target.kubelet)).await;
        drop(place);

        for (target, reply) in targets.iter().zip(replies) {
            if let Some(reply) = &reply {
                self.metrics.probes.with_label_values(&[reply.label()]).inc();
            }
            // What is true of the host is true of the replicas that were not asked.
            let Some(reply) = reply.or(host_down.then_some(Reply::Silent)) else { continue };
            let probe = known.entry(target.uid.clone()).or_default();
            if learn(probe, reply, host_down, began) {
                let (server, uid, probe) = (target.server.clone(), target.uid.clone(), probe.clone());
                drop(self.updates.send(Box::new(move |store| store.record_probe(server, uid, probe))).await);
            }
        }
    }

    async fn host_is_down(&self, kubelet: Option<SocketAddr>) -> bool {
        let Some(suspect) = kubelet else { return false };
        if ask::knock(suspect).await {
            return false;
        }
        let witnesses: Vec<_> =
            self.witnesses.lock().iter().copied().filter(|&other| other != suspect).take(WITNESSES).collect();
        let answers: Vec<_> = witnesses.into_iter().map(|address| Box::pin(ask::knock(address))).collect();
        futures::StreamExt::any(futures::stream::FuturesUnordered::from_iter(answers), std::future::ready)
            .await
    }
}

/// Returns whether the reply changes what is known.
fn learn(probe: &mut Probe, reply: Reply, host_down: bool, at: Timestamp) -> bool {
    let (contact, report) = match reply {
        Reply::Status(status) => (Contact::Answering, Some(*status)),
        Reply::Refused => (Contact::Refusing, None),
        // A replica that cannot be heard most likely serves what it did.
        Reply::Silent => (Contact::Silent { host_down }, probe.report.clone()),
    };
    probe.record(contact, report, at)
}
