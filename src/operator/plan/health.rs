//! Turns signals into quarantines, unless too many nodes look bad at once.

use std::time::Duration;

use super::clock::Clock;
use super::observed::Observed;
use super::signals::{Signal, Signals};
use super::slot::{Health, Slot};
use crate::api::{Cause, Period, Quarantine, reason};

const DEFAULT_RECOVER_AFTER: Duration = Duration::from_secs(300);
const MAX_DOUBLINGS: u32 = 5;
/// How long after its release a node's next problem still counts as a relapse.
const PROBATION: Duration = Duration::from_secs(3600);

/// How many of `nodes` may look bad before a common cause is likelier than so many faults. Two of
/// three can really be bad, but never all.
pub fn most_bad_nodes(nodes: usize) -> usize {
    (nodes / 3).max(2).min(nodes.saturating_sub(1))
}

/// Sets each slot's health. Returns why nothing more is quarantined, if that is so.
pub fn judge(slots: &mut [Slot], observed: &Observed, clock: &Clock) -> Option<Cause> {
    let problems = &observed.server.spec.node_problems;
    let recover_after =
        problems.recover_after.as_ref().and_then(Period::duration).unwrap_or(DEFAULT_RECOVER_AFTER);
    let signals = Signals::new(problems, observed.policy.own_node.as_deref(), slots);

    let mut found = Vec::with_capacity(slots.len());
    for slot in slots.iter_mut() {
        let unreachable = signals.unreachable(slot, clock).map(|cause| Signal { cause, confirmed: true });
        let reported = signals.reported(slot.view, clock);
        let gone = |signal: &Signal| signal.confirmed && signal.cause.reason == reason::NODE_NOT_READY;
        slot.dead = unreachable.is_some() || reported.as_ref().is_some_and(gone);
        found.push(reported.into_iter().chain(unreachable).min_by_key(|signal| !signal.confirmed));
    }

    // A spare node that is switched off or still joining says nothing about the fleet.
    let counts = |slot: &Slot| slot.selected && (slot.next.placed || slot.view.node.is_ready());
    let counted = || slots.iter().zip(&found).filter(|(slot, _)| counts(slot));
    let total = counted().count();
    let bad = counted().filter(|(_, signal)| signal.as_ref().is_some_and(|signal| signal.confirmed)).count();
    let may_quarantine = bad <= most_bad_nodes(total);

    let mut first_held = None;
    for (slot, signal) in slots.iter_mut().zip(found) {
        let may_begin = may_quarantine && counts(slot);
        slot.quarantine = advance(slot.quarantine.take(), signal.as_ref(), may_begin, recover_after, clock);
        slot.health = health(slot, signal);
        if let (Health::Held(cause), true) = (&slot.health, counts(slot)) {
            first_held.get_or_insert_with(|| cause.on_node(slot.name()));
        }
    }
    first_held.map(|held| {
        let message = format!(
            "{bad} of {total} nodes look bad at once, so no more replicas are moved or taken out of traffic ({})",
            held.message
        );
        Cause::new(reason::TOO_MANY_BAD_NODES, message)
    })
}

fn health(slot: &Slot, signal: Option<Signal>) -> Health {
    if let Some(quarantine) = slot.active_quarantine() {
        Health::Sick(quarantine.cause.clone())
    } else if slot.view.node.cordoned {
        // An administrator's word needs no quarantine, and is not doubted however many nodes get it.
        Health::Sick(Cause::new(reason::CORDONED, "the node is cordoned"))
    } else if let Some(taint) = slot.untolerated {
        Health::Sick(Cause::new(
            reason::TAINTED,
            format!("the taint {}:{} is not tolerated", taint.key, taint.effect),
        ))
    } else {
        signal.filter(|signal| signal.confirmed).map_or(Health::Good, |signal| Health::Held(signal.cause))
    }
}

/// The next state of a node's record.
fn advance(
    record: Option<Quarantine>,
    signal: Option<&Signal>,
    may_begin: bool,
    recover_after: Duration,
    clock: &Clock,
) -> Option<Quarantine> {
    let begin = |signal: &Signal, relapses| Quarantine {
        cause: signal.cause.clone(),
        since: clock.stamp(),
        clear_since: None,
        released: false,
        relapses,
    };
    let actionable = signal.filter(|signal| signal.confirmed && may_begin);
    let Some(mut record) = record else { return actionable.map(|signal| begin(signal, 0)) };
    let term = recover_after * 2u32.pow(record.relapses.min(MAX_DOUBLINGS));

    if record.released {
        if let Some(signal) = actionable {
            return Some(begin(signal, record.relapses.saturating_add(1)));
        }
        let forgotten =
            record.clear_since.as_ref().is_none_or(|clear| clock.has_passed(clear.0, term + PROBATION));
        return (!forgotten).then_some(record);
    }
    if let Some(signal) = signal.filter(|signal| signal.confirmed) {
        // Probes start afresh with each operator, so their gaps are no sign that the node had healed.
        let returned = record.clear_since.take().is_some() && signal.cause == record.cause;
        if returned && signal.cause.reason != reason::UNREACHABLE {
            record.relapses = record.relapses.saturating_add(1);
        }
        record.cause.clone_from(&signal.cause);
    } else if signal.is_none() {
        record.released = clock.has_passed(record.clear_since.get_or_insert_with(|| clock.stamp()).0, term);
    }
    Some(record)
}
