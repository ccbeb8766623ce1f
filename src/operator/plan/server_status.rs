//! The ModelServer's counts and conditions.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;

use super::clock::Clock;
use super::observed::Contact;
use super::placement::Placement;
use super::replica_status;
use super::slot::{Health, Slot};
use crate::api::{Cause, ModelServer, ModelServerStatus, PodSettings, RolloutRecord, labels, reason};
use crate::contract::Fault;

/// Longer than it takes to find that a silent node is down.
const BLOCKED_AFTER: Duration = Duration::from_secs(6);
const CRASH_IS_NEWS_FOR: Duration = Duration::from_secs(600);

/// What the planner's stages found.
pub struct Findings<'a> {
    pub slots: &'a [Slot<'a>],
    pub wanted_revision: &'a str,
    pub wanted_pod: &'a PodSettings,
    pub placement: Placement,
    /// Too many nodes look bad.
    pub held: Option<Cause>,
    /// A change that cannot be made.
    pub stalled: Option<Cause>,
    /// A change of pod that waits.
    pub waiting: Option<Cause>,
    pub record: RolloutRecord,
    pub clock: &'a Clock,
}

impl Findings<'_> {
    pub fn summarize(self, server: &ModelServer) -> ModelServerStatus {
        let count = |test: &dyn Fn(&Slot) -> bool| self.slots.iter().filter(|slot| test(slot)).count();
        let hash = self.wanted_pod.hash();
        let is_updated = |slot: &Slot| {
            slot.is_good()
                && slot.is_ready_with(&hash)
                && replica_status::revision(slot) == Some(self.wanted_revision)
        };
        let (wanted, good, updated) =
            (self.placement.wanted, count(&|slot| slot.is_good()), count(&is_updated));
        let ready = count(&|slot| slot.is_up() && slot.next.traffic);
        let good_and_up = count(&|slot| slot.is_good() && slot.is_up());
        let idle = server.spec.replicas == Some(0);

        let settled = self.record.settled.as_ref().map(|settled| settled.revision.clone());
        let is_settled = settled.as_deref() == Some(self.wanted_revision)
            && self.record.settled_pod.as_ref() == Some(self.wanted_pod);
        let stalled = self.stalled.clone().or_else(|| self.dead_end(ready));
        let up_to_date = stalled.is_none() && (idle || (is_settled && updated == good && ready > 0));
        let trouble = self.slots.iter().filter(|slot| slot.is_good()).find_map(on_node);
        let blocked = self.blocked_probes();
        let activity = trouble
            .clone()
            .or(blocked.clone())
            .or(self.waiting.clone())
            .unwrap_or_else(|| self.activity(updated, good));
        let degraded = self.held.clone().or(blocked).or_else(|| {
            let cause = trouble.or(self.placement.shortfall.clone()).unwrap_or_else(|| activity.clone());
            let message = format!("{good_and_up} of {wanted} replicas are good; {}", cause.message);
            (good_and_up < wanted).then(|| Cause::new(cause.reason, message))
        });

        let serving = match (&settled, ready) {
            (_, 0) if idle => Cause::new(reason::SCALED_TO_ZERO, "replicas is 0"),
            (_, 0) => stalled.clone().unwrap_or_else(|| activity.clone()),
            (Some(revision), _) => Cause::new(
                reason::SERVING,
                format!("{ready} of {wanted} replicas serve revision {revision}{}", self.recent_crash()),
            ),
            (None, _) => Cause::new(reason::SERVING, format!("{ready} of {wanted} replicas serve")),
        };
        let reconciling = (!up_to_date && stalled.is_none()).then_some(activity);
        let behind = stalled.clone().or(reconciling.clone());
        let message = behind.as_ref().or(degraded.as_ref()).unwrap_or(&serving).message.clone();
        // A Service that is not ours does not lead to the replicas.
        let unreachable = stalled.clone().filter(|cause| cause.reason == reason::NAME_TAKEN);

        let conditions = [
            (reason::READY, ready > 0 && unreachable.is_none(), unreachable.or(Some(serving))),
            (reason::UP_TO_DATE, up_to_date, behind),
            (reason::RECONCILING, reconciling.is_some(), reconciling),
            (reason::STALLED, stalled.is_some(), stalled),
            (reason::DEGRADED, degraded.is_some(), degraded),
        ];
        let as_i32 = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        ModelServerStatus {
            observed_generation: server.metadata.generation.unwrap_or_default(),
            conditions: conditions
                .map(|(kind, holds, cause)| condition(server, kind, holds, cause, self.clock))
                .into(),
            message,
            replicas: as_i32(count(&|slot| slot.next.placed)),
            wanted_replicas: as_i32(wanted),
            ready_replicas: as_i32(ready),
            updated_replicas: as_i32(updated),
            selector: format!("{}={}", labels::SERVER, server.name_any()),
            serving_revision: settled,
            wanted_revision: Some(self.wanted_revision.to_owned()),
            rollout: self.record,
        }
    }

    /// Why the wanted state is out of reach although no rollout has failed.
    fn dead_end(&self, ready: usize) -> Option<Cause> {
        let good = || self.slots.iter().filter(|slot| slot.is_good());
        if good().next().is_none() {
            return self.placement.shortfall.clone().filter(|_| ready == 0);
        }
        let source_changed = good().filter_map(on_node).find(|cause| cause.reason == reason::SOURCE_CHANGED);
        let hopeless = |slot: &Slot| slot.trouble.is_some() && !slot.has_fault(Fault::Passing);
        source_changed.or_else(|| good().find_map(on_node).filter(|_| ready == 0 && good().all(hopeless)))
    }

    fn blocked_probes(&self) -> Option<Cause> {
        let unanswered = |slot: &&Slot| {
            slot.is_up()
                && slot.health == Health::Good
                && !matches!(slot.contact(), Contact::Untried | Contact::Answering)
                && slot.pod().is_some_and(|view| self.clock.has_passed(view.probe.since, BLOCKED_AFTER))
        };
        let mut blocked = self.slots.iter().filter(unanswered);
        let first = blocked.next()?.name();
        let others = match blocked.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let message = format!(
            "the operator's probes do not reach the ready replica on node {first}{others}, so rollouts wait and nothing is \
             evicted for it; let the operator's pods reach the port named status, in NetworkPolicies and firewalls"
        );
        Some(Cause::new(reason::PROBES_BLOCKED, message))
    }

    fn activity(&self, updated: usize, good: usize) -> Cause {
        let (record, revision) = (&self.record, self.wanted_revision);
        let progress =
            self.slots.iter().filter(|slot| slot.is_good()).find_map(|slot| {
                Some(format!(" (node {}: {})", slot.name(), replica_status::progress(slot)?))
            });
        let counts = format!("{updated} of {good} replicas are up to date{}", progress.unwrap_or_default());
        match (&record.trial, &record.settled) {
            (Some(_), Some(settled)) => Cause::new(
                reason::ROLLING_OUT,
                format!("replacing revision {} with {revision}: {counts}", settled.revision),
            ),
            _ if record.settled_pod.as_ref() != Some(self.wanted_pod) => {
                Cause::new(reason::REPLACING_PODS, format!("replacing pods: {counts}"))
            }
            _ => Cause::new(reason::STARTING, format!("starting revision {revision}: {counts}")),
        }
    }

    /// A killed container is back in a second or two, too soon for anyone to have seen why.
    fn recent_crash(&self) -> String {
        let crashes =
            self.slots.iter().filter_map(|slot| Some((slot.name(), slot.pod()?.pod.crash.as_ref()?)));
        let latest = crashes
            .max_by_key(|(_, crash)| crash.at)
            .filter(|(_, crash)| !self.clock.has_passed(crash.at, CRASH_IS_NEWS_FOR));
        latest
            .map(|(node, crash)| format!("; at {} on node {node}, {}", crash.at, crash.cause.message))
            .unwrap_or_default()
    }
}

fn on_node(slot: &Slot) -> Option<Cause> {
    Some(slot.trouble.as_ref()?.on_node(slot.name()))
}

fn condition(
    server: &ModelServer,
    kind: &str,
    holds: bool,
    cause: Option<Cause>,
    clock: &Clock,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let known =
        server.status.as_ref().and_then(|known| known.condition(kind)).filter(|known| known.status == status);
    let now = || Time(Timestamp::from_second(clock.now().as_second()).unwrap_or_default());
    let Cause { reason, message } = cause.unwrap_or_else(|| Cause::new(reason::AS_WANTED, ""));
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason,
        message,
        observed_generation: server.metadata.generation,
        last_transition_time: known.map_or_else(now, |known| known.last_transition_time.clone()),
    }
}
