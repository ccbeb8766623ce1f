//! Room and host ports that a server's plan has taken, while its ModelReplicas are still being written.
//!
//! Other servers plan meanwhile. Without claims they would see the same room as free.

use super::{Key, Store};
use crate::api::ModelReplicaSpec;
use crate::operator::plan::observed::Observed;
use crate::operator::plan::{ReplicaChange, ReplicaWrite};

pub struct Claim {
    replica: Key,
    node: String,
    host_ports: Option<[i32; 2]>,
}

fn host_ports(spec: &ModelReplicaSpec) -> Option<[i32; 2]> {
    spec.static_pod.as_ref()?.host_ports()
}

impl Store {
    /// Replaces the server's claims with those that these changes make.
    pub fn set_claims(&mut self, server: &Key, changes: &[ReplicaChange]) {
        let claim = |change: &ReplicaChange| {
            let (ReplicaWrite::Create { spec, .. } | ReplicaWrite::Update { spec: Some(spec), .. }) =
                &change.write
            else {
                return None;
            };
            let replica = Key::new(&server.namespace, &change.name);
            spec.placed.then(|| Claim { replica, node: spec.node.clone(), host_ports: host_ports(spec) })
        };
        let claims: Vec<_> =
            changes.iter().filter_map(claim).filter(|claim| !self.is_written(claim)).collect();
        if claims.is_empty() {
            self.claims.remove(server);
        } else {
            self.claims.insert(server.clone(), claims);
        }
    }

    pub fn others_have_claims(&self, server: &Key) -> bool {
        self.claims.keys().any(|owner| owner != server)
    }

    /// Takes other servers' claims out of the room and the ports that this server sees as free.
    pub fn subtract_claims(&self, server: &Key, observed: &mut Observed) {
        for (owner, claims) in self.claims.iter().filter(|(owner, _)| *owner != server) {
            let Some(owner) = self.servers.get(owner) else { continue };
            for claim in claims {
                let found = observed.nodes.binary_search_by(|view| view.node.name.cmp(&claim.node));
                let Ok(view) = found.map(|index| &mut observed.nodes[index]) else { continue };
                view.taken_ports.extend(claim.host_ports.into_iter().flatten());
                // The room of a replica that the store shows as placed has been subtracted already.
                if self.placed_spec(claim).is_none() {
                    view.free = view.free - owner.spec.resources.footprint();
                }
            }
        }
    }

    fn placed_spec(&self, claim: &Claim) -> Option<&ModelReplicaSpec> {
        self.replicas.get(&claim.replica).map(|replica| &replica.spec).filter(|spec| spec.placed)
    }

    fn is_written(&self, claim: &Claim) -> bool {
        self.placed_spec(claim).is_some_and(|spec| host_ports(spec) == claim.host_ports)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::{ModelReplica, ModelServer};
    use crate::operator::Policy;

    #[test]
    fn a_replicas_room_is_counted_once_from_its_plan_onward_and_freed_if_it_is_never_written() {
        let (mut store, [first, second]) =
            (Store::default(), ["first", "second"].map(|name| Key::new("", name)));
        let node = json!({"metadata": {"name": "n1"}, "status": {"allocatable": {"pods": "10"}}});
        store.record::<Node>(from_value(node).unwrap());
        [&first, &second]
            .into_iter()
            .for_each(|key| store.record(ModelServer::new(&key.name, Default::default())));
        let policy = Policy::default();
        let free_pods = |store: &Store| {
            [&first, &second].map(|key| {
                let mut observed = store.observed(key, &policy).unwrap();
                store.subtract_claims(key, &mut observed);
                observed.nodes[0].free.pods
            })
        };
        let spec = ModelReplicaSpec {
            server: "first".into(),
            node: "n1".into(),
            placed: true,
            ..Default::default()
        };
        let write = ReplicaWrite::Create { spec: Box::new(spec.clone()), status: Box::default() };
        let changes = [ReplicaChange { name: spec.object_name(), write, notice: None }];

        store.set_claims(&first, &changes);
        assert_eq!(free_pods(&store), [10, 9]);
        store.set_claims(&first, &[]);
        assert_eq!(free_pods(&store), [10, 10]);
        assert!(!store.affected.room, "a write that keeps failing would be retried with no backoff");
        store.set_claims(&first, &changes);
        store.record(ModelReplica::new(&spec.object_name(), spec));
        assert_eq!(free_pods(&store), [10, 9]);
    }
}
