//! The ConfigMap, Service and DaemonSet of a server, reduced to what shows that one was edited.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Serialize;

use super::{Affected, Key, Store, Table, Watched};
use crate::api::pod::CONFIG_FILE;
use crate::api::{HISTORY_FILE, KeptRevisions, fingerprint};
use crate::contract::Config;

#[derive(Debug, Default, PartialEq)]
pub struct Owned {
    /// Changes when anything but the status does.
    pub fingerprint: String,
    /// What a ConfigMap holds.
    pub config: Option<Config>,
    pub revisions: Option<KeptRevisions>,
    /// Whether a Service is open beyond the cluster.
    pub exposed: bool,
    /// How many pods a DaemonSet's controller wants.
    pub desired_pods: usize,
}

impl Owned {
    fn new(metadata: &ObjectMeta, content: &impl Serialize) -> Self {
        let ObjectMeta { uid, labels, annotations, owner_references, .. } = metadata;
        Self {
            fingerprint: fingerprint(&(uid, labels, annotations, owner_references, content)),
            ..Self::default()
        }
    }
}

/// The fingerprints of those of a server's objects that exist, by kind.
pub struct OwnedFingerprints(BTreeMap<Cow<'static, str>, String>);

impl OwnedFingerprints {
    pub fn get<K: OwnedKind>(&self) -> Option<&str> {
        self.0.get(&K::kind(&())).map(String::as_str)
    }
}

impl Store {
    pub fn owned_fingerprints(&self, server: &Key) -> OwnedFingerprints {
        let tables = [
            (ConfigMap::kind(&()), &self.config_maps),
            (Service::kind(&()), &self.services),
            (DaemonSet::kind(&()), &self.daemon_sets),
        ];
        let found = tables.map(|(kind, table)| Some((kind, table.get(server)?.fingerprint.clone())));
        OwnedFingerprints(found.into_iter().flatten().collect())
    }
}

pub trait OwnedKind: Watched<Row = Owned, Scope = NamespaceResourceScope> {}

impl<K: Watched<Row = Owned, Scope = NamespaceResourceScope>> OwnedKind for K {}

impl Watched for ConfigMap {
    type Row = Owned;

    fn into_row(self) -> Option<Owned> {
        let config = self.data.as_ref().and_then(|data| serde_json::from_str(data.get(CONFIG_FILE)?).ok());
        let revisions =
            self.data.as_ref().and_then(|data| serde_json::from_str(data.get(HISTORY_FILE)?).ok());
        Some(Owned { config, revisions, ..Owned::new(&self.metadata, &self.data) })
    }

    fn table(store: &mut Store) -> &mut Table<Owned> {
        &mut store.config_maps
    }

    fn note_change(key: &Key, _: &Owned, affected: &mut Affected) {
        affected.servers.insert(key.clone());
    }
}

impl Watched for Service {
    type Row = Owned;

    fn into_row(self) -> Option<Owned> {
        let exposed = self.spec.as_ref()?.type_.as_deref().is_some_and(|kind| kind != "ClusterIP");
        Some(Owned { exposed, ..Owned::new(&self.metadata, &self.spec) })
    }

    fn table(store: &mut Store) -> &mut Table<Owned> {
        &mut store.services
    }

    fn note_change(key: &Key, _: &Owned, affected: &mut Affected) {
        affected.servers.insert(key.clone());
    }
}

impl Watched for DaemonSet {
    type Row = Owned;

    fn into_row(self) -> Option<Owned> {
        let desired = self.status.as_ref().map_or(0, |status| status.desired_number_scheduled);
        let desired_pods = desired.try_into().unwrap_or(0);
        Some(Owned { desired_pods, ..Owned::new(&self.metadata, &self.spec) })
    }

    fn table(store: &mut Store) -> &mut Table<Owned> {
        &mut store.daemon_sets
    }

    fn note_change(key: &Key, _: &Owned, affected: &mut Affected) {
        affected.servers.insert(key.clone());
    }
}
