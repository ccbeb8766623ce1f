//! The invariants that every pass must keep, whatever came before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use kube::ResourceExt;

use super::server::{BROKEN, HANGS, HUGE, MISSING, RESHAPED, ROOMY};
use super::world::{Host, Pod, RECOVER_AFTER, World};
use crate::api::{Hold, Mode, ModelServerSpec, Phase, PodSettings, labels, reason};
use crate::contract::ModelConfig;
use crate::operator::plan::observed::Contact;
use crate::operator::plan::quarantine::most_bad_nodes;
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
        if has_deadlock(host) {
            host.last_deadlock = Some(world.now);
        }
    }
}

/// What the rules remember from pass to pass.
#[derive(Default)]
pub struct Memory {
    /// The revision, spec and pod with which the rollout stalled.
    stalled_with: Option<(String, ModelServerSpec, Option<PodSettings>)>,
    /// The digest of each settled model, by its name, address and modelet.dev/reload.
    settled: BTreeMap<(String, String, Option<String>), String>,
}

pub struct Before {
    /// The nodes that seemed to serve.
    serving: BTreeSet<String>,
    quarantined: BTreeSet<String>,
    /// What each node had been given.
    revisions: BTreeMap<String, String>,
    held_stage: Option<(String, u32)>,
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
        let serving =
            world.pods.iter().filter(|pod| world.is_on(&pod.view.node) && seems_to_serve(world, pod));
        let serving = serving.map(|pod| pod.view.node.clone()).collect();
        let specs = world.replicas.values().map(|replica| &replica.spec);
        let candidate = world.server.status.as_ref().and_then(|status| status.rollout.candidate.as_ref());
        Self {
            serving,
            quarantined: quarantined(world),
            revisions: specs.map(|spec| (spec.node.clone(), spec.config.revision.clone())).collect(),
            held_stage: candidate
                .filter(|candidate| candidate.held_since.is_some())
                .map(|candidate| (candidate.revision.clone(), candidate.stage)),
        }
    }

    pub fn check(&self, world: &mut World, finished: bool) {
        self.the_last_replica_stays(world);
        self.quarantines_are_earned_and_served(world);
        if finished {
            one_node_tries_a_revision(world);
            quarantines_stay_within_the_limit(world);
            an_unchanged_model_keeps_its_bytes(world);
        }
        a_stall_ends_only_for_a_reason(world);
        no_node_is_early(world, &self.revisions);
        a_manual_hold_ends_only_when_asked(world, self.held_stage.clone());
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
            self.serving.is_empty() || is_served || is_unwanted || is_replaced,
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
                let is_needed = !has_deadlock(host) && self.may_release_early(world);
                assert!(is_needed || host.last_deadlock.is_none_or(is_over), "{name} was released early");
            }
            if let Some(quarantine) =
                world.quarantine(name).filter(|quarantine| quarantine.cause.reason == reason::UNREACHABLE)
            {
                let has_stayed_off = host.off_since.is_some_and(|off| off <= quarantine.since.0);
                let has_pod = world.pods.iter().any(|pod| pod.view.node == *name);
                assert!(
                    !(has_stayed_off && has_pod && quarantine.until.is_some()),
                    "{name} is off, and called clear"
                );
            }
        }
    }

    fn may_release_early(&self, world: &World) -> bool {
        let wanted = world.status().wanted_replicas as usize;
        let is_out =
            |host: &&Host| self.quarantined.contains(&host.node.name) || host.last_bad == Some(world.now);
        let ready = world.hosts.iter().filter(|host| host.node.is_ready()).count();
        let is_asked = world.server.annotations().contains_key(labels::END_QUARANTINE);
        let asked_for = world.server.spec.replicas.map_or(world.hosts.len(), |count| count as usize);
        is_asked
            || 2 * self.serving.difference(&self.quarantined).count() < wanted.max(asked_for)
            || world.hosts.iter().filter(is_out).count() > most_bad_nodes(ready)
    }
}

fn has_deadlock(host: &Host) -> bool {
    host.node.conditions.iter().any(|c| c.kind == "KernelDeadlock" && c.status == "True")
}

fn quarantines_stay_within_the_limit(world: &World) {
    let ready = world.hosts.iter().filter(|host| host.node.is_ready());
    let out: Vec<_> = ready.filter_map(|host| world.quarantine(&host.node.name)).collect();
    let any_is_clear = out.iter().any(|quarantine| quarantine.until.is_some());
    assert!(
        !any_is_clear || out.len() <= most_bad_nodes(world.hosts.len()),
        "a clear node is kept out past the limit"
    );
}

fn an_unchanged_model_keeps_its_bytes(world: &mut World) {
    let Some(config) = &world.config_map else { return };
    if config.revision != world.wanted() {
        // A model that was rolled back has no callers left, and may be pinned afresh.
        let is_served =
            |digest: &String| config.models.iter().any(|model| model.sha256.as_ref() == Some(digest));
        world.memory.settled.retain(|_, digest| is_served(digest));
        return;
    }
    let reload = world.server.annotations().get(labels::RELOAD);
    let pins = config.models.iter().map(|model| {
        ((model.name.clone(), model.uri.clone(), reload.cloned()), model.sha256.clone().unwrap())
    });
    let pins: BTreeMap<_, _> = pins.collect();
    for (entry, digest) in &pins {
        assert!(
            world.memory.settled.get(entry).is_none_or(|known| known == digest),
            "{entry:?} has other bytes"
        );
    }
    world.memory.settled = pins;
}

fn a_stall_ends_only_for_a_reason(world: &mut World) {
    let Some(status) = &world.server.status else { return };
    let (record, spec) = (&status.rollout, &world.server.spec);
    let revision = status.wanted_revision.clone().unwrap();
    if record.phase == Some(Phase::Stalled) {
        let known = world.memory.stalled_with.take().filter(|(stalled, ..)| *stalled == revision);
        world.memory.stalled_with =
            known.or_else(|| Some((revision, spec.clone(), record.settled_pod.clone())));
    } else if let Some((stalled, then, pod)) = world.memory.stalled_with.take() {
        let has_changed = stalled != revision || then.rollout != spec.rollout || pod != record.settled_pod;
        let was_crash = record.candidate.as_ref().is_some_and(|candidate| candidate.earlier_crash.is_some());
        let is_covered = world.pods.iter().filter(|pod| pod.view.ready).count() > 1;
        assert!(has_changed || (was_crash && is_covered), "a stall was cleared by what could not mend it");
    }
}

fn one_node_tries_a_revision(world: &World) {
    let configs = || world.replicas.values().map(|replica| &replica.spec.config);
    let unpinned = configs().filter(|config| config.models.iter().any(|model| model.sha256.is_none()));
    assert!(unpinned.count() <= 1, "an unproven revision is on several nodes");
    let spec = &world.server.spec;
    let is_bad = |model: &&ModelConfig| {
        [BROKEN, MISSING, HANGS].iter().any(|kind| model.uri.contains(kind))
            || (model.uri.contains(HUGE) && spec.resources.memory_limit() < Some(ROOMY))
            || (model.uri.contains(RESHAPED) && !spec.rollout.allow_interface_change)
    };
    // A canary has pins only if the revision was downloaded ahead of its window.
    let canary = world
        .status()
        .rollout
        .candidate
        .as_ref()
        .and_then(|candidate| candidate.canary.as_ref())
        .filter(|_| world.phase() == Phase::Canary);
    let others = world
        .replicas
        .values()
        .filter(|replica| canary.is_none_or(|canary| canary.node != replica.spec.node));
    let others = others.map(|replica| &replica.spec.config).chain(&world.config_map);
    for model in others.flat_map(|config| &config.models).filter(is_bad) {
        assert!(model.sha256.is_none(), "{} went past its first node", model.uri);
    }
}

/// No node is given a revision before its stage, or outside the window.
fn no_node_is_early(world: &World, revisions_before: &BTreeMap<String, String>) {
    let (Some(status), spec) = (&world.server.status, &world.server.spec.rollout) else { return };
    let (Some(candidate), Some(settled)) = (&status.rollout.candidate, &status.rollout.settled) else {
        return;
    };
    let is_rollback = status
        .rollout
        .previous
        .as_ref()
        .is_some_and(|previous| previous.revision == candidate.revision && !previous.undone)
        || world.server.annotations().get(labels::UNDO)
            == Some(&format!("{}/{}", candidate.revision, settled.revision));
    for replica in world.replicas.values().map(|replica| &replica.spec).filter(|_| !is_rollback) {
        if replica.config.revision == candidate.revision
            && revisions_before.get(&replica.node) != Some(&candidate.revision)
        {
            let stage = spec.stages.iter().position(|stage| stage.node_selector["name"] == replica.node);
            assert!(
                stage.unwrap_or(spec.stages.len()) <= candidate.stage as usize,
                "{} is ahead of its stage",
                replica.node
            );
            assert!(world.window_is_open(), "{} swaps outside the window", replica.node);
        }
    }
}

fn a_manual_hold_ends_only_when_asked(world: &World, stage_before: Option<(String, u32)>) {
    let Some((revision, stage)) = stage_before else { return };
    let candidate =
        world.status().rollout.candidate.as_ref().filter(|candidate| candidate.revision == revision);
    let is_manual = world
        .server
        .spec
        .rollout
        .stages
        .get(stage as usize)
        .is_some_and(|stage| stage.hold == Some(Hold("Manual".into())));
    let is_promoted =
        world.server.annotations().get(labels::PROMOTE).is_some_and(|value| value.starts_with(&revision));
    let has_moved_on = candidate.is_some_and(|candidate| candidate.stage > stage)
        && !world.server.annotations().contains_key(labels::UNDO);
    assert!(!(is_manual && has_moved_on) || is_promoted, "stage {stage} was passed unasked");
}

fn one_revision_is_one_model(world: &World) {
    let mut digests = BTreeMap::new();
    let pinned = world.replicas.values().flat_map(|replica| {
        let config = &replica.spec.config;
        config
            .models
            .iter()
            .filter_map(|model| Some(((&config.revision, &model.name), model.sha256.as_ref()?)))
    });
    for (revision, digest) in pinned {
        assert_eq!(*digests.entry(revision).or_insert(digest), digest, "{revision:?} has two pins");
    }
}
