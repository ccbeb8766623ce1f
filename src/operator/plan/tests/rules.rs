//! What no pass may do, whatever came before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::server::{BROKEN, HUGE, MISSING};
use super::world::{Pod, RECOVER_AFTER, World};
use crate::api::{Mode, reason};
use crate::operator::plan::health::most_bad_nodes;
use crate::operator::plan::observed::Contact;
use crate::operator::plan::signals::DEFAULT_CONDITIONS;

pub fn note_bad_nodes(world: &mut World) {
    for host in &mut world.hosts {
        let reported = host.node.conditions.iter().any(|condition| {
            DEFAULT_CONDITIONS.iter().any(|&(kind, bad, _)| condition.kind == kind && condition.status == bad)
                || world.server.spec.node_problems.conditions.iter().any(|rule| rule.kind == condition.kind)
        });
        if reported || host.off_since.is_some() || !host.warnings.is_empty() {
            host.last_bad = Some(world.now);
        }
        if host.node.conditions.iter().any(|c| c.kind == "KernelDeadlock" && c.status == "True") {
            host.last_deadlock = Some(world.now);
        }
    }
}

pub struct Before {
    was_served: bool,
    quarantined: BTreeSet<String>,
}

/// Whether a pod serves, as far as the operator could know, and is not about to be removed.
fn seems_to_serve(world: &World, pod: &Pod) -> bool {
    let view = &pod.view;
    let spec = world.replicas.values().map(|replica| &replica.spec).find(|spec| spec.node == view.node);
    let is_kept = spec.is_some_and(|spec| match view.mode {
        Mode::DaemonSet => spec.daemon_pod && world.daemon_set.is_some(),
        Mode::StaticPod => spec.static_pod.as_ref() == Some(&pod.settings),
    });
    let undetectable = world.probes_blocked || pod.probe.contact == Contact::Untried;
    is_kept && view.ready && view.in_traffic && !view.terminating && (world.is_on(&view.node) || undetectable)
}

fn quarantined(world: &World) -> BTreeSet<String> {
    world
        .hosts
        .iter()
        .map(|host| host.node.name.clone())
        .filter(|node| world.quarantine(node).is_some())
        .collect()
}

impl Before {
    pub fn of(world: &World) -> Self {
        let was_served =
            world.pods.iter().any(|pod| world.is_on(&pod.view.node) && seems_to_serve(world, pod));
        Self { was_served, quarantined: quarantined(world) }
    }

    pub fn check(&self, world: &World, finished: bool) {
        self.the_last_replica_stays(world);
        self.quarantines_are_earned_and_served(world);
        if finished {
            one_node_tries_a_revision(world);
        }
        one_revision_is_one_model(world);
    }

    fn the_last_replica_stays(&self, world: &World) {
        let spec = &world.server.spec;
        // A lone static pod shares its port with its successor, so it has to go first.
        let is_fit = |node: &str| {
            world.quarantine(node).is_none()
                && world.hosts.iter().any(|host| host.node.name == node && !host.node.cordoned)
        };
        let fit = world.replicas.values().filter(|replica| replica.spec.placed && is_fit(&replica.spec.node));
        let is_replaced = world.pods.iter().any(|pod| pod.view.mode == Mode::StaticPod) && fit.count() <= 1;
        let is_unwanted = spec.replicas == Some(0) || !spec.node_selector.is_empty();
        let is_served = world.pods.iter().any(|pod| seems_to_serve(world, pod));
        assert!(
            !self.was_served || is_served || is_unwanted || is_replaced,
            "the last replica was taken away"
        );
    }

    fn quarantines_are_earned_and_served(&self, world: &World) {
        let now = quarantined(world);
        for host in &world.hosts {
            let name = &host.node.name;
            let clear_for = host.last_bad.map(|at| world.now.duration_since(at));
            if now.contains(name) && !self.quarantined.contains(name) {
                assert_eq!(clear_for, Some(SignedDuration::ZERO), "{name} was blamed with nothing wrong");
                let cause = &world.quarantine(name).unwrap().cause;
                assert!(
                    !(world.probes_blocked && cause.reason == reason::UNREACHABLE),
                    "{name} was evicted blindly"
                );
                let still_bad =
                    now.iter().filter(|node| world.quarantine(node).is_some_and(|q| q.clear_since.is_none()));
                // A spare node that is off says nothing about the fleet.
                let still_bad = still_bad.filter(|node| world.is_on(node));
                assert!(
                    still_bad.count() <= most_bad_nodes(world.hosts.len()),
                    "too many nodes were taken out"
                );
            }
            if !now.contains(name)
                && self.quarantined.contains(name)
                && world.server.spec.node_selector.is_empty()
            {
                let is_over = |at| world.now.duration_since(at).as_secs() >= RECOVER_AFTER;
                assert!(host.last_deadlock.is_none_or(is_over), "{name} was released early");
            }
        }
    }
}

fn one_node_tries_a_revision(world: &World) {
    let configs = || world.replicas.values().map(|replica| &replica.spec.config);
    let unpinned = configs().filter(|config| config.models.iter().any(|model| model.sha256.is_none()));
    assert!(unpinned.count() <= 1, "an unproven revision is on several nodes");
    for model in configs().chain(&world.config_map).flat_map(|config| &config.models) {
        let is_bad = [BROKEN, MISSING, HUGE].iter().any(|kind| model.uri.contains(kind));
        assert!(!(is_bad && model.sha256.is_some()), "{} went past its first node", model.uri);
    }
}

fn one_revision_is_one_model(world: &World) {
    let mut digests = BTreeMap::new();
    let pinned = world.replicas.values().flat_map(|replica| {
        let config = &replica.spec.config;
        config.models.iter().filter_map(|model| Some((&config.revision, model.sha256.as_ref()?)))
    });
    for (revision, digest) in pinned {
        assert_eq!(*digests.entry(revision).or_insert(digest), digest, "revision {revision} has two pins");
    }
}
