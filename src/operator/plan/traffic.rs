//! Which replicas are behind the Service. The last one that serves always is.

use super::observed::ServerPod;
use super::slot::{Cover, Slot};

pub fn route(slots: &mut [Slot]) {
    // A deselected replica that is kept is kept to serve.
    let carries = |slot: &Slot| slot.next.placed && !slot.is_sick() && !slot.withdrawn;
    let relieved = slots.iter().any(|slot| carries(slot) && slot.serves());
    for slot in slots.iter_mut() {
        let stays_as_last = slot.next.traffic && slot.may_serve() && !relieved;
        // After a reboot, a pod's status may still say Ready of a process that is gone.
        let is_falsely_ready = slot.is_up() && !slot.may_serve();
        slot.next.traffic = (carries(slot) && (slot.next.traffic || !is_falsely_ready)) || stays_as_last;
    }
    if !slots.iter().any(|slot| slot.next.traffic && slot.will_serve()) {
        for slot in slots.iter_mut().filter(|slot| slot.will_serve()) {
            slot.next.traffic = true;
        }
    }
}

/// Whether a pod should carry the traffic label. One that is about to be removed loses it first.
pub fn belongs_in_service(pod: &ServerPod, slot: &Slot, cover: Cover) -> bool {
    if slot.keeps(pod) {
        return slot.next.traffic;
    }
    let relieved =
        cover.others_serve(slot) || slot.live_pods().any(|view| view.pod.ready && slot.keeps(view.pod));
    pod.in_traffic && !relieved
}
