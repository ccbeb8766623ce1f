//! What the store keeps of guards, and when they must give way to a replica.

use std::collections::HashMap;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Key, Store};
use crate::api::{GuardSettings, Mode, ModelServer, labels, parse_quantity, reason};
use crate::operator::plan::observed::GuardPod;

/// The ModelServer's name and the guard's state, if the pod is a guard.
pub(super) fn guard_pod(pod: &Pod) -> Option<(String, GuardPod)> {
    let server = pod.labels().get(labels::GUARD)?;
    let status = pod.status.as_ref();
    let container = status.and_then(|status| status.container_statuses.as_ref()?.first());
    // The deletion timestamp is the end of the grace period.
    let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
    let deleted = pod.metadata.deletion_timestamp.as_ref();
    let guard = GuardPod {
        name: pod.name_any(),
        uid: pod.uid()?,
        node: pod.spec.as_ref()?.node_name.clone()?,
        created: pod.creation_timestamp()?.0,
        evicted: deleted.map(|end| end.0.checked_sub(grace).unwrap_or(end.0)),
        running: container.is_some_and(|container| container.ready),
        failed: status.is_some_and(|status| status.phase.as_deref() == Some("Failed")),
        blocked: status.and_then(|status| super::pod::blocked(status, container, Mode::DaemonSet)),
    };
    Some((server.clone(), guard))
}

/// How many guards would have to go for a quota to admit the server's pod. `None` if no quota refuses it,
/// or if it lacks something that guards do not use.
pub(super) fn guards_in_the_way(server: &ModelServer) -> Option<f64> {
    let mut conditions = server.status.iter().flat_map(|status| &status.conditions);
    let refusal = conditions.find(|found| found.reason == reason::POD_REFUSED)?;
    // Kubernetes names only what is exceeded: "exceeded quota: q, requested: pods=1, used: pods=4, ...".
    let (_, details) = refusal.message.split_once("exceeded quota")?;
    let amounts = |heading: &str| -> Option<HashMap<&str, f64>> {
        let list = details.split_once(heading)?.1.split([' ', ';']).next()?;
        let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(resource, amount)| Some((resource, parse_quantity(amount)?))).collect()
    };
    let (used, limited) = (amounts("used: ")?, amounts("limited: ")?);
    amounts("requested: ")?.into_iter().try_fold(0.0, |most: f64, (resource, requested)| {
        let excess = requested + used.get(resource)? - limited.get(resource)?;
        // Rounded, because a sum of decimal fractions is not exact.
        Some(most.max((excess / GuardSettings::quota_share(resource)?).round()))
    })
}

impl Store {
    /// Whether a quota refuses a replica in the namespace, and would admit it if there were no guards. This
    /// counts the guards that are wanted, so that the answer stays the same once they have given way.
    pub(super) fn replica_lacks_quota(&self, namespace: &str) -> bool {
        let servers = || self.servers.iter().filter(|(at, _)| at.namespace == namespace);
        let wanted = || servers().filter_map(|(_, server)| server.spec.replicas).map(f64::from).sum::<f64>();
        servers().filter_map(|(_, server)| guards_in_the_way(server)).any(|guards| guards <= wanted())
    }

    pub fn guards_of<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a GuardPod> {
        self.pods.iter().filter_map(move |(at, record)| {
            let (server, guard) = record.guard.as_deref()?;
            (*server == key.name && at.namespace == key.namespace).then_some(guard)
        })
    }

    /// The servers with a guard on a node that runs as many pods as it may. Another server's replica may
    /// need that guard's place.
    pub fn servers_with_guards_on_full_nodes(&self) -> Vec<Key> {
        let guards = || self.pods.iter().filter_map(|(at, record)| Some((at, record.guard.as_deref()?)));
        let mut pods: HashMap<&str, i64> = guards().map(|(_, (_, guard))| (guard.node.as_str(), 0)).collect();
        for (_, record) in self.pods.iter() {
            if let Some(count) = pods.get_mut(record.node.as_str()) {
                *count += record.footprint.pods;
            }
        }
        let is_full = |name: &str| {
            self.nodes.get(&Key::new("", name)).is_some_and(|node| pods[name] >= node.allocatable.pods)
        };
        guards()
            .filter(|(_, (_, guard))| is_full(&guard.node))
            .map(|(at, (server, _))| Key::new(&at.namespace, server))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::operator::Policy;

    fn add_pod(store: &mut Store, name: &str, labels: Value) {
        let metadata =
            json!({"name": name, "uid": name, "labels": labels, "creationTimestamp": "2020-01-01T00:00:00Z"});
        let spec = json!({"nodeName": "n1", "containers": []});
        store.record::<Pod>(from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
    }

    #[test]
    fn a_guard_on_a_full_node_leaves_its_place_free_for_replicas_and_is_planned_for_again() {
        let (mut store, [first, second]) =
            (Store::default(), ["first", "second"].map(|name| Key::new("", name)));
        let node = json!({"metadata": {"name": "n1"}, "status": {"allocatable": {"pods": "2"}}});
        store.record::<Node>(from_value(node).unwrap());
        store.record(ModelServer::new(&second.name, Default::default()));
        add_pod(&mut store, "guard", json!({labels::GUARD: "first"}));
        assert_eq!(store.servers_with_guards_on_full_nodes(), []);

        add_pod(&mut store, "other", json!({}));
        assert_eq!(store.servers_with_guards_on_full_nodes(), [first]);
        let policy = Policy::default();
        let observed = store.observed(&second, &policy).unwrap();
        assert_eq!((observed.nodes[0].free.pods, observed.nodes[0].guards, observed.guards.len()), (1, 1, 0));
    }

    #[test]
    fn guards_give_way_only_where_that_could_help_a_replica() {
        let exceeded = |requested: &str, used: &str, limited: &str| {
            format!("exceeded quota: q, requested: {requested}, used: {used}, limited: {limited}")
        };
        let cases = [
            (reason::POD_REFUSED, exceeded("pods=1", "pods=4", "pods=4"), true),
            (reason::POD_REFUSED, exceeded("limits.cpu=1", "limits.cpu=3200m", "limits.cpu=4"), true),
            (reason::POD_REFUSED, exceeded("limits.cpu=1", "limits.cpu=4", "limits.cpu=4"), false),
            (reason::POD_REFUSED, exceeded("requests.cpu=1", "requests.cpu=4", "requests.cpu=4"), false),
            (
                reason::POD_REFUSED,
                exceeded("limits.memory=4Gi,pods=1", "limits.memory=64Mi,pods=4", "limits.memory=1Gi,pods=4"),
                false,
            ),
            (reason::POD_REFUSED, "failed quota: q: must specify limits.cpu".into(), false),
            (reason::GUARD_MISSING, exceeded("pods=1", "pods=4", "pods=4"), false),
        ];
        for (reason, message, expected) in cases {
            let time = "2020-01-01T00:00:00Z";
            let condition = json!({"type": "Degraded", "status": "True", "reason": reason, "message": message, "lastTransitionTime": time});
            let mut server = ModelServer::new("m", Default::default());
            server.spec.replicas = Some(2);
            server.status = Some(from_value(json!({"conditions": [condition]})).unwrap());
            let mut store = Store::default();
            store.record(server);
            assert_eq!(store.replica_lacks_quota(""), expected, "{reason}: {message}");
        }
    }
}
