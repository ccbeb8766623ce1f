use std::net::SocketAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, NodeStatus};

use super::{Affected, Key, Store, Table, Watched};
use crate::api::Footprint;
use crate::operator::plan::observed::{NETWORK_UNAVAILABLE, Node, NodeCondition, Taint};

/// While its own pod is down, Calico gives `NetworkUnavailable` this reason.
const PLUGIN_DOWN_REASON: &str = "CalicoIsDown";
/// Cilium and Calico say the same with these taints. They are read as that condition, since a taint would
/// move the node's replica at once.
const PLUGIN_DOWN_TAINTS: [&str; 2] =
    ["node.cilium.io/agent-not-ready", "node.projectcalico.org/network-not-ready"];

impl Watched for core::Node {
    type Row = Node;

    fn into_row(self) -> Option<Node> {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let kubelet = kubelet_address(&status);
        let (plugin_taints, taints): (Vec<_>, Vec<_>) =
            (spec.taints.into_iter().flatten()).partition(|taint| {
                taint.effect == "NoSchedule" && PLUGIN_DOWN_TAINTS.contains(&taint.key.as_str())
            });
        let unavailable = (status.conditions.iter().flatten())
            .find(|condition| condition.type_ == NETWORK_UNAVAILABLE && condition.status == "True");
        let is_only_tainted = unavailable.is_none() && !plugin_taints.is_empty();
        let network_plugin_down = is_only_tainted
            || unavailable.is_some_and(|condition| condition.reason.as_deref() == Some(PLUGIN_DOWN_REASON));
        let taints = taints.into_iter().map(|taint| Taint {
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
        if is_only_tainted {
            conditions.retain(|condition| condition.kind != NETWORK_UNAVAILABLE);
            conditions.push(NodeCondition {
                kind: NETWORK_UNAVAILABLE.into(),
                status: "True".into(),
                since: now,
            });
        }
        conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
        Some(Node {
            name: self.metadata.name?,
            labels: self.metadata.labels.unwrap_or_default(),
            cordoned: spec.unschedulable == Some(true),
            taints: taints.collect(),
            conditions,
            network_plugin_down,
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
    fn each_network_plugins_way_to_say_that_its_pod_is_down_is_read_alike() {
        let cilium = |effect| json!([{"key": "node.cilium.io/agent-not-ready", "effect": effect}]);
        for (taints, status, reason, (is_plugin_down, is_ready, kept_taints)) in [
            (json!([]), "True", "CalicoIsDown", (true, false, 0)),
            (json!([]), "False", "CalicoIsUp", (false, true, 0)),
            (json!([]), "True", "NoRouteCreated", (false, false, 0)),
            (cilium("NoSchedule"), "False", "CiliumIsUp", (true, false, 0)),
            (cilium("NoExecute"), "False", "CiliumIsUp", (false, true, 1)),
        ] {
            let conditions = json!([
                {"type": "Ready", "status": "True"},
                {"type": "NetworkUnavailable", "status": status, "reason": reason},
            ]);
            let node = json!({"metadata": {"name": "n1"}, "spec": {"taints": taints}, "status": {"conditions": conditions}});
            let row = serde_json::from_value::<core::Node>(node).unwrap().into_row().unwrap();
            let found = (row.network_plugin_down, row.is_ready(), row.taints.len());
            assert_eq!(found, (is_plugin_down, is_ready, kept_taints), "{reason} {taints}");
        }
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
