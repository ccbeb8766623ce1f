//! All that the planner decided for one node, gathered for writing and reporting.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::health::Assessed;
use super::observed::ServerPod;
use super::replica::{Replica, ReplicaCounts};
use super::swap::Assignment;
use crate::api::{Cause, ModelReplicaSpec};
use crate::contract::{Config, Peers};

pub struct Decision<'a> {
    pub node: &'a Assessed<'a>,
    /// `None` if the node is to hold no replica.
    pub replica: Option<Replica<'a>>,
    pub config: Cow<'a, Config>,
    /// Out of traffic for a swap.
    pub drained: bool,
    pub traffic: bool,
    /// Why its pod does not serve as it should.
    pub trouble: Option<&'a Cause>,
    others_serve: bool,
}

/// `replicas`, `assignments` and `traffic` have one entry for each replica, in the order of `nodes`.
pub fn gather<'a>(
    nodes: &'a [Assessed<'a>],
    replicas: &[Replica<'a>],
    assignments: Vec<Assignment<'a>>,
    traffic: Vec<bool>,
    no_room: &'a BTreeMap<&str, Cause>,
) -> Vec<Decision<'a>> {
    let counts = ReplicaCounts::of(replicas.iter().copied());
    let mut placed = replicas.iter().zip(assignments).zip(traffic).peekable();
    let decide = |node: &'a Assessed<'a>| match placed
        .next_if(|((replica, _), _)| replica.node.name() == node.name())
    {
        Some(((&replica, Assignment { config, drained }), traffic)) => Decision {
            node,
            replica: Some(replica),
            trouble: no_room.get(node.name()).or(node.trouble.as_ref()),
            others_serve: counts.others_serve(replica),
            config,
            drained,
            traffic,
        },
        None => Decision {
            node,
            replica: None,
            trouble: None,
            others_serve: counts.serving > 0,
            config: Cow::default(),
            drained: false,
            traffic: false,
        },
    };
    nodes.iter().map(decide).collect()
}

impl Decision<'_> {
    pub fn is_placed(&self) -> bool {
        self.replica.is_some()
    }

    /// It holds a replica that is meant to stay.
    pub fn is_good(&self) -> bool {
        self.is_placed() && self.node.is_fit()
    }

    pub fn is_ready(&self) -> bool {
        self.is_placed() && self.node.is_ready()
    }

    pub fn daemon_pod(&self) -> bool {
        self.replica.is_some_and(|replica| replica.daemon_pod)
    }

    pub fn static_pod(&self) -> bool {
        self.replica.is_some_and(|replica| replica.static_pod.is_some())
    }

    /// Whether a pod should carry the traffic label. One that is about to be removed loses the label
    /// first, as soon as another pod serves.
    pub fn routes_to(&self, pod: &ServerPod) -> bool {
        let keeps = |pod: &ServerPod| self.replica.is_some_and(|replica| replica.keeps(pod));
        if keeps(pod) {
            return self.traffic;
        }
        let is_replaced = self.node.live_pods().any(|view| view.pod.ready && keeps(view.pod));
        pod.in_traffic && !self.others_serve && !is_replaced
    }

    /// Whether the Service sends it requests. That takes a ready pod as well as the label.
    pub fn is_in_service(&self) -> bool {
        self.node.live_pods().any(|view| view.pod.ready && self.routes_to(view.pod))
    }

    pub fn spec(&self, peers: Option<Peers>) -> ModelReplicaSpec {
        ModelReplicaSpec {
            server: self.node.current.server.clone(),
            node: self.node.name().to_owned(),
            placed: self.is_placed(),
            traffic: self.traffic,
            daemon_pod: self.daemon_pod(),
            static_pod: self.replica.and_then(|replica| replica.static_pod).map(|pod| pod.settings.clone()),
            config: self.config.clone().into_owned(),
            peers,
        }
    }
}
