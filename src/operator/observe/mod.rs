//! What the operator knows of the cluster, and which ModelServers each change affects.
//!
//! As objects arrive, they are cut down to the fields that the planner reads. A change to any other field,
//! such as a node's heartbeat, affects no server.

mod claims;
mod event;
mod guard;
mod node;
mod owned;
mod pod;
mod resources;
mod table;
mod view;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use owned::Owned;
pub use owned::{OwnedFingerprints, OwnedKind};
pub use table::Key;
use table::Table;
pub use watch::start_watches;

use super::plan::observed::{Contact, Node, Probe};
use crate::api::{ModelReplica, ModelServer};

/// A change to the store, from a watch, a probe or the answer to a write.
pub type Update = Box<dyn FnOnce(&mut Store) + Send>;

#[derive(Default)]
pub struct Store {
    pub servers: Table<ModelServer>,
    replicas: Table<ModelReplica>,
    pub nodes: Table<Node>,
    pods: Table<pod::PodRecord>,
    warnings: Table<event::WarningRecord>,
    config_maps: Table<Owned>,
    services: Table<Owned>,
    pub daemon_sets: Table<Owned>,
    /// By the pod's UID.
    probes: HashMap<String, Probe>,
    /// By the server that made them.
    claims: BTreeMap<Key, Vec<claims::Claim>>,
    pub affected: Affected,
}

/// The servers whose plans may be out of date, because of changes to the store since the last round.
#[derive(Default)]
pub struct Affected {
    pub servers: BTreeSet<Key>,
    /// Those of `servers` that were edited, or may have lost a replica. Their next plan is not put off.
    pub urgent: BTreeSet<Key>,
    /// A node changed, which is urgent for every server.
    pub all_servers: bool,
    /// Some node has more or less room than it had.
    pub room: bool,
    /// A node may carry the label of a server that has gone.
    pub node_labels: bool,
}

impl Affected {
    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && !self.all_servers && !self.room && !self.node_labels
    }
}

/// A kind of object that the store keeps.
pub trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    type Row: PartialEq + Send + 'static;

    /// The part of the object that the store keeps, or `None` to ignore the object.
    fn into_row(self) -> Option<Self::Row>;

    fn table(store: &mut Store) -> &mut Table<Self::Row>;

    /// Copies into the new row what only the old one knows.
    fn carry_over(_old: &Self::Row, _new: &mut Self::Row) {}

    /// Records which servers a change affects. It is called for both the old row and the new when they
    /// differ.
    fn note_change(key: &Key, row: &Self::Row, affected: &mut Affected);

    /// Whether the change is urgent for the server with the row's key.
    fn is_urgent(_old: &Self::Row, _new: Option<&Self::Row>) -> bool {
        false
    }
}

fn version(object: &impl Resource) -> u64 {
    object.resource_version().and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl Store {
    pub fn is_complete(&self) -> bool {
        let owned = [&self.config_maps, &self.services, &self.daemon_sets];
        self.servers.is_complete()
            && self.replicas.is_complete()
            && self.nodes.is_complete()
            && self.pods.is_complete()
            && self.warnings.is_complete()
            && owned.into_iter().all(Table::is_complete)
    }

    pub fn replica_count(&self, key: &Key) -> usize {
        self.servers.get(key).map_or(0, |server| self.replicas_of(key, server).count())
    }

    /// Takes in the answer to a write, so that the next plan does not wait for the watch to show it.
    pub fn record<K: Watched>(&mut self, object: K) {
        self.put::<K>(&Key::of(object.meta()), version(&object), object.into_row());
    }

    pub fn forget<K: Watched>(&mut self, key: &Key) {
        self.put::<K>(key, u64::MAX, None);
    }

    pub fn record_probe(&mut self, server: Key, pod_uid: String, probe: Probe) {
        let old = self.probes.get(&pod_uid).map(|old| old.contact).unwrap_or_default();
        // A report from a replica that answers is routine. Losing or regaining contact is not.
        if old != probe.contact && (old, probe.contact) != (Contact::Untried, Contact::Answering) {
            self.affected.urgent.insert(server.clone());
        }
        self.probes.insert(pod_uid, probe);
        self.affected.servers.insert(server);
    }

    pub fn forget_probe(&mut self, pod_uid: &str) {
        self.probes.remove(pod_uid);
    }

    fn put<K: Watched>(&mut self, key: &Key, version: u64, mut row: Option<K::Row>) {
        let mut affected = std::mem::take(&mut self.affected);
        let table = K::table(self);
        if !table.is_stale(key, version) {
            let old = table.get(key);
            if let Some((old, new)) = old.zip(row.as_mut()) {
                K::carry_over(old, new);
            }
            if old.is_some_and(|old| K::is_urgent(old, row.as_ref())) {
                affected.urgent.insert(key.clone());
            }
            if old != row.as_ref() {
                old.into_iter().chain(&row).for_each(|row| K::note_change(key, row, &mut affected));
            }
            table.put(key, version, row);
        }
        self.affected = affected;
    }
}
