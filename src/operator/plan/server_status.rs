//! The ModelServer's counts and conditions.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;

use super::clock::Clock;
use super::decision::Decision;
use super::health::Health;
use super::observed::Contact;
use super::replica_status;
use crate::api::{Cause, ModelServer, ModelServerStatus, Phase, PodSettings, RolloutRecord, labels, reason};
use crate::contract::Fault;

/// How long probes must fail before they are reported as blocked. A silent node is found to be down sooner
/// than this.
const BLOCKED_AFTER: Duration = Duration::from_secs(6);
const CRASH_SHOWN_FOR: Duration = Duration::from_secs(600);

/// What the planner's steps found.
pub struct Findings<'a> {
    pub decisions: &'a [Decision<'a>],
    pub wanted_revision: &'a str,
    pub wanted_pod: &'a PodSettings,
    pub wanted_replicas: usize,
    /// Why fewer replicas are placed than wanted.
    pub shortfall: Option<Cause>,
    pub too_many_bad: Option<Cause>,
    /// A change that cannot be made.
    pub stalled: Option<Cause>,
    /// A change of pod that waits.
    pub waiting: Option<Cause>,
    /// What a rollout of models waits for, as the spec tells it to.
    pub hold: Option<Cause>,
    /// Whether every replica has a guard, or why not. `None` if none is wanted.
    pub guarded: Option<Result<(), Cause>>,
    pub record: RolloutRecord,
    pub clock: &'a Clock,
}

impl Findings<'_> {
    pub fn summarize(self, server: &ModelServer) -> ModelServerStatus {
        let count = |test: &dyn Fn(&Decision) -> bool| {
            self.decisions.iter().filter(|decision| test(decision)).count()
        };
        let hash = self.wanted_pod.hash();
        let is_updated = |decision: &Decision| {
            decision.node.is_ready_with(&hash)
                && replica_status::revision(decision) == Some(self.wanted_revision)
        };
        let (wanted, good, updated) = (
            self.wanted_replicas,
            count(&|decision| decision.is_good()),
            count(&|decision| decision.is_good() && is_updated(decision)),
        );
        let ready = count(&|decision| decision.is_ready() && decision.traffic);
        let good_and_ready = count(&|decision| decision.is_good() && decision.is_ready());
        let idle = server.spec.replicas == Some(0);

        let settled = self.record.settled.as_ref().map(|settled| settled.revision.clone());
        let is_settled = settled.as_deref() == Some(self.wanted_revision)
            && self.record.settled_pod.as_ref() == Some(self.wanted_pod);
        let stalled = self.stalled.clone().or_else(|| self.why_unattainable(ready));
        // A replica on a sick node counts too while it is the one that answers callers.
        let outdated = count(&|decision| {
            (decision.is_good() || (decision.is_ready() && decision.traffic)) && !is_updated(decision)
        });
        let up_to_date = stalled.is_none() && (idle || (is_settled && outdated == 0 && ready > 0));
        let trouble = self.decisions.iter().filter(|decision| decision.is_good()).find_map(on_node);
        let blocked = self.blocked_probes();
        let activity = trouble
            .clone()
            .or(blocked.clone())
            .or(self.waiting.clone())
            .or(self.hold.as_ref().map(|hold| {
                Cause::new(&hold.reason, format!("{}{}", hold.message, self.comparison(self.wanted_revision)))
            }))
            .unwrap_or_else(|| self.activity(updated, good));
        let degraded = self.too_many_bad.clone().or(blocked).or_else(|| {
            let cause = trouble.or(self.shortfall.clone()).unwrap_or_else(|| activity.clone());
            let message = format!("{good_and_ready} of {wanted} replicas are good; {}", cause.message);
            (good_and_ready < wanted).then(|| Cause::new(cause.reason, message))
        });

        let serving = match (&settled, ready) {
            (_, 0) if idle => Cause::new(reason::SCALED_TO_ZERO, "replicas is 0"),
            (_, 0) => stalled.clone().unwrap_or_else(|| activity.clone()),
            (Some(revision), _) => Cause::new(
                reason::SERVING,
                format!(
                    "{ready} of {wanted} replicas serve revision {revision}{}{}{}",
                    self.comparison(revision),
                    self.probation(),
                    self.recent_crash()
                ),
            ),
            (None, _) => Cause::new(reason::SERVING, format!("{ready} of {wanted} replicas serve")),
        };
        let reconciling = (!up_to_date && stalled.is_none()).then_some(activity);
        let behind = stalled.clone().or(reconciling.clone());
        let mut message = behind.as_ref().or(degraded.as_ref()).unwrap_or(&serving).message.clone();
        if let Some(Err(cause)) = &self.guarded
            && cause.reason == reason::GUARD_MISSING
        {
            message = format!("{message}; {}", cause.message);
        }
        // A Service that is not ours does not lead to the replicas.
        let unreachable = stalled.clone().filter(|cause| cause.reason == reason::NAME_TAKEN);

        let conditions = [
            (reason::READY, ready > 0 && unreachable.is_none(), unreachable.or(Some(serving))),
            (reason::UP_TO_DATE, up_to_date, behind),
            (reason::RECONCILING, reconciling.is_some(), reconciling),
            (reason::STALLED, stalled.is_some(), stalled),
            (reason::DEGRADED, degraded.is_some(), degraded),
        ];
        let guarded = self.guarded.clone().map(|guarded| (reason::GUARDED, guarded.is_ok(), guarded.err()));
        let as_i32 = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        ModelServerStatus {
            observed_generation: server.metadata.generation.unwrap_or_default(),
            conditions: (conditions.into_iter().chain(guarded))
                .map(|(kind, holds, cause)| condition(server, kind, holds, cause, self.clock))
                .collect(),
            message,
            replicas: as_i32(count(&|decision| decision.is_placed())),
            wanted_replicas: as_i32(wanted),
            ready_replicas: as_i32(ready),
            updated_replicas: as_i32(updated),
            selector: format!(
                "{}={},{}={}",
                labels::SERVER,
                server.name_any(),
                labels::TRAFFIC,
                labels::TRAFFIC_ON
            ),
            serving_revision: settled,
            wanted_revision: Some(self.wanted_revision.to_owned()),
            wanted_image: Some(self.wanted_pod.image.clone()),
            rollout: self.record,
        }
    }

    /// Why the wanted state is out of reach although no rollout has failed.
    fn why_unattainable(&self, ready: usize) -> Option<Cause> {
        let good = || self.decisions.iter().filter(|decision| decision.is_good());
        if good().next().is_none() {
            return self.shortfall.clone().filter(|_| ready == 0);
        }
        let source_changed = good().filter_map(on_node).find(|cause| cause.reason == reason::SOURCE_CHANGED);
        let hopeless =
            |decision: &Decision| decision.trouble.is_some() && !decision.node.has_fault(Fault::Transient);
        source_changed.or_else(|| good().find_map(on_node).filter(|_| ready == 0 && good().all(hopeless)))
    }

    fn blocked_probes(&self) -> Option<Cause> {
        let unanswered = |decision: &&Decision| {
            decision.is_ready()
                && decision.node.health == Health::Good
                && !matches!(decision.node.contact(), Contact::Untried | Contact::Answering)
                && decision
                    .node
                    .pod()
                    .is_some_and(|view| self.clock.has_passed(view.probe.contact_since, BLOCKED_AFTER))
        };
        let mut blocked = self.decisions.iter().filter(unanswered);
        let first = blocked.next()?.node.name();
        let others = match blocked.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let message = format!(
            "the operator's probes do not reach the ready replica on node {first}{others}, so rollouts wait and nothing is \
             evicted for it; let the operator's pods reach the port named status, in NetworkPolicies and firewalls \
             (Cilium needs toEntities, not ipBlock, for a static pod's node)"
        );
        Some(Cause::new(reason::PROBES_BLOCKED, message))
    }

    fn activity(&self, updated: usize, good: usize) -> Cause {
        let (record, revision) = (&self.record, self.wanted_revision);
        let progress = self.decisions.iter().filter(|decision| decision.is_good()).find_map(|decision| {
            Some(format!(" (node {}: {})", decision.node.name(), replica_status::progress(decision)?))
        });
        let counts = format!("{updated} of {good} replicas are up to date{}", progress.unwrap_or_default());
        let pods_change = record.settled_pod.as_ref() != Some(self.wanted_pod);
        let is_return = record.previous.as_ref().is_some_and(|previous| previous.revision == revision);
        match (record.phase, &record.settled) {
            (None | Some(Phase::Settled | Phase::Probation | Phase::Pending), _) | (_, None)
                if pods_change =>
            {
                Cause::new(reason::REPLACING_PODS, format!("replacing pods: {counts}"))
            }
            (None | Some(Phase::Settled | Phase::Probation), _) | (_, None) => {
                Cause::new(reason::STARTING, format!("starting revision {revision}: {counts}"))
            }
            (_, Some(settled)) => {
                let bytes = if is_return { ", with the bytes that it had before" } else { "" };
                let message = format!(
                    "replacing revision {} with {revision}{bytes}: {counts}{}",
                    settled.revision,
                    self.comparison(revision)
                );
                Cause::new(reason::ROLLING_OUT, message)
            }
        }
    }

    /// What the canary compared a revision on, as an aside.
    fn comparison(&self, revision: &str) -> String {
        let entry = self.record.history.iter().find(|entry| entry.revision == revision);
        entry.and_then(|entry| Some(format!(" ({})", entry.comparison.as_ref()?))).unwrap_or_default()
    }

    fn probation(&self) -> String {
        self.record
            .probation
            .as_ref()
            .map(|probation| format!("; on probation until {:.0}", probation.until.0))
            .unwrap_or_default()
    }

    /// A killed container is back within seconds, so its crash is shown for a while after it.
    fn recent_crash(&self) -> String {
        let crashes = self
            .decisions
            .iter()
            .filter_map(|decision| Some((decision.node.name(), decision.node.pod()?.pod.crash.as_ref()?)));
        let latest = crashes
            .max_by_key(|(_, crash)| crash.at)
            .filter(|(_, crash)| !self.clock.has_passed(crash.at, CRASH_SHOWN_FOR));
        latest
            .map(|(node, crash)| format!("; at {} on node {node}, {}", crash.at, crash.cause.message))
            .unwrap_or_default()
    }
}

fn on_node(decision: &Decision) -> Option<Cause> {
    Some(decision.trouble?.on_node(decision.node.name()))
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
