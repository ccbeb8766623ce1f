//! A node that holds a replica, with the pods that it is to have.

use super::health::{Assessed, Availability};
use super::observed::ServerPod;
use crate::api::{Mode, PodSettings};

#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub node: &'a Assessed<'a>,
    /// Whether the DaemonSet is to have a pod here.
    pub daemon_pod: bool,
    pub static_pod: Option<HashedPod<'a>>,
}

/// Pod settings with their hash, which is too slow to work out at each use.
#[derive(Clone, Copy)]
pub struct HashedPod<'a> {
    pub settings: &'a PodSettings,
    pub hash: &'a str,
}

impl<'a> Replica<'a> {
    /// With the pods that earlier plans gave the node.
    pub fn unchanged(node: &'a Assessed<'a>) -> Self {
        let static_pod = node.current.static_pod.as_ref().zip(node.static_pod_hash.as_deref());
        Self {
            node,
            daemon_pod: node.current.daemon_pod,
            static_pod: static_pod.map(|(settings, hash)| HashedPod { settings, hash }),
        }
    }

    /// Whether the pod is to stay. A static pod stays if the agent refuses to replace it.
    pub fn keeps(&self, pod: &ServerPod) -> bool {
        match pod.mode {
            Mode::DaemonSet => self.daemon_pod,
            Mode::StaticPod => self.static_pod.is_some_and(|wanted| {
                wanted.hash == pod.hash || self.node.agent_refusal_of(wanted.hash).is_some()
            }),
        }
    }

    /// The node's availability once this plan is carried out. A mirror pod stays ready while its static
    /// pod is removed, so only the plan can tell that it is going.
    pub fn outlook(&self) -> Availability {
        let stays = self.node.pod().is_some_and(|view| self.keeps(view.pod));
        if stays { self.node.availability } else { Availability::NotReady }
    }

    /// Whether it serves and will go on serving, so that it is safe to take another replica out.
    pub fn serves(&self) -> bool {
        self.outlook() == Availability::Serving
    }
}

/// Counts of the replicas on fit nodes, taken once, so that each can ask about the others in constant time.
#[derive(Clone, Copy, Default)]
pub struct ReplicaCounts {
    fit: usize,
    pub serving: usize,
    /// Those that serve, are not probed yet, or are starting with no sign of trouble.
    expected: usize,
}

impl ReplicaCounts {
    pub fn of<'a>(replicas: impl IntoIterator<Item = Replica<'a>>) -> Self {
        let mut counts = Self::default();
        for replica in replicas.into_iter().filter(|replica| replica.node.is_fit()) {
            let node = replica.node;
            let is_starting = !node.is_ready() && !node.down && node.trouble.is_none();
            counts.fit += 1;
            counts.serving += usize::from(replica.serves());
            counts.expected += usize::from(node.may_serve() || is_starting);
        }
        counts
    }

    /// Whether some replica serves, and none is still to start.
    pub fn all_serve(self) -> bool {
        self.serving > 0 && self.serving == self.fit
    }

    pub fn has_others(self, replica: Replica) -> bool {
        self.fit > Self::of([replica]).fit
    }

    pub fn others_serve(self, replica: Replica) -> bool {
        self.serving > Self::of([replica]).serving
    }

    /// Whether another replica serves, or can be expected to soon.
    pub fn expects_others(self, replica: Replica) -> bool {
        self.expected > Self::of([replica]).expected
    }
}
