//! Brings each node to the target pod.
//!
//! The DaemonSet's controller rolls its own pods, starting each beside the old one. This module
//! steps in only where that would stall. Static pods, which share a port, it replaces one at a time.

use std::time::Duration;

use super::clock::Clock;
use super::observed::Admission;
use super::placement::stuck_replicas;
use super::pod_target::{PodChoice, fits_beside_old};
use super::slot::{Cover, Slot};
use crate::api::{Cause, Mode, PodSettings, reason};

/// How long a new pod on a sick node may hold up the DaemonSet's roll.
const SICK_NODE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct PodRollout {
    pub daemon_set: Option<PodSettings>,
    pub wants_dry_run: bool,
    /// Why the namespace would not admit the static pod's mirror.
    pub refusal: Option<Cause>,
    /// What the change waits for.
    pub waiting: Option<Cause>,
}

pub fn assign(
    slots: &mut [Slot],
    choice: &PodChoice,
    settled: Option<&PodSettings>,
    admission: Option<&Admission>,
    clock: &Clock,
) -> PodRollout {
    for slot in slots.iter_mut().filter(|slot| !slot.next.placed) {
        slot.next.daemon_pod = false;
        slot.next.static_pod = None;
    }
    let target = &choice.target;
    let mut rollout = PodRollout::default();
    match target.mode {
        Mode::DaemonSet => assign_daemon_pods(slots, target, clock),
        Mode::StaticPod if choice.forbidden.is_some() && *target == choice.wanted => {}
        Mode::StaticPod => rollout = assign_static_pods(slots, target, settled != Some(target), admission),
    }

    let in_use = target.mode == Mode::DaemonSet || slots.iter().any(|slot| slot.next.daemon_pod);
    let templates = [Some(target), settled, Some(&choice.wanted)];
    rollout.daemon_set =
        templates.into_iter().flatten().find(|pod| in_use && pod.mode == Mode::DaemonSet).cloned();
    if rollout.daemon_set.is_none() {
        slots.iter_mut().for_each(|slot| slot.next.daemon_pod = false);
    }
    rollout
}

/// Whether every good replica that can be up is, so that one may go down.
fn at_full_strength(slots: &[Slot], hash: &str) -> bool {
    let stuck = stuck_with(slots, hash);
    slots
        .iter()
        .enumerate()
        .all(|(index, slot)| !slot.is_good() || slot.dead || stuck.contains(&index) || is_kept_up(slot))
}

fn is_kept_up(slot: &Slot) -> bool {
    slot.is_up() && (slot.next.daemon_pod || slot.next.static_pod.is_some())
}

/// A replica that is stuck with an earlier pod may yet start with this one.
fn stuck_with(slots: &[Slot], hash: &str) -> Vec<usize> {
    let mut stuck = stuck_replicas(slots);
    stuck.retain(|&index| slots[index].pod().is_none_or(|view| view.pod.hash == hash));
    stuck
}

fn has_daemon_pods(slot: &Slot) -> bool {
    slot.pods.iter().any(|view| view.pod.mode == Mode::DaemonSet)
}

fn assign_daemon_pods(slots: &mut [Slot], target: &PodSettings, clock: &Clock) {
    let (hash, cover) = (target.hash(), Cover::of(slots));
    let mut may_take_one_down = at_full_strength(slots, &hash);
    for slot in slots.iter_mut().filter(|slot| slot.next.placed) {
        let was_cleared = slot.replica.is_some_and(|replica| replica.spec.placed && !replica.spec.daemon_pod);
        let surge = slot.pod_with(&hash).filter(|view| !view.pod.ready && slot.live_pods().count() > 1);
        // Both pods go, and a new one starts alone. That frees the room, and the roll's one surge.
        let clear = surge.is_some_and(|view| {
            cover.others_serve(slot)
                && (slot.dead
                    || (slot.is_sick() && clock.has_passed(view.pod.created, SICK_NODE_PATIENCE))
                    || (!view.pod.started
                        && !fits_beside_old(slot, target)
                        && std::mem::take(&mut may_take_one_down)))
        });
        slot.next.daemon_pod = !(clear || (was_cleared && has_daemon_pods(slot)));
        if clear || slot.is_ready_with(&hash) {
            slot.next.static_pod = None;
        }
    }
}

fn assign_static_pods(
    slots: &mut [Slot],
    target: &PodSettings,
    untried: bool,
    admission: Option<&Admission>,
) -> PodRollout {
    let (hash, cover) = (target.hash(), Cover::of(slots));
    let given = |slot: &Slot| slot.next.static_pod.as_ref() == Some(target);
    let stuck = stuck_with(slots, &hash);
    let pending = |(index, slot): (usize, &Slot)| {
        slot.is_good() && !slot.dead && given(slot) && !slot.is_ready_with(&hash) && !stuck.contains(&index)
    };
    let mut may_take_one_down = at_full_strength(slots, &hash) && !slots.iter().enumerate().any(pending);
    let mut mirror_awaited =
        slots.iter().any(|slot| slot.is_good() && given(slot) && slot.pod_with(&hash).is_none());

    let mut rollout = PodRollout::default();
    for slot in slots.iter_mut().filter(|slot| slot.next.placed) {
        if given(slot) {
            slot.next.daemon_pod &= !slot.is_ready_with(&hash);
            continue;
        }
        let may_go_down = may_take_one_down && (cover.others_serve(slot) || !cover.has_others(slot));
        // A sick node's pod is changed last, when the new one has proved itself elsewhere.
        if (is_kept_up(slot) && !may_go_down) || (untried && slot.is_sick() && cover.has_others(slot)) {
            continue;
        }
        if let Some(cause) = slot.lacks_room_for(target) {
            slot.trouble = Some(cause);
            continue;
        }
        if untried && slot.agent().is_none_or(|agent| agent.image != target.image) {
            let cause = Cause::new(
                reason::WAITING_FOR_AGENT,
                format!("waiting for the agent to have {}", target.image),
            );
            rollout.waiting.get_or_insert(cause.on_node(slot.name()));
            continue;
        }
        rollout.wants_dry_run = true;
        match admission {
            Some(Admission::Admitted { under_quota }) if !(*under_quota && mirror_awaited) => {}
            Some(Admission::Refused(message)) => {
                rollout.refusal = Some(Cause::new(reason::POD_REFUSED, message));
                continue;
            }
            _ => continue,
        }
        may_take_one_down &= !slot.is_up();
        // The kubelet would evict neighbours to make room, so a DaemonSet pod in the way goes first.
        if !fits_beside_old(slot, target) || (!slot.next.daemon_pod && has_daemon_pods(slot)) {
            slot.next.daemon_pod &= slot.is_up() && !cover.others_serve(slot);
            continue;
        }
        slot.next.static_pod = Some(target.clone());
        mirror_awaited = true;
    }
    rollout
}
