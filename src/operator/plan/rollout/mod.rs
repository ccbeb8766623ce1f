//! Moves the wanted revision through the phases of a rollout.
//!
//! `event` says what has happened in the current phase, and `phase::transition` where that leads. The
//! phase then gives a [`Goal`], toward which `swap` moves each replica. A new phase is a variant of
//! [`Phase`], with an arm in each of those two and in [`Rollout::goal`].

mod canary;
mod deadline;
mod event;
mod migration;
mod phase;
mod pins;
mod retry;

use std::collections::BTreeMap;

use kube::ResourceExt;

pub use self::migration::recall;
use self::phase::{Event, transition};
use super::clock::Clock;
use super::observed::Observed;
use super::pod_target::PodChoice;
use super::replica::{Replica, ReplicaCounts};
use super::swap::Goal;
use crate::api::{Candidate, Cause, ModelServer, Phase, RolloutRecord, Settled, labels};
use crate::contract::Config;

/// More events than one pass can have. It bounds the loop, should two ever undo each other.
const MOST_EVENTS: usize = 8;

/// The state of a rollout of models.
#[derive(Clone)]
pub struct Rollout {
    pub phase: Phase,
    /// Empty in the phase Settled.
    pub candidate: Candidate,
    pub settled: Option<Settled>,
    /// The config that `settled` stands for, with its pins.
    pub settled_config: Option<Config>,
    pub previous: Option<Settled>,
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

pub struct Outcome {
    pub rollout: Rollout,
    pub goal: Goal,
    /// Why the wanted revision is not being reached. Outside the phase Stalled, that can pass by itself.
    pub stalled: Option<Cause>,
}

impl Rollout {
    pub fn from_record(record: &RolloutRecord, wanted: &Config, observed: &Observed) -> Self {
        let settled_config = record.settled.as_ref().and_then(|it| pins::recover(it, wanted, observed));
        Self {
            phase: record.phase.unwrap_or(Phase::Settled),
            candidate: record.candidate.clone().unwrap_or_default(),
            settled: record.settled.clone().filter(|_| settled_config.is_some()),
            previous: record.previous.clone(),
            settled_config,
        }
    }

    /// How many replicas to place. A revision that has crashed is tried again beside a second replica,
    /// where a node can take one, so that another crash does not take the only one down.
    pub fn replicas_needed(&self, server: &ModelServer) -> Option<usize> {
        let count = usize::try_from(server.spec.replicas?).unwrap_or(0);
        Some(if count == 1 && self.candidate.earlier_crash.is_some() { 2 } else { count })
    }

    pub fn advance(mut self, inputs: &Inputs) -> Outcome {
        if let Some(settled) = &mut self.settled {
            pins::learn_baselines(settled, inputs.replicas);
        }
        for _ in 0..MOST_EVENTS {
            let Some(event) = event::next(&self, inputs) else { break };
            // A retry waits for the next pass, whose placement adds the replica that it may need.
            let ends_pass = matches!(event, Event::Mended);
            self = transition(self, event, inputs.wanted);
            if ends_pass {
                break;
            }
        }
        Outcome { goal: self.goal(inputs), stalled: event::obstacle(&self, inputs), rollout: self }
    }

    fn goal(&self, inputs: &Inputs) -> Goal {
        let unload_first =
            self.candidate.earlier_crash.as_ref().is_some_and(|it| retry::unloads_first(it, inputs));
        match self.phase {
            Phase::Settled | Phase::Pending | Phase::Stalled => Goal::Settled,
            Phase::Canary => Goal::Canary {
                node: self.candidate.canary.as_ref().map(|canary| canary.node.clone()),
                config: self.canary_config(inputs),
                unload_first,
            },
            Phase::Spreading => Goal::Spreading(pins::pinned(inputs.wanted, &self.candidate.pins)),
        }
    }

    /// The wanted config, held to the bytes that are already known and to what callers rely on.
    fn canary_config(&self, inputs: &Inputs) -> Config {
        let known =
            pins::still_valid(inputs.wanted, inputs.reload(), self.settled.iter().chain(&self.previous));
        let understands_baselines =
            inputs.canary(self).is_some_and(|canary| canary.node.contract_version() >= Some(1));
        let settled_pins = self.settled.iter().flat_map(|settled| &settled.pins);
        let baselines = settled_pins.filter_map(|pin| Some((pin.name.clone(), pin.baseline.clone()?)));
        Config {
            keep_interface: self.settled.is_some()
                && !inputs.observed.server.spec.rollout.allow_interface_change,
            baselines: if understands_baselines { baselines.collect() } else { BTreeMap::new() },
            ..pins::pinned(inputs.wanted, &known)
        }
    }
}

impl<'a> Inputs<'a> {
    fn reload(&self) -> Option<&'a String> {
        self.observed.server.annotations().get(labels::RELOAD)
    }

    fn canary(&self, rollout: &Rollout) -> Option<Replica<'a>> {
        let node = &rollout.candidate.canary.as_ref()?.node;
        self.replicas.iter().copied().find(|replica| replica.node.name() == node)
    }

    /// The replicas that have been given the candidate, and whose outcome counts in this phase.
    fn testers(&self, rollout: &Rollout) -> impl Iterator<Item = Replica<'a>> {
        let canary = rollout.candidate.canary.as_ref().map(|canary| canary.node.as_str());
        self.replicas.iter().copied().filter(move |Replica { node, .. }| {
            node.current.config.revision == self.wanted.revision
                && (rollout.phase == Phase::Spreading || Some(node.name()) == canary)
        })
    }
}
