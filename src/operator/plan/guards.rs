//! Which nodes have a guard, and when an evicted guard goes, which lets its node's drain return.
//!
//! No other step reads this one's result. A guard that is missing is reported, and changes nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::changes::PodRef;
use super::clock::Clock;
use super::decision::Decision;
use super::observed::{GuardPod, Observed};
use super::pod_target::PodChoice;
use super::replica::ReplicaCounts;
use crate::api::{Cause, GuardSettings, fingerprint, reason};

/// A drain cordons the node before it evicts, but the two come through different watches, in any order.
const CORDON_LAG: Duration = Duration::from_secs(5);
/// How long clients take to leave a replica that is out of traffic.
const SHEDDING_TIME: Duration = Duration::from_secs(5);
const START_TIME: Duration = Duration::from_secs(30);
/// The wait after the API server or the kubelet has refused a guard.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long an evicted guard keeps its share of a full quota, in case the other guards' shares are enough.
const QUOTA_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq)]
pub struct GuardChanges {
    pub create: Vec<NewGuard>,
    /// These go at once, whatever their grace period.
    pub remove: Vec<PodRef>,
    /// The names of those that are wanted, and not created yet. Other guards' refusals can be forgotten.
    pub postponed: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewGuard {
    pub name: String,
    pub node: String,
    pub settings: GuardSettings,
}

#[derive(Default)]
pub struct GuardPlan {
    pub changes: GuardChanges,
    /// Whether every replica has a running guard, or why not. `None` if the server is to have no guards.
    pub guarded: Option<Result<(), Cause>>,
    /// Whether a guard waits for another pod to leave its node.
    pub short_of_room: bool,
}

/// Why a replica has no running guard.
enum Gap {
    /// Its guard is being created or started.
    Starting,
    /// A replica's pod comes first.
    Waiting,
    Problem(String),
}

pub fn plan(
    observed: &Observed,
    decisions: &[Decision],
    counts: ReplicaCounts,
    pods: &PodChoice,
    clock: &Clock,
) -> GuardPlan {
    let Some(settings) = GuardSettings::of(observed.server, &pods.target, observed.policy.guard_image())
    else {
        let remove = observed.guards.iter().copied().map(PodRef::from).collect();
        return GuardPlan { changes: GuardChanges { remove, ..Default::default() }, ..Default::default() };
    };
    let awaits_pod = |decision: &Decision| {
        let is_expected = decision.is_good() && !decision.node.down && decision.trouble.is_none();
        is_expected && decision.node.pod_with(&pods.target_record.hash).is_none()
    };
    let planner = Planner {
        hash: fingerprint(&settings),
        pods_are_coming: decisions.iter().any(awaits_pod),
        settings,
        observed,
        counts,
        clock,
    };
    planner.plan(decisions)
}

struct Planner<'a> {
    observed: &'a Observed<'a>,
    settings: GuardSettings,
    hash: String,
    /// A guard created now could take the last of a quota from a replica's pod.
    pods_are_coming: bool,
    counts: ReplicaCounts,
    clock: &'a Clock,
}

impl Planner<'_> {
    fn plan(&self, decisions: &[Decision]) -> GuardPlan {
        let mut by_node: BTreeMap<&str, Vec<&GuardPod>> = BTreeMap::new();
        for &guard in &self.observed.guards {
            by_node.entry(&guard.node).or_default().push(guard);
        }
        let nodes: Vec<_> = (decisions.iter())
            .map(|decision| (decision, by_node.remove(decision.node.name()).unwrap_or_default()))
            .collect();

        let mut plan = GuardPlan::default();
        let mut gaps = Vec::new();
        for (decision, guards) in nodes.iter().filter(|(decision, _)| needs_guard(decision)) {
            let (node, name) = (decision.node.name(), self.name(decision));
            let gap = match guards.iter().find(|guard| guard.name == name) {
                Some(guard) => self.gap_of(guard),
                None => Some(self.create_if_possible(decision, name, &mut plan.changes)),
            };
            plan.short_of_room |= gap.is_some() && spare_pod_slots(decision) <= 0;
            // A guard with earlier settings works too.
            gaps.extend(gap.filter(|_| !guards.iter().any(|guard| is_working(guard))).map(|gap| (node, gap)));
        }

        for (decision, guards) in &nodes {
            if guards.is_empty() && decision.traffic && !decision.node.down && is_being_emptied(decision) {
                let why = "the node is cordoned or tainted, and gets no new guard".into();
                gaps.push((decision.node.name(), Gap::Problem(why)));
            }
        }

        // The replacement's node may be the next to be drained.
        let a_guard_is_starting = gaps.iter().any(|(_, gap)| matches!(gap, Gap::Starting));
        for (decision, guards) in &nodes {
            let goes = |guard: &&GuardPod| match guard.evicted {
                Some(since) => self.may_release(decision, since, a_guard_is_starting),
                None => self.is_unwanted(decision, guard, guards),
            };
            plan.changes.remove.extend(guards.iter().copied().filter(goes).map(PodRef::from));
        }
        plan.changes.remove.extend(by_node.into_values().flatten().map(PodRef::from));
        plan.guarded = Some(explain(&gaps).map_or(Ok(()), Err));
        plan
    }

    /// A fixed name keeps a write that is sent twice from making two guards.
    fn name(&self, decision: &Decision) -> String {
        let server = self.observed.server.name_any();
        format!("{server}-guard-{}", fingerprint(&(&self.hash, decision.node.name())))
    }

    fn gap_of(&self, guard: &GuardPod) -> Option<Gap> {
        match &guard.blocked {
            _ if guard.evicted.is_some() => Some(Gap::Waiting),
            _ if guard.running => None,
            Some(cause) => Some(Gap::Problem(cause.message.clone())),
            None if self.clock.has_passed(guard.created, START_TIME) => {
                Some(Gap::Problem(format!("it does not run; look at `kubectl describe pod {}`", guard.name)))
            }
            None => Some(Gap::Starting),
        }
    }

    fn create_if_possible(&self, decision: &Decision, name: String, changes: &mut GuardChanges) -> Gap {
        if let Some(gap) = self.why_not_create(decision, &name) {
            changes.postponed.insert(name);
            return gap;
        }
        // The status keeps a refusal during the retry, or it would change twice each time.
        let gap = self.refusal(&name).map_or(Gap::Starting, |(_, gap)| gap);
        let settings = self.settings.clone().for_node(&decision.node.view.node.labels);
        changes.create.push(NewGuard { name, node: decision.node.name().into(), settings });
        gap
    }

    fn why_not_create(&self, decision: &Decision, name: &str) -> Option<Gap> {
        if self.observed.replica_lacks_quota {
            Some(Gap::Problem("a replica needs its share of the namespace's quota; raise the quota".into()))
        } else if self.pods_are_coming || decision.node.pod().is_none() {
            Some(Gap::Waiting)
        } else if spare_pod_slots(decision) <= 0 {
            Some(Gap::Problem("the node runs as many pods as it may".into()))
        } else {
            self.refusal(name).filter(|(at, _)| !self.clock.has_passed(*at, RETRY_AFTER)).map(|(_, gap)| gap)
        }
    }

    /// When and why the API server last refused the guard of that name.
    fn refusal(&self, name: &str) -> Option<(Timestamp, Gap)> {
        let refusal = self.observed.guard_refusals?.get(name)?;
        Some((refusal.at, Gap::Problem(refusal.message.clone())))
    }

    /// Of a guard that has not been evicted. `guards` are all of the server's on its node.
    fn is_unwanted(&self, decision: &Decision, guard: &GuardPod, guards: &[&GuardPod]) -> bool {
        let name = self.name(decision);
        let has_successor = guards.iter().any(|other| other.name == name && is_working(other));
        let is_outdated = guard.name != name && (has_successor || !guard.running);
        let is_in_the_way = self.observed.replica_lacks_quota || spare_pod_slots(decision) < 0;
        let has_failed = guard.failed && self.clock.has_passed(guard.created, RETRY_AFTER);
        has_left(decision) || is_outdated || is_in_the_way || has_failed
    }

    /// Whether a guard that was evicted at `since` may go.
    fn may_release(&self, decision: &Decision, since: Timestamp, a_guard_is_starting: bool) -> bool {
        // No kubelet would end it there, so the drain would wait for ever.
        if decision.node.down {
            return true;
        }
        // It was deleted for some other reason, and a new one takes its place.
        if !is_being_emptied(decision) {
            return self.clock.has_passed(since, CORDON_LAG);
        }
        let blocks_replacement =
            self.observed.replica_lacks_quota && self.clock.has_passed(since, QUOTA_PATIENCE);
        blocks_replacement || (!a_guard_is_starting && (has_left(decision) || self.is_spare(decision)))
    }

    /// Whether the replica has no callers left, and stays only because no node can take its replacement.
    fn is_spare(&self, decision: &Decision) -> bool {
        let has_shed = decision.node.live_pods().all(|view| {
            let is_out = view.probe.report.as_ref().is_some_and(|report| !report.in_traffic);
            !view.pod.in_traffic && is_out && self.clock.has_passed(view.probe.traffic_since, SHEDDING_TIME)
        });
        decision.is_placed() && !decision.traffic && self.counts.all_serve() && has_shed
    }
}

/// A guard made on a node that is being emptied would only be evicted again.
fn needs_guard(decision: &Decision) -> bool {
    decision.is_placed() && decision.node.selected && !decision.node.down && !is_being_emptied(decision)
}

/// `kubectl drain` cordons the node, and node autoscalers taint it.
fn is_being_emptied(decision: &Decision) -> bool {
    decision.node.view.node.cordoned || decision.node.untolerated.is_some()
}

/// Whether the replica has moved, and its pod has answered its last request.
fn has_left(decision: &Decision) -> bool {
    !decision.is_placed() && (decision.node.pods.is_empty() || decision.node.down)
}

fn is_working(guard: &GuardPod) -> bool {
    guard.running && guard.evicted.is_none()
}

/// How many more pods the node may run. Placement does not count guards, so this may be negative.
fn spare_pod_slots(decision: &Decision) -> i64 {
    let own = decision.node.pods.len().max(decision.is_placed().into());
    decision.node.view.free.pods - i64::try_from(own + decision.node.view.guards).unwrap_or(i64::MAX)
}

fn explain(gaps: &[(&str, Gap)]) -> Option<Cause> {
    let problem = gaps.iter().find_map(|(node, gap)| {
        let Gap::Problem(why) = gap else { return None };
        let message =
            format!("a drain of node {node} would not wait, as its replica has no guard pod: {why}");
        Some(Cause::new(reason::GUARD_MISSING, message))
    });
    problem.or_else(|| (!gaps.is_empty()).then(|| Cause::new(reason::STARTING, "guard pods are starting")))
}

impl From<&GuardPod> for PodRef {
    fn from(guard: &GuardPod) -> Self {
        Self { name: guard.name.clone(), uid: guard.uid.clone() }
    }
}
