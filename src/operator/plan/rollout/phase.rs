//! The one function that changes a rollout's phase.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{Rollout, pins, retry};
use crate::api::{Candidate, NodeSince, Phase, Pin, Probation, ProgressMark, Settled, Stall};
use crate::contract::Config;

pub enum Event {
    /// The spec asks for the settled revision again.
    Reverted,
    /// The spec asks for a revision that is neither the settled one nor the candidate.
    NewRevision,
    /// A node has downloaded the candidate while it waits for its window.
    Fetched(Vec<Pin>),
    /// Something must happen first, such as a change of pods or the opening of the window.
    Blocked,
    Unblocked,
    CanaryChanged {
        canary: Option<NodeSince>,
        passed_over: Vec<String>,
    },
    CanaryPassed {
        pins: Vec<Pin>,
        comparison: Option<String>,
    },
    Progressed(Option<ProgressMark>),
    /// Every replica of the current stage has served the candidate since this time.
    StageDone(MicroTime),
    HoldEnded,
    /// Every replica that can serve the candidate does.
    Spread {
        probation: Option<Probation>,
        is_rollback: bool,
    },
    Failed(Stall),
    /// Something has changed that could mend the failure.
    Mended,
    ProbationEnded,
    /// The settled revision failed during its probation.
    ProbationFailed(Stall),
}

pub fn transition(mut rollout: Rollout, event: Event, wanted: &Config) -> Rollout {
    use Phase::{Canary, Holding, Pending, Spreading, Stalled};

    let (phase, candidate) = (rollout.phase, std::mem::take(&mut rollout.candidate));
    let new = || Candidate { revision: wanted.revision.clone(), ..Default::default() };
    let stalled = |stall| (Stalled, Candidate { stall: Some(stall), ..new() });
    let at_rest = |probation: &Option<Probation>| {
        (if probation.is_some() { Phase::Probation } else { Phase::Settled }, Candidate::default())
    };

    (rollout.phase, rollout.candidate) = match (phase, event) {
        (_, Event::Reverted) => at_rest(&rollout.probation),
        (_, Event::NewRevision) => (Pending, new()),

        (Pending, Event::Fetched(pins)) => (phase, Candidate { pins, ..candidate }),
        (Pending, Event::Unblocked) => (Canary, Candidate { canary: None, ..candidate }),
        (Canary, Event::Blocked) => (Pending, Candidate { progress: None, ..candidate }),
        (Pending | Canary, Event::CanaryChanged { canary, passed_over }) => {
            (phase, Candidate { canary, passed_over, progress: None, ..candidate })
        }
        (Canary, Event::CanaryPassed { pins, .. }) => {
            (Spreading, Candidate { pins, canary_passed: true, ..candidate })
        }
        (Canary | Spreading, Event::Progressed(progress)) => (phase, Candidate { progress, ..candidate }),

        (Spreading, Event::Blocked) => (Holding, Candidate { progress: None, ..candidate }),
        (Holding, Event::Unblocked) if candidate.canary_passed => (Spreading, candidate),
        (Holding, Event::Unblocked) => (Pending, Candidate { held_since: None, ..candidate }),
        // A stage with no replica is done before there is any canary.
        (Pending | Spreading, Event::StageDone(since)) => {
            (Holding, Candidate { held_since: Some(since), progress: None, ..candidate })
        }
        (Holding, Event::HoldEnded) => (
            if candidate.canary_passed { Spreading } else { Pending },
            Candidate { stage: candidate.stage + 1, held_since: None, ..candidate },
        ),

        (Spreading, Event::Spread { probation, is_rollback }) => {
            let config = pins::pinned(wanted, &candidate.pins);
            let replaced = rollout.settled.replace(pins::settle(&config, candidate.pins));
            rollout.previous = replaced.map(|old| Settled { undone: is_rollback, ..pins::retire(old) });
            rollout.previous_config = rollout.settled_config.replace(config);
            rollout.probation = probation;
            at_rest(&rollout.probation)
        }

        (Pending | Canary | Spreading | Holding, Event::Failed(stall)) => stalled(stall),
        (Stalled, Event::Mended) => (
            Pending,
            Candidate {
                earlier_crash: candidate.stall.filter(|stall| retry::is_crash(&stall.cause)),
                ..new()
            },
        ),

        // A probation goes on while a later revision is the candidate, so these two events can occur in any
        // phase.
        (_, Event::ProbationEnded) => {
            rollout.probation = None;
            if phase == Phase::Probation { at_rest(&None) } else { (phase, candidate) }
        }
        (_, Event::ProbationFailed(stall)) => {
            rollout.probation = None;
            (rollout.settled, rollout.settled_config) =
                (rollout.previous.take(), rollout.previous_config.take());
            if matches!(phase, Phase::Probation | Phase::Settled) {
                stalled(stall)
            } else {
                (phase, candidate)
            }
        }

        // No other event occurs in these phases.
        _ => (phase, candidate),
    };
    rollout
}
