//! Which nodes hold a replica. A choice stands until the node is unfit or one too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::slot::{Health, Slot};
use crate::api::{Cause, PodSettings, reason};
use crate::contract::Fault;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// More replicas than this that cannot start point to the pod and not to their nodes.
const MOST_STUCK: usize = 2;

pub struct Placement {
    pub wanted: usize,
    /// Why fewer good replicas are placed than wanted.
    pub shortfall: Option<Cause>,
}

pub fn place(slots: &mut [Slot], replicas: Option<usize>, pod: &PodSettings) -> Placement {
    for slot in slots.iter_mut().filter(|slot| slot.next.placed && !slot.has_started()) {
        slot.next.placed = slot.lacks_room_for(pod).is_none();
    }
    let wanted = match replicas {
        Some(count) => {
            place_some(slots, count, pod);
            count
        }
        None => {
            place_all(slots, pod);
            slots.iter().filter(|slot| slot.selected).count()
        }
    };
    let good = slots.iter().filter(|slot| slot.is_good()).count();
    let short = good < wanted || (good == 0 && replicas.is_none());
    Placement { wanted, shortfall: short.then(|| explain_shortfall(slots, wanted, pod)) }
}

fn can_take(slot: &Slot, pod: &PodSettings) -> bool {
    !slot.next.placed && slot.selected && slot.view.node.is_ready() && slot.lacks_room_for(pod).is_none()
}

/// A sick node keeps its pod, out of traffic, as there is nowhere else for it to go.
fn place_all(slots: &mut [Slot], pod: &PodSettings) {
    for slot in slots.iter_mut().filter(|slot| can_take(slot, pod)) {
        slot.next.placed = true;
    }
    let good = || slots.iter().filter(|slot| slot.is_good());
    let awaits_successor = good().next().is_some() && !good().any(Slot::serves);
    for slot in slots.iter_mut().filter(|slot| !slot.selected) {
        slot.next.placed = awaits_successor && slot.is_up();
    }
}

fn place_some(slots: &mut [Slot], count: usize, pod: &PodSettings) {
    let stuck = stuck_replicas(slots);
    // However many nodes look bad, a replica more cannot be worse than none at all.
    let all_dead = slots.iter().all(|slot| slot.dead || !slot.next.placed);
    let mut kept: Vec<usize> =
        (0..slots.len()).filter(|&i| slots[i].is_good() && !all_dead && !stuck.contains(&i)).collect();
    let mut zones: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    for &index in &kept {
        *zones.entry(zone(&slots[index])).or_default() += 1;
    }

    while kept.len() > count {
        let spare = |&position: &usize| {
            let slot = &slots[kept[position]];
            (slot.dead, !slot.may_serve(), slot.quarantine.is_some(), zones[&zone(slot)])
        };
        let Some(position) = (0..kept.len()).max_by_key(spare) else { break };
        let slot = &mut slots[kept.remove(position)];
        slot.next.placed = false;
        *zones.entry(zone(slot)).or_default() -= 1;
    }
    // Where every node looks bad, serving from one of them beats not serving.
    let any_good_node = slots.iter().any(|slot| slot.selected && slot.health == Health::Good);
    while kept.len() < count {
        let fit = |slot: &Slot| slot.health == Health::Good || !(any_good_node || slot.is_sick());
        let best =
            (0..slots.len()).filter(|&i| fit(&slots[i]) && can_take(&slots[i], pod)).min_by_key(|&i| {
                let slot = &slots[i];
                (
                    zones.get(&zone(slot)).copied().unwrap_or(0),
                    slot.quarantine.is_some(),
                    Reverse(slot.view.free.bytes),
                )
            });
        let Some(index) = best else { break };
        slots[index].next.placed = true;
        *zones.entry(zone(&slots[index])).or_default() += 1;
        kept.push(index);
    }

    if all_dead && kept.is_empty() && count > 0 {
        place_on_least_sick(slots, pod);
    }

    // An old replica goes only once a new one serves in its place.
    let serving = kept.iter().filter(|&&index| slots[index].serves()).count();
    let mut leaving: Vec<usize> =
        (0..slots.len()).filter(|&i| slots[i].next.placed && !slots[i].is_good()).collect();
    leaving.sort_by_key(|&index| {
        Reverse((slots[index].may_serve(), !slots[index].dead, slots[index].next.traffic))
    });
    for (rank, index) in leaving.into_iter().enumerate() {
        // A node that the user deselected is not waited on for a successor that has no node.
        let needed = if slots[index].selected { count } else { kept.len() };
        slots[index].next.placed = serving + rank < needed;
    }
    // Released earlier, a stuck node would be chosen again.
    for index in stuck {
        slots[index].next.placed = serving < count;
    }
}

/// A cordon or a taint is the administrator's word, and holds even now.
fn place_on_least_sick(slots: &mut [Slot], pod: &PodSettings) {
    let usable =
        slots.iter_mut().filter(|slot| !slot.dead && !slot.view.node.cordoned && can_take(slot, pod));
    let still_bad =
        |slot: &Slot| slot.quarantine.as_ref().is_none_or(|quarantine| quarantine.clear_since.is_none());
    if let Some(slot) = usable.min_by_key(|slot| still_bad(slot)) {
        slot.next.placed = true;
    }
}

/// Replicas that cannot start for a reason of their node's own.
pub fn stuck_replicas(slots: &[Slot]) -> Vec<usize> {
    let works_elsewhere = slots.iter().any(Slot::is_up);
    let is_stuck = |slot: &Slot| {
        slot.is_good()
            && !slot.is_up()
            && (slot.has_fault(Fault::Node)
                || (works_elsewhere && !slot.has_started() && slot.trouble.is_some()))
    };
    (0..slots.len()).filter(|&index| is_stuck(&slots[index])).take(MOST_STUCK).collect()
}

fn zone<'a>(slot: &Slot<'a>) -> Option<&'a str> {
    slot.view.node.labels.get(ZONE_LABEL).map(String::as_str)
}

fn explain_shortfall(slots: &[Slot], wanted: usize, pod: &PodSettings) -> Cause {
    let unfit = |slot: &Slot| {
        let cause = match &slot.health {
            Health::Sick(cause) | Health::Held(cause) => cause.clone(),
            Health::Good if slot.view.node.is_ready() => slot.lacks_room_for(pod)?,
            Health::Good => Cause::new(reason::NODE_NOT_READY, "the node is not ready"),
        };
        Some(cause.on_node(slot.name()))
    };
    let selected = slots.iter().filter(|slot| slot.selected).count();
    // A node that holds a replica is the one that the user will ask about.
    let mut unused: Vec<_> = slots.iter().filter(|slot| slot.selected && !slot.is_good()).collect();
    unused.sort_by_key(|slot| !slot.next.placed);
    if let Some(cause) = unused.into_iter().find_map(unfit) {
        return cause;
    }
    let tainted = slots.iter().filter(|slot| slot.matches_selector && !slot.selected).find_map(unfit);
    let aside = tainted.map(|cause| format!(" ({})", cause.message)).unwrap_or_default();
    if selected == 0 {
        Cause::new(reason::NO_MATCHING_NODES, format!("no node fits nodeSelector and tolerations{aside}"))
    } else {
        let message = format!(
            "{wanted} replicas are wanted and only {selected} nodes fit nodeSelector and tolerations{aside}"
        );
        Cause::new(reason::NOT_ENOUGH_NODES, message)
    }
}
