//! Which writes carry out a plan, in what order, and what follows when one fails.
//!
//! This is logic over values only. The controller and the planner's simulator both drive it: take
//! writes from [`Batch::next_write`], make them, and report each result to [`Batch::finish`].

use std::collections::{BTreeMap, VecDeque};

use super::Failure;
use crate::api::{
    KeptRevisions, ModelReplicaSpec, ModelReplicaStatus, ModelServerStatus, PodSettings, reason,
};
use crate::contract::Config;
use crate::operator::plan::{
    Changes, NewGuard, Notice, Plan, PodRef, ReplicaChange, ReplicaWrite, ServicePlan,
};

/// A larger change takes several plans, so that no write is based on a very old plan. The writes that were
/// made trigger the next one.
pub const MAX_WRITES_PER_GROUP: usize = 256;
/// The most writes that one server has in flight at once.
pub const MAX_IN_FLIGHT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Adds the pod to the Service, or removes it.
    Traffic {
        pod: PodRef,
        on: bool,
    },
    /// Asks whether the namespace would admit this static pod's mirror.
    DryRun(Box<PodSettings>),
    Status(Box<ModelServerStatus>),
    /// This and the next two are in every batch. The sender skips one that would change nothing.
    ConfigMap(Box<Config>, Box<KeptRevisions>),
    Service(ServicePlan),
    /// `None` deletes it.
    DaemonSet(Option<Box<PodSettings>>),
    /// Creates the ModelReplica if it does not exist.
    ReplicaSpec {
        name: String,
        spec: Box<ModelReplicaSpec>,
    },
    ReplicaStatus {
        name: String,
        status: Box<ModelReplicaStatus>,
    },
    DeleteReplica {
        name: String,
    },
    /// Sets or removes the server's placement label.
    NodeLabel {
        node: String,
        wanted: bool,
    },
    /// Annotations to set, or to remove.
    Annotations {
        pod: PodRef,
        edits: BTreeMap<&'static str, Option<String>>,
    },
    /// Makes Kubernetes look at the DaemonSet again.
    NudgeDaemonSet,
    Event(Notice),
    RemoveGuard(PodRef),
    CreateGuard(Box<NewGuard>),
}

/// The order of writes. A write starts only when every write of an earlier group has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum WriteGroup {
    /// Pods join the Service before any leaves, so that it is never empty.
    JoinService,
    LeaveService,
    DryRun,
    /// The status records the decisions that the later writes carry out.
    Status,
    ConfigMap,
    Service,
    DaemonSet,
    Replicas,
    NodeLabels,
    Annotations,
    Nudge,
    Events,
    RemoveGuards,
    CreateGuards,
}

impl Write {
    fn group(&self) -> WriteGroup {
        match self {
            Self::Traffic { on: true, .. } => WriteGroup::JoinService,
            Self::Traffic { on: false, .. } => WriteGroup::LeaveService,
            Self::DryRun(_) => WriteGroup::DryRun,
            Self::Status(_) => WriteGroup::Status,
            Self::ConfigMap(..) => WriteGroup::ConfigMap,
            Self::Service(_) => WriteGroup::Service,
            Self::DaemonSet(_) => WriteGroup::DaemonSet,
            Self::ReplicaSpec { .. } | Self::ReplicaStatus { .. } | Self::DeleteReplica { .. } => {
                WriteGroup::Replicas
            }
            Self::NodeLabel { .. } => WriteGroup::NodeLabels,
            Self::Annotations { .. } => WriteGroup::Annotations,
            Self::NudgeDaemonSet => WriteGroup::Nudge,
            Self::Event(_) => WriteGroup::Events,
            Self::RemoveGuard(_) => WriteGroup::RemoveGuards,
            Self::CreateGuard(_) => WriteGroup::CreateGuards,
        }
    }
}

/// A write that is waiting or in flight.
#[derive(Debug)]
pub struct Step {
    pub write: Write,
    /// Sent one after another, for as long as each succeeds.
    follow_ups: VecDeque<Write>,
    /// Whether it completes or reports a write that has been made. Such a write is never dropped, because
    /// no later plan would make it.
    is_follow_up: bool,
}

impl Step {
    fn new(write: Write, follow_ups: impl IntoIterator<Item = Write>) -> Self {
        Self { write, follow_ups: follow_ups.into_iter().collect(), is_follow_up: false }
    }
}

/// The writes of one plan.
#[derive(Debug, Default)]
pub struct Batch {
    waiting: BTreeMap<WriteGroup, VecDeque<Step>>,
    in_flight: Vec<WriteGroup>,
    /// Traffic writes that were planned and have not succeeded.
    pending_traffic: Vec<Write>,
    failures: Vec<Failure>,
    refused_guards: Vec<(String, String)>,
    abandoned: bool,
}

#[derive(Debug)]
pub struct Outcome {
    pub failures: Vec<Failure>,
    /// Each name with the API server's message. These are not failures, as a server works without guards.
    pub refused_guards: Vec<(String, String)>,
    /// Whether some writes were dropped untried. If so, a lack of failures does not show that all is well.
    pub abandoned: bool,
}

impl Batch {
    /// `stored_status` is the status that the plan was made from.
    pub fn new(plan: Plan, stored_status: Option<&ModelServerStatus>) -> Self {
        let mut batch = Self::default();
        batch.add_traffic(traffic_writes(&plan.changes));
        let events = plan.notices.into_iter().map(Write::Event);
        if stored_status == Some(&plan.status) {
            events.for_each(|event| batch.add(event));
        } else {
            batch.add_step(Step::new(Write::Status(Box::new(plan.status)), events));
        }
        batch.add(Write::ConfigMap(Box::new(plan.config), Box::new(plan.revisions)));
        batch.add(Write::Service(plan.service));
        batch.add(Write::DaemonSet(plan.daemon_set.map(Box::new)));
        plan.changes.replicas.into_iter().filter_map(replica_step).for_each(|step| batch.add_step(step));
        for (node, wanted) in plan.changes.node_labels {
            batch.add(Write::NodeLabel { node, wanted });
        }
        for (pod, edits) in plan.changes.annotations {
            batch.add(Write::Annotations { pod, edits });
        }
        plan.guards.remove.into_iter().for_each(|guard| batch.add(Write::RemoveGuard(guard)));
        plan.guards.create.into_iter().for_each(|guard| batch.add(Write::CreateGuard(Box::new(guard))));
        batch
    }

    pub fn add(&mut self, write: Write) {
        self.add_step(Step::new(write, []));
    }

    fn add_step(&mut self, step: Step) {
        let queue = self.waiting.entry(step.write.group()).or_default();
        if queue.len() < MAX_WRITES_PER_GROUP {
            queue.push_back(step);
        }
    }

    fn add_traffic(&mut self, writes: Vec<Write>) {
        let joining = writes.iter().filter(|write| write.group() == WriteGroup::JoinService).count();
        writes.iter().cloned().for_each(|write| self.add(write));
        if joining > MAX_WRITES_PER_GROUP {
            self.waiting.remove(&WriteGroup::LeaveService);
        }
        self.pending_traffic = writes;
    }

    /// A write that may start now. `None` means that the rest wait for one in flight, or that none is left.
    pub fn next_write(&mut self) -> Option<Step> {
        let (&group, queue) = self.waiting.iter_mut().find(|(_, queue)| !queue.is_empty())?;
        // Writes of later groups are in flight only after `preempt`, and traffic does not wait for them.
        let ahead = || self.in_flight.iter().filter(|&&other| other <= group);
        if ahead().any(|&other| other < group) || ahead().count() >= MAX_IN_FLIGHT {
            return None;
        }
        self.in_flight.push(group);
        queue.pop_front()
    }

    pub fn finish(&mut self, mut step: Step, result: Result<(), Failure>) {
        let group = step.write.group();
        if let Some(index) = self.in_flight.iter().position(|&other| other == group) {
            self.in_flight.swap_remove(index);
        }
        let Err(failure) = result else {
            self.pending_traffic.retain(|write| *write != step.write);
            if let Some(write) = step.follow_ups.pop_front() {
                let next = Step { write, follow_ups: step.follow_ups, is_follow_up: true };
                match next.write.group() {
                    WriteGroup::Events => self.waiting.entry(WriteGroup::Events).or_default().push_back(next),
                    group => self.waiting.entry(group).or_default().push_front(next),
                }
            }
            return;
        };
        if let (Write::CreateGuard(guard), Some(cause)) = (&step.write, failure.refusal()) {
            self.refused_guards.push((guard.name.clone(), cause.message.clone()));
            return;
        }
        match group {
            // The pods that would leave may be the only ones in the Service.
            WriteGroup::JoinService => drop(self.waiting.remove(&WriteGroup::LeaveService)),
            WriteGroup::Status => self.abandon(),
            // The DaemonSet's pods would mount a ConfigMap that belongs to someone else.
            WriteGroup::ConfigMap
                if failure.refusal().is_some_and(|cause| cause.reason == reason::NAME_TAKEN) =>
            {
                self.waiting.remove(&WriteGroup::DaemonSet);
            }
            // Any other failure must not keep replicas from moving off a bad node.
            _ => {}
        }
        self.failures.push(failure);
    }

    /// Takes the changes of a newer plan, made while this batch was still being written. If they move
    /// traffic in a new way, those writes start at once and the rest of the old plan is abandoned. Returns
    /// whether the old plan was abandoned.
    pub fn preempt(&mut self, newer: &Changes) -> bool {
        let writes = traffic_writes(newer);
        // Otherwise a traffic write that always fails would keep every other write from being made.
        if self.is_moving_traffic() || writes.iter().all(|write| self.pending_traffic.contains(write)) {
            return false;
        }
        self.abandon();
        self.add_traffic(writes);
        true
    }

    /// Drops the writes that have not begun, except for traffic. A later plan can go on from there.
    pub fn abandon(&mut self) {
        self.abandoned = true;
        for (_, queue) in self.waiting.range_mut(WriteGroup::DryRun..) {
            queue.retain(|step| step.is_follow_up);
        }
    }

    /// Whether traffic writes are unfinished. Until they finish, a new plan cannot know which pods are in
    /// the Service.
    pub fn is_moving_traffic(&self) -> bool {
        self.unfinished_groups().any(|group| group <= WriteGroup::LeaveService)
    }

    pub fn is_done(&self) -> bool {
        self.unfinished_groups().next().is_none()
    }

    fn unfinished_groups(&self) -> impl Iterator<Item = WriteGroup> {
        let waiting = self.waiting.iter().filter(|(_, queue)| !queue.is_empty()).map(|(&group, _)| group);
        waiting.chain(self.in_flight.iter().copied())
    }

    pub fn into_outcome(self) -> Outcome {
        Outcome { failures: self.failures, refused_guards: self.refused_guards, abandoned: self.abandoned }
    }
}

fn traffic_writes(changes: &Changes) -> Vec<Write> {
    let joining = changes.into_traffic.iter().map(|pod| (pod, true));
    let leaving = changes.out_of_traffic.iter().map(|pod| (pod, false));
    joining.chain(leaving).map(|(pod, on)| Write::Traffic { pod: pod.clone(), on }).collect()
}

fn replica_step(ReplicaChange { name, write, notice }: ReplicaChange) -> Option<Step> {
    let write_spec = |spec| Write::ReplicaSpec { name: name.clone(), spec };
    let write_status = |status| Write::ReplicaStatus { name: name.clone(), status };
    let writes = match write {
        ReplicaWrite::Create { spec, status } => [Some(write_spec(spec)), Some(write_status(status))],
        // The status goes first, so that a quarantine is on record before the replica moves because of it.
        ReplicaWrite::Update { spec, status } => [status.map(write_status), spec.map(write_spec)],
        ReplicaWrite::Delete => [Some(Write::DeleteReplica { name }), None],
    };
    let mut writes = writes.into_iter().flatten().chain(notice.map(Write::Event));
    Some(Step::new(writes.next()?, writes))
}
