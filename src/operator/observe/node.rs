use std::net::SocketAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, NodeStatus};

use super::{Affected, Key, Store, Table, Watched};
use crate::api::Footprint;
use crate::operator::plan::observed::{Node, NodeCondition, Taint};

impl Watched for core::Node {
    type Row = Node;

    fn into_row(self) -> Option<Node> {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let kubelet = kubelet_address(&status);
        let taints = spec.taints.into_iter().flatten().map(|taint| Taint {
            key: taint.key,
            value: taint.value.unwrap_or_default(),
            effect: taint.effect,
        });
        // Times are capped at the present, or a node whose clock runs ahead would put off its own
        // quarantine.
        let now = Timestamp::now();
        let mut conditions: Vec<_> = (status.conditions.into_iter().flatten())
            .map(|condition| NodeCondition {
                kind: condition.type_,
                status: condition.status,
                since: condition.last_transition_time.map_or(now, |time| time.0.min(now)),
            })
            .collect();
        conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
        Some(Node {
            name: self.metadata.name?,
            labels: self.metadata.labels.unwrap_or_default(),
            cordoned: spec.unschedulable == Some(true),
            taints: taints.collect(),
            conditions,
            allocatable: Footprint::of(status.allocatable.as_ref()),
            kubelet,
        })
    }

    fn table(store: &mut Store) -> &mut Table<Node> {
        &mut store.nodes
    }

    /// Keeps the time at which a condition took its status, because some detectors stamp every heartbeat as
    /// a transition.
    fn carry_over(old: &Node, new: &mut Node) {
        for condition in &mut new.conditions {
            let same = old
                .conditions
                .iter()
                .find(|known| (&known.kind, &known.status) == (&condition.kind, &condition.status));
            condition.since = same.map_or(condition.since, |known| known.since);
        }
    }

    fn note_change(_: &Key, _: &Node, affected: &mut Affected) {
        affected.all_servers = true;
        affected.node_labels = true;
    }
}

fn kubelet_address(status: &NodeStatus) -> Option<SocketAddr> {
    let address = status.addresses.as_ref()?.iter().find(|address| address.type_ == "InternalIP")?;
    let port = status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref()?.port;
    Some(SocketAddr::new(address.address.parse().ok()?, port.try_into().ok().filter(|&port| port != 0)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(version: u32, status: &str, time: &str) -> core::Node {
        let condition =
            json!({"type": "Ready", "status": status, "lastHeartbeatTime": time, "lastTransitionTime": time});
        let metadata = json!({"name": "n1", "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata, "status": {"conditions": [condition]}})).unwrap()
    }

    #[test]
    fn a_heartbeat_concerns_no_server_and_a_change_of_status_concerns_all() {
        let mut store = Store::default();
        store.record(node(1, "True", "2020-01-01T00:00:00Z"));
        store.affected = Affected::default();
        store.record(node(2, "True", "2020-01-01T00:00:10Z"));
        assert!(!store.affected.all_servers);
        store.record(node(3, "False", "2020-01-01T00:00:20Z"));
        assert!(store.affected.all_servers);
    }
}
