//! What is worth an event and a count: each is a difference between the old status and the new.

use super::slot::{Health, Slot};
use crate::api::{Cause, ModelServerStatus, ReplicaState, reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub cause: Cause,
    pub kind: NoticeKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoticeKind {
    Normal,
    Warning,
    /// A replica leaves its node, or the traffic.
    Move,
    Settled,
    Stalled,
}

impl NoticeKind {
    pub fn is_warning(self) -> bool {
        !matches!(self, Self::Normal | Self::Settled)
    }
}

fn notice(kind: NoticeKind, reason: &str, message: String) -> Option<Notice> {
    Some(Notice { kind, cause: Cause::new(reason, message) })
}

/// With every node selected, a placement is no decision, and a thousand events would say nothing.
pub fn of_replica(slot: &Slot, nodes_are_chosen: bool) -> Option<Notice> {
    let node = slot.name();
    let was_placed = slot.replica.is_some_and(|replica| replica.spec.placed);
    let known = slot.status().and_then(|status| Some((status.state?, status.reason.as_deref())));
    let was_sick = matches!(known, Some((ReplicaState::Quarantined | ReplicaState::Leaving, why)) if why != Some(reason::NOT_SELECTED));
    match &slot.health {
        Health::Sick(cause) if !was_sick && (was_placed || slot.quarantine.is_some()) => {
            let (kind, outcome) = match (was_placed, slot.next.traffic) {
                (false, _) => (NoticeKind::Warning, "it will get no replica"),
                (true, false) => (NoticeKind::Move, "its replica leaves the Service"),
                (true, true) => (NoticeKind::Move, "its replica leaves the Service once another serves"),
            };
            notice(kind, &cause.reason, format!("node {node}: {}; {outcome}", cause.message))
        }
        Health::Good if was_sick => {
            notice(NoticeKind::Normal, "NodeRecovered", format!("node {node} may serve again"))
        }
        _ if was_placed && !slot.next.placed => {
            notice(NoticeKind::Normal, "ReplicaRemoved", format!("removed the replica on node {node}"))
        }
        _ if !was_placed && slot.next.placed && nodes_are_chosen => {
            notice(NoticeKind::Normal, "ReplicaPlaced", format!("placed a replica on node {node}"))
        }
        _ => None,
    }
}

pub fn of_server(old: &ModelServerStatus, new: &ModelServerStatus) -> Vec<Notice> {
    let mut notices = Vec::new();
    let tester = |status: &ModelServerStatus| {
        let trial =
            status.rollout.trial.as_ref().filter(|trial| trial.pins.is_empty() && trial.stall.is_none())?;
        Some((trial.revision.clone(), status.rollout.turn.as_ref()?.node.clone()))
    };
    if let Some((revision, node)) = tester(new).filter(|now| tester(old).as_ref() != Some(now)) {
        notices.extend(notice(
            NoticeKind::Normal,
            reason::ROLLING_OUT,
            format!("trying revision {revision} on node {node}"),
        ));
    }
    if let Some(revision) =
        new.serving_revision.as_ref().filter(|_| new.serving_revision != old.serving_revision)
    {
        notices.extend(notice(
            NoticeKind::Settled,
            "RolledOut",
            format!("revision {revision} is the one to serve"),
        ));
    }
    for (condition, kind) in [(reason::STALLED, NoticeKind::Stalled), (reason::DEGRADED, NoticeKind::Warning)]
    {
        let active = |status: &ModelServerStatus| {
            let condition = status.condition(condition).filter(|condition| condition.status == "True")?;
            Some(Cause::new(&condition.reason, &condition.message))
        };
        let is_news = |cause: &Cause| {
            cause.reason != reason::STARTING
                && (active(old).is_none_or(|known| known.reason != cause.reason)
                    || old.wanted_revision != new.wanted_revision)
                && notices.iter().all(|notice| notice.cause.reason != cause.reason)
        };
        if let Some(cause) = active(new).filter(is_news) {
            notices.push(Notice { cause, kind });
        }
    }
    notices
}
