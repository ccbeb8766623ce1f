//! The operator's decisions for one ModelServer: a pure function of what was observed and the time.
//!
//! Each node is a [`slot::Slot`], and the stages decide the slots in turn: health, which pod,
//! placement, pods, models, traffic. All that must be remembered goes into the ModelServer's status
//! and its ModelReplicas, and any prefix of a plan's writes is a state that the next plan can go on from.

mod changes;
mod clock;
mod health;
mod notices;
pub mod observed;
mod peers;
mod placement;
mod pod_rollout;
mod pod_target;
mod replica_status;
mod revision;
mod rollout;
mod server_status;
mod signals;
mod slot;
mod swap;
#[cfg(test)]
mod tests;
mod traffic;
mod trouble;

use jiff::Timestamp;

pub use changes::{Changes, PodRef, ReplicaChange, ReplicaWrite};
pub use notices::{Notice, NoticeKind};
pub use signals::KERNEL_EVENTS;

use crate::api::{Cause, Mode, ModelServerStatus, PodSettings, RolloutRecord, ServiceType, reason};
use crate::contract::Config;
use clock::Clock;
use observed::{Contact, Observed};

#[derive(Debug)]
pub struct Plan {
    pub status: ModelServerStatus,
    pub notices: Vec<Notice>,
    /// What the ConfigMap holds for new pods.
    pub config: Config,
    pub service: ServicePlan,
    pub daemon_set: Option<PodSettings>,
    pub changes: Changes,
    /// A static pod that would be started if the namespace admitted its mirror.
    pub wants_dry_run: Option<PodSettings>,
    /// Whether other people's pods coming and going could change the plan.
    pub short_of_room: bool,
    /// Whether the replicas are worth probing often.
    pub in_motion: bool,
    /// When time alone could change the plan.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServicePlan {
    pub kind: ServiceType,
    /// Each client keeps to one pod, which holds its sequences.
    pub sticky: bool,
}

pub fn plan(observed: &Observed, now: Timestamp) -> Plan {
    let (server, clock) = (observed.server, Clock::at(now));
    let known = server.status.clone().unwrap_or_default();
    let mut record = known.rollout.clone();
    let wanted = server.wanted_config();
    let settled = record.settled.as_ref().and_then(|settled| revision::recover(settled, &wanted, observed));
    record.settled.take_if(|_| settled.is_none());

    let mut slots = slot::gather(observed);
    let held = health::judge(&mut slots, observed, &clock);
    for slot in slots.iter_mut().filter(|slot| slot.next.placed) {
        slot.trouble = trouble::of_slot(slot, observed, record.pod_target.as_ref());
    }
    let pods = pod_target::choose(&slots, observed, settled.as_ref(), &mut record, &clock);
    let replicas = server.spec.replicas.map(|count| usize::try_from(count).unwrap_or(0));
    let placement = placement::place(&mut slots, replicas, &pods.target);
    let pod_rollout = pod_rollout::assign(
        &mut slots,
        &pods,
        record.settled_pod.as_ref(),
        observed.admission.as_ref(),
        &clock,
    );

    // A stalled change of pod holds up only the models that need it.
    let has_secrets = pods.target.mode == Mode::StaticPod
        || pod_target::credential_secrets(&wanted).is_subset(&pods.target.credential_secrets);
    let pods_are_fit =
        record.settled_pod.as_ref() == Some(&pods.target) && has_secrets && pods.forbidden.is_none();
    let outcome = rollout::Rollout { observed, wanted: &wanted, pods_are_fit, clock: &clock }.advance(
        &mut slots,
        &mut record,
        settled,
    );
    traffic::route(&mut slots);

    let config = outcome.settled.unwrap_or_default();
    let changes = changes::between(observed, &mut slots, &config);
    let service = service(observed, &record, &pods.wanted);
    let short_of_room = placement.shortfall.is_some() || record.settled_pod.as_ref() != Some(&pods.wanted);
    let stalled = (observed.obstacle.clone().or(pods.forbidden).or(pod_rollout.refusal))
        .or_else(|| stall(&record, outcome.stalled, &wanted));
    let findings = server_status::Findings {
        slots: &slots,
        wanted_revision: &wanted.revision,
        wanted_pod: &pods.wanted,
        waiting: pod_rollout.waiting,
        clock: &clock,
        placement,
        held,
        stalled,
        record,
    };
    let status = findings.summarize(server);
    Plan {
        notices: notices::of_server(&known, &status),
        daemon_set: pod_rollout.daemon_set,
        wants_dry_run: pod_rollout.wants_dry_run.then_some(pods.target),
        in_motion: status.condition(reason::RECONCILING).is_some_and(|condition| condition.status == "True")
            || slots.iter().any(|slot| !slot.is_sick() && matches!(slot.contact(), Contact::Silent { .. })),
        wake: clock.wake(),
        status,
        config,
        service,
        changes,
        short_of_room,
    }
}

/// A failed change, with what serves in its place.
fn stall(record: &RolloutRecord, of_model: Option<Cause>, wanted: &Config) -> Option<Cause> {
    if let Some(stall) = &record.pod_stall {
        return Some(Cause::new(
            &stall.cause.reason,
            format!("the new pod failed, so the last good one stays: {}", stall.cause.message),
        ));
    }
    let cause = of_model?;
    let Some(settled) = &record.settled else { return Some(cause) };
    let message =
        format!("revision {} failed, so {} stays: {}", wanted.revision, settled.revision, cause.message);
    Some(Cause::new(cause.reason, message))
}

fn service(observed: &Observed, record: &RolloutRecord, wanted_pod: &PodSettings) -> ServicePlan {
    let has_token = |pod: &PodSettings| pod.token_secret.is_some();
    let hash = wanted_pod.hash();
    let unguarded =
        |view: &observed::PodView| view.pod.ready && !view.pod.terminating && view.pod.hash != hash;
    // One edit may add a token and open the Service. It opens only once every pod asks for the token.
    let too_early = !observed.exposed
        && has_token(wanted_pod)
        && (!record.settled_pod.as_ref().is_some_and(has_token) || observed.pods.iter().any(unguarded));
    let pins = record
        .settled
        .iter()
        .map(|settled| &settled.pins)
        .chain(record.trial.iter().map(|trial| &trial.pins));
    ServicePlan {
        kind: if too_early { ServiceType::ClusterIP } else { observed.server.spec.service.kind },
        sticky: pins.flatten().any(|pin| pin.stateful),
    }
}
