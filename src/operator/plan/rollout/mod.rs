//! Moves the wanted revision through the phases of a rollout.
//!
//! `event::next` says what has happened in the current phase, and `phase::transition` where that leads.
//! `goal::of` then says what the replicas should serve, and `report` what status should say. A new phase
//! is a variant of [`Phase`], with an arm in each of those.

mod canary;
mod deadline;
mod event;
mod failure;
mod goal;
mod history;
mod migration;
mod phase;
mod pins;
mod probation;
mod report;
mod retry;
mod stages;
mod start;

use kube::ResourceExt;

pub use self::history::kept_revisions;
pub use self::migration::recall;
use self::phase::{Event, transition};
use super::clock::Clock;
use super::observed::Observed;
use super::pod_target::PodChoice;
use super::replica::{Replica, ReplicaCounts};
use super::swap::Goal;
use crate::api::{
    Candidate, Cause, HistoryEntry, ModelServer, Phase, Probation, ProbationCrash, RolloutRecord,
    RolloutSpec, Settled, labels,
};
use crate::contract::Config;

/// This is more events than one pass can have. It ends the loop if two events ever undo each other.
const MOST_EVENTS: usize = 64;

/// The state of a rollout of models.
pub struct Rollout {
    pub phase: Phase,
    /// Empty while the wanted revision is the settled one.
    pub candidate: Candidate,
    pub settled: Option<Settled>,
    /// The config that `settled` stands for, with its pins.
    pub settled_config: Option<Config>,
    pub previous: Option<Settled>,
    pub previous_config: Option<Config>,
    /// Set while a failure would roll the settled revision back to the previous one.
    pub probation: Option<Probation>,
    pub crashes: Vec<ProbationCrash>,
    pub history: Vec<HistoryEntry>,
}

/// What a rollout's next step depends on.
pub struct Inputs<'a> {
    pub observed: &'a Observed<'a>,
    pub wanted: &'a Config,
    pub pods: &'a PodChoice,
    pub replicas: &'a [Replica<'a>],
    pub counts: ReplicaCounts,
    pub clock: &'a Clock,
}

/// A rollout after one pass.
pub struct Advanced {
    pub rollout: Rollout,
    pub goal: Goal,
    /// Why the wanted revision is not being reached. Unless the phase is Stalled, the cause may go away by
    /// itself.
    pub stalled: Option<Cause>,
    /// What the rollout waits for because the spec tells it to.
    pub hold: Option<Cause>,
}

impl Rollout {
    pub fn from_record(record: &RolloutRecord, wanted: &Config, observed: &Observed) -> Self {
        let recover = |revision: &Option<Settled>| pins::recover(revision.as_ref()?, wanted, observed);
        let settled_config = recover(&record.settled);
        Self {
            phase: record.phase.unwrap_or(Phase::Settled),
            candidate: record.candidate.clone().unwrap_or_default(),
            settled: record.settled.clone().filter(|_| settled_config.is_some()),
            previous: record.previous.clone(),
            previous_config: recover(&record.previous),
            probation: record.probation.clone(),
            crashes: record.crashes.clone(),
            history: record.history.clone(),
            settled_config,
        }
    }

    /// How many replicas to place. A revision that has crashed is tried again beside a second replica,
    /// where a node can take one, so that another crash does not take the only one down.
    pub fn replicas_needed(&self, server: &ModelServer) -> Option<usize> {
        let count = usize::try_from(server.spec.replicas?).unwrap_or(0);
        Some(if count == 1 && self.candidate.earlier_crash.is_some() { 2 } else { count })
    }

    pub fn advance(mut self, inputs: &Inputs) -> Advanced {
        if let Some(settled) = &mut self.settled {
            pins::learn_baselines(settled, inputs.replicas);
        }
        self.crashes = probation::crashes(&self, inputs);
        for _ in 0..MOST_EVENTS {
            let Some(event) = event::next(&self, inputs) else { break };
            // A retry waits for the next pass, whose placement adds the replica that it may need.
            let ends_pass = matches!(event, Event::Mended);
            self.history = history::after(&event, &self, inputs);
            self = transition(self, event, inputs.wanted);
            if ends_pass {
                break;
            }
        }
        Advanced {
            goal: goal::of(&self, inputs),
            stalled: report::obstacle(&self, inputs),
            hold: report::hold(&self, inputs),
            rollout: self,
        }
    }

    /// Whether `modelet rollout undo` asked for the wanted revision.
    fn is_undo(&self, inputs: &Inputs) -> bool {
        let request =
            inputs.observed.server.annotations().get(labels::UNDO).and_then(|value| value.split_once('/'));
        let settled = self.settled.as_ref().map(|settled| settled.revision.as_str());
        request.is_some_and(|(to, from)| to == inputs.wanted.revision && Some(from) == settled)
    }

    /// Whether the wanted revision is a rollback: an undo, or a spec that asks for the previous revision.
    /// Returning to a revision that the user rolled back from is not a rollback.
    fn is_rollback(&self, inputs: &Inputs) -> bool {
        let is_wanted = |previous: &Settled| previous.revision == inputs.wanted.revision && !previous.undone;
        self.is_undo(inputs) || self.previous.as_ref().is_some_and(is_wanted)
    }

    /// Whether stages, windows, replay and probation apply. The first revision and rollbacks skip them.
    fn is_gated(&self, inputs: &Inputs) -> bool {
        self.settled.is_some() && !self.is_rollback(inputs)
    }
}

impl<'a> Inputs<'a> {
    fn spec(&self) -> &'a RolloutSpec {
        &self.observed.server.spec.rollout
    }

    fn reload(&self) -> Option<&'a String> {
        self.observed.server.annotations().get(labels::RELOAD)
    }

    fn canary(&self, rollout: &Rollout) -> Option<Replica<'a>> {
        let node = &rollout.candidate.canary.as_ref()?.node;
        self.replicas.iter().copied().find(|replica| replica.node.name() == node)
    }

    /// The replicas that have been given the candidate, and whose outcome counts in this phase.
    fn given_candidate(&self, rollout: &Rollout) -> impl Iterator<Item = Replica<'a>> {
        let canary = rollout.candidate.canary.as_ref().map(|canary| canary.node.as_str());
        self.replicas.iter().copied().filter(move |Replica { node, .. }| {
            node.current.config.revision == self.wanted.revision
                && (rollout.candidate.canary_passed || Some(node.name()) == canary)
        })
    }
}
