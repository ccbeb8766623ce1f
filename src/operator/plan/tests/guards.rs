//! Guards in the simulated cluster, and the drains that wait for them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::world::World;
use crate::api::{Cause, GuardSettings, reason};
use crate::operator::plan::NewGuard;
use crate::operator::plan::observed::{GuardPod, GuardRefusal};

#[derive(Clone, Default, PartialEq)]
pub struct Guards {
    pub pods: Vec<(GuardPod, GuardSettings)>,
    pub made: usize,
    /// What the API server says to each new guard, if it refuses them.
    pub refused_with: Option<&'static str>,
    pub kubelets_refuse: bool,
    pub kubelets_are_slow: bool,
    pub replica_lacks_quota: bool,
    /// What the operator remembers.
    pub refusals: BTreeMap<String, GuardRefusal>,
}

impl Guards {
    pub fn on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a GuardPod> {
        self.pods.iter().map(|(guard, _)| guard).filter(move |guard| guard.node == node)
    }

    /// The node of each guard that a drain would wait for.
    pub fn working(&self) -> Vec<&str> {
        let working = self.pods.iter().filter(|(guard, _)| guard.running && guard.evicted.is_none());
        let mut nodes: Vec<_> = working.map(|(guard, _)| guard.node.as_str()).collect();
        nodes.sort_unstable();
        nodes
    }

    pub fn evict(&mut self, node: &str, now: Timestamp) {
        for (guard, _) in self.pods.iter_mut().filter(|(guard, _)| guard.node == node) {
            guard.evicted.get_or_insert(now);
        }
    }

    pub(super) fn create(&mut self, NewGuard { name, node, settings }: NewGuard, now: Timestamp) {
        assert!(self.pods.iter().all(|(guard, _)| guard.name != name), "{name} exists already");
        self.made += 1;
        let guard = GuardPod { name, node, uid: self.made.to_string(), created: now, ..Default::default() };
        self.pods.push((guard, settings));
    }

    pub(super) fn run_kubelet(&mut self, node: &str, now: Timestamp) {
        self.pods.retain(|(guard, settings)| {
            let has_ended =
                guard.evicted.is_some_and(|at| !guard.running || at + settings.drain_timeout <= now);
            guard.node != node || !has_ended
        });
        let is_new = |guard: &GuardPod| guard.node == node && !guard.running && !guard.failed;
        for (guard, _) in self.pods.iter_mut().filter(|(guard, _)| is_new(guard)) {
            guard.failed = self.kubelets_refuse;
            guard.blocked = guard.failed.then(|| Cause::new(reason::POD_CANNOT_START, "the kubelet refused"));
            guard.running = !guard.failed && !self.kubelets_are_slow;
        }
    }
}

impl World {
    /// Begins a `kubectl drain`.
    pub fn drain(&mut self, node: &str) {
        self.host(node).node.cordoned = true;
        self.guards.evict(node, self.now);
    }

    pub fn drain_waits(&self, node: &str) -> bool {
        self.guards.on(node).any(|guard| guard.evicted.is_some())
    }

    /// Checks the rule that the operator never ends a drain while the node answers behind the Service.
    pub(super) fn remove_guard(&mut self, uid: &str) {
        let index = self.guards.pods.iter().position(|(guard, _)| guard.uid == uid).unwrap();
        let (guard, _) = self.guards.pods.remove(index);
        let is_drain = guard.evicted.is_some() && self.host(&guard.node).node.cordoned;
        let is_promised = self.server.spec.replicas.is_some() && !self.guards.replica_lacks_quota;
        assert!(
            !(is_drain && is_promised && self.answering().contains(&guard.node.as_str())),
            "the drain of {} was ended while it served",
            guard.node
        );
    }
}
