//! The course of a new revision: tried on one node, pinned, spread, and then settled or stalled.

use std::time::Duration;

use super::clock::Clock;
use super::observed::{Contact, Observed};
use super::revision;
use super::slot::{Cover, Slot};
use super::swap::{self, Goal, Remedy};
use super::trouble;
use crate::api::{Cause, RolloutRecord, Stall, Trial, fingerprint};
use crate::contract::{Config, FailureReason, Fault};

/// How long the first node may fail to reach the source before another is asked.
const SOURCE_PATIENCE: Duration = Duration::from_secs(60);
const MOST_PASSED_OVER: usize = 8;

pub struct Rollout<'a> {
    pub observed: &'a Observed<'a>,
    pub wanted: &'a Config,
    /// False while the pods change, or lack a Secret that the wanted revision needs.
    pub pods_are_fit: bool,
    pub clock: &'a Clock,
}

pub struct Outcome {
    pub settled: Option<Config>,
    /// Why the wanted revision cannot be reached.
    pub stalled: Option<Cause>,
}

impl Rollout<'_> {
    pub fn advance(
        &self,
        slots: &mut [Slot],
        record: &mut RolloutRecord,
        mut settled: Option<Config>,
    ) -> Outcome {
        let mut stalled = None;
        let mut trial = self.current_trial(record, settled.as_ref());
        if let Some(trial) = &mut trial {
            stalled = trial.stall.as_ref().map(|stall| stall.cause.clone());
            stalled = stalled.or_else(|| self.judge(trial, slots, settled.is_some()));
        }
        // With nothing to fall back to, the first node's word is enough.
        let proven = |trial: &mut Trial| {
            trial.stall.is_none()
                && !trial.pins.is_empty()
                && (settled.is_none() || has_spread(slots, &trial.revision))
        };
        if let Some(trial) = trial.take_if(proven) {
            let config = revision::pinned(self.wanted, &trial.pins);
            record.settled = Some(revision::settle(&config, trial.pins));
            settled = Some(config);
        }

        let fallback = settled.clone().unwrap_or_default();
        let goal = match trial.as_mut().filter(|trial| trial.stall.is_none()) {
            None => Goal::Settled(fallback),
            Some(trial) if !trial.pins.is_empty() => {
                Goal::Spreading(revision::pinned(self.wanted, &trial.pins))
            }
            Some(trial) => {
                let keep_interface =
                    settled.is_some() && !self.observed.server.spec.rollout.allow_interface_change;
                Goal::Testing {
                    node: self.first_node(trial, slots, record, settled.is_some()),
                    config: Config { keep_interface, ..self.wanted.clone() },
                    others: fallback,
                }
            }
        };
        record.trial = trial;
        swap::assign(slots, record, &goal, self.clock);
        Outcome { settled, stalled }
    }

    /// A stall holds until the spec or the pod changes.
    fn attempt(&self) -> String {
        let pod = self.observed.server.status.as_ref().map(|status| &status.rollout.settled_pod);
        fingerprint(&(self.observed.server.metadata.generation, pod))
    }

    fn current_trial(&self, record: &mut RolloutRecord, settled: Option<&Config>) -> Option<Trial> {
        let revision = &self.wanted.revision;
        let known = record.trial.take().filter(|trial| {
            trial.revision == *revision
                && trial.stall.as_ref().is_none_or(|stall| stall.attempt == self.attempt())
        });
        if settled.is_some_and(|config| config.revision == *revision) {
            return None;
        }
        if !self.pods_are_fit {
            return known.filter(|trial| trial.stall.is_some());
        }
        Some(known.unwrap_or_else(|| Trial { revision: revision.clone(), ..Default::default() }))
    }

    /// Pins the revision or stalls it, by what the replicas that were given it report.
    fn judge(&self, trial: &mut Trial, slots: &[Slot], has_fallback: bool) -> Option<Cause> {
        let cover = Cover::of(slots);
        let given =
            slots.iter().filter(|slot| slot.next.placed && slot.next.config.revision == self.wanted.revision);
        for slot in given {
            if let Some(serving) = slot.serving().filter(|serving| serving.revision == trial.revision) {
                if trial.pins.is_empty() {
                    trial.pins = revision::pins(serving);
                }
                continue;
            }
            let (Some(failure), Some(view)) = (slot.failure(), slot.pod()) else { continue };
            // A sick node's failure may be its own.
            if failure.reason.fault() != Fault::Revision || (slot.is_sick() && cover.has_others(slot)) {
                continue;
            }
            let mut cause =
                trouble::of_failure(failure, view, &self.observed.server.spec).on_node(slot.name());
            match swap::remedy(slot, cover, has_fallback, self.clock) {
                Some(Remedy::Wait | Remedy::Retry | Remedy::UnloadFirst) => continue,
                Some(Remedy::None(advice)) => cause.message.push_str(advice),
                None => {}
            }
            // No bytes were taken, and a late upload or Secret mends it: the first node keeps asking.
            let absent = matches!(failure.reason, FailureReason::ModelNotFound | FailureReason::AccessDenied);
            if has_fallback && !(absent && trial.pins.is_empty()) {
                trial.stall =
                    Some(Stall { attempt: self.attempt(), cause: cause.clone(), since: self.clock.stamp() });
            }
            return Some(cause);
        }
        None
    }

    /// The node that tries the revision. It stays the same unless it cannot give a verdict.
    fn first_node(
        &self,
        trial: &mut Trial,
        slots: &[Slot],
        record: &RolloutRecord,
        has_fallback: bool,
    ) -> Option<String> {
        let any_good = slots.iter().any(Slot::is_good);
        let hash = record.pod_target.as_ref().map_or("", |target| &target.hash);
        let able = |slot: &&Slot| {
            slot.next.placed
                && !slot.dead
                && (slot.is_good() || !any_good)
                && slot.pod_with(hash).is_some_and(|view| view.pod.started)
        };
        // A serving replica is not touched blindly. One that serves nothing has nothing to lose.
        let others = |trial: &Trial, current: Option<&str>| {
            (slots.iter().filter(able))
                .filter(|slot| {
                    Some(slot.name()) != current && !trial.passed_over.iter().any(|node| node == slot.name())
                })
                .filter(|slot| slot.contact() == Contact::Answering || !has_fallback)
                .min_by_key(|slot| (!slot.serves(), slot.contact() != Contact::Answering))
        };

        let current = record.turn.as_ref().and_then(|turn| {
            Some((slots.iter().filter(able).find(|slot| slot.name() == turn.node)?, turn.since.0))
        });
        let Some((current, since)) = current else {
            if others(trial, None).is_none() {
                trial.passed_over.clear();
            }
            return others(trial, None).map(|slot| slot.name().to_owned());
        };
        let hindered = current.next.config.revision == trial.revision
            && (current.has_fault(Fault::Node)
                || (current.has_fault(Fault::Passing) && self.clock.has_passed(since, SOURCE_PATIENCE)));
        let successor = others(trial, Some(current.name()))
            .filter(|_| hindered && trial.passed_over.len() < MOST_PASSED_OVER);
        if successor.is_some() {
            trial.passed_over.push(current.name().to_owned());
        }
        Some(successor.unwrap_or(current).name().to_owned())
    }
}

/// Every good replica serves the revision, but for those that their own node keeps from it.
fn has_spread(slots: &[Slot], revision: &str) -> bool {
    let mut expected = slots.iter().filter(|slot| slot.is_good() && !slot.dead && slot.has_started());
    slots.iter().any(|slot| slot.is_up() && slot.serves_revision(revision))
        && expected.all(|slot| slot.serves_revision(revision) || slot.has_fault(Fault::Node))
}
