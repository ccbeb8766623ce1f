//! Kubernetes events, which are also counted in metrics. Each is a difference between the old status and the new.

use super::decision::Decision;
use super::health::Health;
use crate::api::{Cause, HistoryEntry, ModelServerStatus, Outcome, Phase, ReplicaState, reason};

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
    RolledBack,
}

impl NoticeKind {
    pub fn is_warning(self) -> bool {
        !matches!(self, Self::Normal | Self::Settled)
    }
}

fn notice(kind: NoticeKind, reason: &str, message: String) -> Option<Notice> {
    Some(Notice { kind, cause: Cause::new(reason, message) })
}

/// Placements are announced only if `nodes_are_chosen`. When every node gets a replica, they would be noise.
pub fn of_replica(decision: &Decision, nodes_are_chosen: bool) -> Option<Notice> {
    let node = decision.node.name();
    let was_placed = decision.node.resource.is_some_and(|replica| replica.spec.placed);
    let known = decision.node.status().and_then(|status| Some((status.state?, status.reason.as_deref())));
    let was_sick = matches!(known, Some((ReplicaState::Quarantined | ReplicaState::Leaving, why)) if why != Some(reason::NOT_SELECTED));
    match &decision.node.health {
        Health::Sick(cause) if !was_sick && (was_placed || decision.node.quarantine.is_some()) => {
            let (kind, outcome) = match (was_placed, decision.traffic) {
                (false, _) => (NoticeKind::Warning, "it will get no replica"),
                (true, false) => (NoticeKind::Move, "its replica leaves the Service"),
                (true, true) => (NoticeKind::Move, "its replica leaves the Service once another serves"),
            };
            notice(kind, &cause.reason, format!("node {node}: {}; {outcome}", cause.message))
        }
        Health::Good if was_sick => {
            notice(NoticeKind::Normal, "NodeRecovered", format!("node {node} may serve again"))
        }
        _ if was_placed && !decision.is_placed() => {
            notice(NoticeKind::Normal, "ReplicaRemoved", format!("removed the replica on node {node}"))
        }
        _ if !was_placed && decision.is_placed() && nodes_are_chosen => {
            notice(NoticeKind::Normal, "ReplicaPlaced", format!("placed a replica on node {node}"))
        }
        _ => None,
    }
}

pub fn of_server(old: &ModelServerStatus, new: &ModelServerStatus) -> Vec<Notice> {
    let mut notices = Vec::new();
    let canary = |status: &ModelServerStatus| {
        let candidate =
            status.rollout.candidate.as_ref().filter(|_| status.rollout.phase == Some(Phase::Canary))?;
        Some((candidate.revision.clone(), candidate.canary.as_ref()?.node.clone()))
    };
    if let Some((revision, node)) = canary(new).filter(|now| canary(old).as_ref() != Some(now)) {
        notices.extend(notice(
            NoticeKind::Normal,
            reason::ROLLING_OUT,
            format!("trying revision {revision} on node {node}"),
        ));
    }
    notices
        .extend(new.rollout.history.iter().rev().flat_map(|entry| of_revision(entry, &old.rollout.history)));
    let hold = |status: &ModelServerStatus| {
        let condition =
            status.condition(reason::RECONCILING).filter(|condition| condition.reason == reason::HOLDING)?;
        Some((status.rollout.candidate.as_ref()?.stage, condition.message.clone()))
    };
    if let Some((_, message)) =
        hold(new).filter(|(stage, _)| hold(old).is_none_or(|(known, _)| known != *stage))
    {
        notices.extend(notice(NoticeKind::Normal, reason::HOLDING, message));
    }
    for (condition, kind) in [(reason::STALLED, NoticeKind::Stalled), (reason::DEGRADED, NoticeKind::Warning)]
    {
        let active = |status: &ModelServerStatus| {
            let condition = status.condition(condition).filter(|condition| condition.status == "True")?;
            Some(Cause::new(&condition.reason, &condition.message))
        };
        let is_new = |cause: &Cause| {
            cause.reason != reason::STARTING
                && (active(old).is_none_or(|known| known.reason != cause.reason)
                    || old.wanted_revision != new.wanted_revision)
                && notices.iter().all(|notice| notice.cause.reason != cause.reason)
        };
        if let Some(cause) = active(new).filter(is_new) {
            notices.push(Notice { cause, kind });
        }
    }
    let missing_guard = |status: &ModelServerStatus| {
        let condition = status.condition(reason::GUARDED)?;
        (condition.reason == reason::GUARD_MISSING).then(|| condition.message.clone())
    };
    if let (None, Some(message)) = (missing_guard(old), missing_guard(new)) {
        notices.extend(notice(NoticeKind::Warning, reason::GUARD_MISSING, message));
    }
    notices
}

/// What is new in one entry of the history.
fn of_revision(entry: &HistoryEntry, known: &[HistoryEntry]) -> Vec<Notice> {
    let revision = &entry.revision;
    let before = known.iter().find(|old| (&old.revision, &old.started) == (revision, &entry.started));
    let compared =
        entry.comparison.as_ref().filter(|_| before.is_none_or(|before| before.comparison.is_none()));
    let compared = compared
        .and_then(|text| notice(NoticeKind::Normal, "Compared", format!("revision {revision}: {text}")));
    let ended = match (entry.outcome, &entry.cause) {
        _ if entry.ended.is_none() || before.is_some_and(|before| before.outcome == entry.outcome) => None,
        (Outcome::Settled, _) => notice(
            NoticeKind::Settled,
            "RolledOut",
            format!("revision {revision} has reached every healthy replica"),
        ),
        (Outcome::RolledBack, Some(cause)) => notice(
            NoticeKind::RolledBack,
            &cause.reason,
            format!("rolled revision {revision} back: {}", cause.message),
        ),
        _ => None,
    };
    compared.into_iter().chain(ended).collect()
}
