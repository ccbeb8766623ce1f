//! Brings each replica to the target pod.
//!
//! The DaemonSet's controller rolls its own pods, starting each beside the old one. This module steps in
//! only where that would stall. Old and new static pods share a port, so this module replaces those one at
//! a time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::clock::Clock;
use super::health::Assessed;
use super::observed::Admission;
use super::placement::stuck_replicas;
use super::pod_target::{PodChoice, fits_beside_old};
use super::replica::{HashedPod, Replica, ReplicaCounts};
use crate::api::{Cause, Mode, PodSettings, reason};

/// How long a new pod on a sick node may hold up the DaemonSet's roll.
const SICK_NODE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct PodRollout<'a> {
    pub replicas: Vec<Replica<'a>>,
    pub daemon_set: Option<PodSettings>,
    pub wants_dry_run: bool,
    /// Why the namespace would not admit the static pod's mirror.
    pub refusal: Option<Cause>,
    /// What the change waits for.
    pub waiting: Option<Cause>,
    /// The nodes that have no room for the target static pod, and why.
    pub no_room: BTreeMap<&'a str, Cause>,
}

pub fn assign<'a>(
    holders: &[&'a Assessed<'a>],
    choice: &'a PodChoice,
    admission: Option<&Admission>,
    clock: &Clock,
) -> PodRollout<'a> {
    let replicas: Vec<_> = holders.iter().map(|node| Replica::unchanged(node)).collect();
    let (target, settled) = (choice.hashed_target(), choice.settled.as_ref());
    let mut rollout = match choice.target.mode {
        Mode::DaemonSet => {
            PodRollout { replicas: assign_daemon_pods(replicas, target, clock), ..Default::default() }
        }
        Mode::StaticPod if choice.forbidden.is_some() && choice.target == choice.wanted => {
            PodRollout { replicas, ..Default::default() }
        }
        Mode::StaticPod => assign_static_pods(replicas, target, settled != Some(&choice.target), admission),
    };

    let in_use =
        choice.target.mode == Mode::DaemonSet || rollout.replicas.iter().any(|replica| replica.daemon_pod);
    let templates = [Some(&choice.target), settled, Some(&choice.wanted)];
    rollout.daemon_set =
        templates.into_iter().flatten().find(|pod| in_use && pod.mode == Mode::DaemonSet).cloned();
    if rollout.daemon_set.is_none() {
        rollout.replicas.iter_mut().for_each(|replica| replica.daemon_pod = false);
    }
    rollout
}

/// The replicas that a change waits for: all but those whose node is unfit, down, or cannot start the
/// target pod. One that is stuck with an earlier pod may yet start with this one.
fn awaited<'r, 'a>(replicas: &'r [Replica<'a>], hash: &'r str) -> impl Iterator<Item = &'r Replica<'a>> {
    let stuck = stuck_replicas(replicas.iter().map(|replica| replica.node));
    replicas.iter().filter(move |Replica { node, .. }| {
        let is_stuck = stuck.contains(&node.name()) && node.pod().is_none_or(|view| view.pod.hash == hash);
        node.is_fit() && !node.down && !is_stuck
    })
}

fn stays_ready(replica: &Replica) -> bool {
    replica.node.is_ready() && (replica.daemon_pod || replica.static_pod.is_some())
}

fn has_daemon_pods(node: &Assessed) -> bool {
    node.pods.iter().any(|view| view.pod.mode == Mode::DaemonSet)
}

fn assign_daemon_pods<'a>(
    mut replicas: Vec<Replica<'a>>,
    target: HashedPod,
    clock: &Clock,
) -> Vec<Replica<'a>> {
    let counts = ReplicaCounts::of(replicas.iter().copied());
    let mut may_take_one_down = awaited(&replicas, target.hash).all(stays_ready);
    for replica in &mut replicas {
        let node = replica.node;
        let surge = node.pod_with(target.hash).filter(|view| !view.pod.ready && node.live_pods().count() > 1);
        // The DaemonSet surges on one node at a time, so a new pod that cannot start blocks the roll.
        // Removing the node's label ends both pods there. A new one then starts alone.
        let must_clear = surge.is_some_and(|view| {
            counts.others_serve(*replica)
                && (node.down
                    || (node.is_sick() && clock.has_passed(view.pod.created, SICK_NODE_PATIENCE))
                    || (!view.pod.started
                        && !fits_beside_old(node, target.settings)
                        && std::mem::take(&mut may_take_one_down)))
        });
        let is_clearing = node.current.placed && !node.current.daemon_pod && has_daemon_pods(node);
        replica.daemon_pod = !(must_clear || is_clearing);
        if must_clear || node.is_ready_with(target.hash) {
            replica.static_pod = None;
        }
    }
    replicas
}

fn assign_static_pods<'a>(
    mut replicas: Vec<Replica<'a>>,
    target: HashedPod<'a>,
    is_untried: bool,
    admission: Option<&Admission>,
) -> PodRollout<'a> {
    // If a node's agent refused a different pod, the node still runs the target pod. Assign it the target
    // again first. Otherwise the agent might accept the other pod later, while a second replica is down.
    for replica in &mut replicas {
        if replica.node.agent_refusal().is_some() && replica.node.is_ready_with(target.hash) {
            replica.static_pod = Some(target);
        }
    }
    let counts = ReplicaCounts::of(replicas.iter().copied());
    let has_target = |replica: &Replica| replica.static_pod.is_some_and(|pod| pod.hash == target.hash);
    let mut may_take_one_down = awaited(&replicas, target.hash).all(|replica| {
        stays_ready(replica) && (!has_target(replica) || replica.node.is_ready_with(target.hash))
    });
    let mut awaits_mirror = (replicas.iter()).any(|replica| {
        replica.node.is_fit() && has_target(replica) && replica.node.pod_with(target.hash).is_none()
    });

    let mut rollout = PodRollout::default();
    for replica in &mut replicas {
        let node = replica.node;
        if has_target(replica) {
            replica.daemon_pod &= !node.is_ready_with(target.hash);
            continue;
        }
        let (has_others, others_serve) = (counts.has_others(*replica), counts.others_serve(*replica));
        let may_go_down = may_take_one_down && (others_serve || !has_others);
        // A sick node's pod is changed last, when the new one has proved itself elsewhere.
        if (stays_ready(replica) && !may_go_down) || (is_untried && node.is_sick() && has_others) {
            continue;
        }
        if let Some(cause) = node.lacks_room_for(target.settings) {
            rollout.no_room.insert(node.name(), cause);
            continue;
        }
        let image = &target.settings.image;
        if is_untried && node.agent().is_none_or(|agent| agent.image != *image) {
            let cause =
                Cause::new(reason::WAITING_FOR_AGENT, format!("waiting for the agent to have {image}"));
            rollout.waiting.get_or_insert(cause.on_node(node.name()));
            continue;
        }
        // An agent of contract version 0 would run the pod without the settings that it does not know. Later
        // ones refuse such a pod themselves.
        if target.settings.has_options() && node.agent().is_none_or(|agent| agent.contract_version == 0) {
            let cause = Cause::new(reason::WAITING_FOR_AGENT, "waiting for an agent that knows spec.pod");
            rollout.waiting.get_or_insert(cause.on_node(node.name()));
            continue;
        }
        rollout.wants_dry_run = true;
        match admission {
            Some(Admission::Admitted { under_quota }) if !(*under_quota && awaits_mirror) => {}
            Some(Admission::Refused(message)) => {
                rollout.refusal = Some(Cause::new(reason::POD_REFUSED, message));
                continue;
            }
            _ => continue,
        }
        may_take_one_down &= !node.is_ready();
        // The kubelet would evict other pods to make room for a static pod, so remove our own DaemonSet pod
        // first if it is in the way.
        if !fits_beside_old(node, target.settings) || (!replica.daemon_pod && has_daemon_pods(node)) {
            replica.daemon_pod &= node.is_ready() && !others_serve;
            continue;
        }
        replica.static_pod = Some(target);
        awaits_mirror = true;
    }
    PodRollout { replicas, ..rollout }
}
