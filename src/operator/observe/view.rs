//! The store as one ModelServer's planner sees it.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::ResourceExt;

use super::event::Subject;
use super::{Key, Store};
use crate::api::{Footprint, ModelReplica, ModelServer, labels};
use crate::operator::plan::observed::{NodeView, Observed, PodView, Policy, Probe, Warning};

static UNTRIED: std::sync::LazyLock<Probe> = std::sync::LazyLock::new(Probe::default);

impl Store {
    pub fn observed<'a>(&'a self, key: &Key, policy: &'a Policy) -> Option<Observed<'a>> {
        let server = self.servers.get(key)?;
        Some(Observed {
            policy,
            server,
            nodes: self.node_views(key),
            replicas: self.replicas_of(key, server).collect(),
            pods: self.pods_of(key).collect(),
            guards: self.guards_of(key).collect(),
            guard_refusals: None,
            replica_lacks_quota: self.replica_lacks_quota(&key.namespace),
            warnings: self.warnings_about(key),
            stored_config: self.config_maps.get(key).and_then(|owned| owned.config.clone()),
            stored_revisions: self.config_maps.get(key).and_then(|owned| owned.revisions.as_ref()),
            exposed: self.services.get(key).is_some_and(|owned| owned.exposed),
            admission: None,
            obstacle: None,
        })
    }

    /// The server's own ModelReplicas. Those of an earlier server of the same name are left to the garbage
    /// collector.
    pub fn replicas_of<'a>(
        &'a self,
        key: &Key,
        server: &'a ModelServer,
    ) -> impl Iterator<Item = &'a ModelReplica> {
        let is_its_own = move |(at, replica): &(&Key, &ModelReplica)| {
            replica.spec.server == key.name
                && at.namespace == key.namespace
                && replica
                    .owner_references()
                    .iter()
                    .any(|owner| Some(&owner.uid) == server.metadata.uid.as_ref())
        };
        self.replicas.iter().filter(is_its_own).map(|(_, replica)| replica)
    }

    pub fn pods_of<'a>(&'a self, key: &Key) -> impl Iterator<Item = PodView<'a>> {
        self.pods.iter().filter_map(move |(at, record)| {
            let (server, pod) = record.of_server.as_deref()?;
            (*server == key.name && at.namespace == key.namespace)
                .then(|| PodView { pod, probe: self.probes.get(&pod.uid).unwrap_or(&UNTRIED) })
        })
    }

    /// Each node with the placement labels on it whose server does not exist.
    pub fn orphaned_labels(&self) -> Vec<(String, Vec<String>)> {
        let is_orphan = |label: &&String| {
            labels::placement_owner(label)
                .is_some_and(|(namespace, name)| self.servers.get(&Key::new(namespace, name)).is_none())
        };
        (self.nodes.iter())
            .map(|(key, node)| {
                (key.name.clone(), node.labels.keys().filter(is_orphan).cloned().collect::<Vec<_>>())
            })
            .filter(|(_, labels)| !labels.is_empty())
            .collect()
    }

    fn node_views(&self, key: &Key) -> Vec<NodeView<'_>> {
        let mut views: Vec<_> = (self.nodes.iter())
            .map(|(_, node)| NodeView {
                node,
                free: node.allocatable,
                guards: 0,
                taken_ports: Vec::new(),
                warnings: Vec::new(),
            })
            .collect();
        let index: HashMap<&str, usize> =
            views.iter().enumerate().map(|(i, view)| (view.node.name.as_str(), i)).collect();
        for (_, record) in self.warnings.iter() {
            if let Subject::Node(node) = &record.subject
                && let Some(&i) = index.get(node.as_str())
            {
                views[i].warnings.push(&record.warning);
            }
        }

        for (_, record) in self.pods.iter() {
            if let Some((_, guard)) = record.guard.as_deref()
                && let Some(&i) = index.get(guard.node.as_str())
            {
                views[i].guards += usize::from(!guard.failed);
            }
        }

        let mut take = |node: &str, footprint: Footprint, ports: &[i32]| {
            if let Some(view) = index.get(node).map(|&i| &mut views[i]) {
                view.free = view.free - footprint;
                view.taken_ports.extend(ports);
            }
        };
        let own = (key.namespace.as_str(), key.name.as_str());
        let mut with_pod = HashSet::new();
        for (at, record) in self.pods.iter() {
            let owner =
                record.of_server.as_deref().map(|(server, _)| (at.namespace.as_str(), server.as_str()));
            if owner != Some(own) && record.guard.is_none() {
                take(&record.node, record.footprint, &record.host_ports);
                with_pod.extend(owner.map(|owner| (owner, record.node.as_str())));
            }
        }
        // Another server's replica has its room from the moment that it is placed.
        for (at, ModelReplica { spec, .. }) in self.replicas.iter().filter(|(_, replica)| replica.spec.placed)
        {
            let owner = (at.namespace.as_str(), spec.server.as_str());
            if owner != own
                && !with_pod.contains(&(owner, spec.node.as_str()))
                && let Some(other) = self.servers.get(&Key::new(owner.0, owner.1))
            {
                let ports = spec.static_pod.as_ref().and_then(|pod| pod.host_ports());
                take(&spec.node, other.spec.resources.footprint(), ports.as_slice().as_flattened());
            }
        }
        views
    }

    /// The latest warning about each of the server's pods, and about its DaemonSet.
    fn warnings_about(&self, key: &Key) -> BTreeMap<&str, &Warning> {
        let mut latest: BTreeMap<&str, &Warning> = BTreeMap::new();
        for (_, record) in self.warnings.iter().filter(|(at, _)| at.namespace == key.namespace) {
            let subject = match &record.subject {
                Subject::Pod(name) if name.starts_with(&key.name) => name,
                Subject::DaemonSet(name) if *name == key.name => "",
                _ => continue,
            };
            let known = latest.entry(subject).or_insert(&record.warning);
            if record.warning.last > known.last {
                *known = &record.warning;
            }
        }
        latest
    }
}
