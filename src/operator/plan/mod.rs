//! The operator's decisions for one ModelServer: a pure function of what was observed and the time.
//!
//! [`plan`] runs the steps in order. Each reads the results of those before it and returns its own, and
//! none changes another's. All that must be remembered goes into the ModelServer's status and its
//! ModelReplicas, so the next plan can carry on however few of this plan's writes were made.

mod changes;
mod clock;
mod crash;
mod decision;
mod facts;
mod guards;
mod health;
mod notices;
pub mod observed;
mod peers;
mod placement;
mod pod_rollout;
mod pod_target;
mod quarantine;
mod replica;
mod replica_status;
mod rollout;
mod server_status;
mod service;
mod signals;
mod swap;
#[cfg(test)]
mod tests;
mod traffic;
mod trouble;

use jiff::Timestamp;

pub use changes::{Changes, PodRef, ReplicaChange, ReplicaWrite};
pub use guards::{GuardChanges, NewGuard};
pub use notices::{Notice, NoticeKind};
pub use service::ServicePlan;
pub use signals::KERNEL_EVENTS;

use crate::api::{Cause, KeptRevisions, ModelServerStatus, PodSettings, RolloutRecord, reason};
use crate::contract::Config;
use clock::Clock;
use observed::{Contact, Observed};
use replica::ReplicaCounts;
use rollout::Rollout;

#[derive(Debug)]
pub struct Plan {
    pub status: ModelServerStatus,
    pub notices: Vec<Notice>,
    /// What the ConfigMap holds for new pods.
    pub config: Config,
    /// What the ConfigMap holds of earlier revisions.
    pub revisions: KeptRevisions,
    pub service: ServicePlan,
    pub daemon_set: Option<PodSettings>,
    pub changes: Changes,
    pub guards: GuardChanges,
    /// A static pod that would be started if the namespace admitted its mirror.
    pub wants_dry_run: Option<PodSettings>,
    /// Whether other people's pods coming and going could change the plan.
    pub short_of_room: bool,
    /// Whether the replicas are worth probing often.
    pub probe_often: bool,
    /// When time alone could change the plan.
    pub wake: Option<Timestamp>,
}

pub fn plan(observed: &Observed, now: Timestamp) -> Plan {
    let (server, clock) = (observed.server, &Clock::at(now));
    let wanted = &server.wanted_config();
    let recorded = rollout::recall(observed, wanted, clock);
    let rollout = Rollout::from_record(&recorded, wanted, observed);

    // 1. How each node and its pod are doing.
    let health::Assessment { nodes, too_many_bad } = health::assess(facts::gather(observed), observed, clock);

    // 2. Which pod the nodes should have.
    let pods = &pod_target::choose(&nodes, observed, &rollout, &recorded, clock);

    // 3. Which nodes hold a replica.
    let placement = placement::place(&nodes, rollout.replicas_needed(server), &pods.target);

    // 4. Which pods each replica has now, on its way to the target.
    let pod_rollout = pod_rollout::assign(&placement.nodes, pods, observed.admission.as_ref(), clock);
    let replicas = pod_rollout.replicas.as_slice();
    let counts = ReplicaCounts::of(replicas.iter().copied());

    // 5. The phase of the rollout of models, and the goal that it sets.
    let rollout::Advanced { rollout, goal, stalled, hold } =
        rollout.advance(&rollout::Inputs { observed, wanted, pods, replicas, counts, clock });

    // 6. Which config each replica has now, on its way to that goal.
    let swaps = swap::assign(replicas, counts, &goal, &recorded, clock);

    // 7. Which replicas are behind the Service.
    let traffic = traffic::route(replicas, &swaps.assignments);
    let decisions = decision::gather(&nodes, replicas, swaps.assignments, traffic, &pod_rollout.no_room);

    // 8. Which nodes have a guard, to make their drains wait.
    let guards = guards::plan(observed, &decisions, counts, pods, clock);

    // The rest only writes the decisions down.
    let revisions = rollout::kept_revisions(&rollout, observed, wanted);
    let record = RolloutRecord {
        phase: Some(rollout.phase),
        settled: rollout.settled,
        previous: rollout.previous,
        candidate: Some(rollout.candidate).filter(|candidate| !candidate.revision.is_empty()),
        probation: rollout.probation,
        crashes: rollout.crashes,
        history: rollout.history,
        draining: swaps.draining,
        unload_first: swaps.unload_first,
        settled_pod: pods.settled.clone(),
        pod_stall: pods.stall.clone(),
        pod_target: Some(pods.target_record.clone()),
    };
    let changes = changes::between(observed, &decisions, &goal.settled, &record, clock);
    let service = service::plan(observed, &record, &pods.wanted);
    let short_of_room =
        guards.short_of_room || placement.shortfall.is_some() || pods.settled.as_ref() != Some(&pods.wanted);
    let pod_stall = pods.stall.as_ref().map(|stall| {
        let message = format!("the new pod failed, so the last good one stays: {}", stall.cause.message);
        Cause::new(&stall.cause.reason, message)
    });
    // A hold may last for days, and needs no frequent probes.
    let is_held = hold.is_some();
    let findings = server_status::Findings {
        decisions: &decisions,
        wanted_revision: &wanted.revision,
        wanted_pod: &pods.wanted,
        wanted_replicas: placement.wanted,
        shortfall: placement.shortfall,
        waiting: pod_rollout.waiting,
        hold,
        stalled: [observed.obstacle.clone(), pods.forbidden.clone(), pod_rollout.refusal, pod_stall, stalled]
            .into_iter()
            .find_map(|cause| cause),
        too_many_bad,
        guarded: guards.guarded,
        record,
        clock,
    };
    let status = findings.summarize(server);
    Plan {
        notices: notices::of_server(&server.status.clone().unwrap_or_default(), &status),
        daemon_set: pod_rollout.daemon_set,
        wants_dry_run: pod_rollout.wants_dry_run.then(|| pods.target.clone()),
        probe_often: (!is_held
            && status.condition(reason::RECONCILING).is_some_and(|condition| condition.status == "True"))
            || nodes.iter().any(|node| !node.is_sick() && matches!(node.contact(), Contact::Silent { .. })),
        wake: clock.wake(),
        config: goal.settled.clone(),
        revisions,
        status,
        service,
        changes,
        guards: guards.changes,
        short_of_room,
    }
}
