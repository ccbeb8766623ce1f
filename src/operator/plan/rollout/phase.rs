//! The one function that changes a rollout's phase.

use super::{Rollout, pins};
use crate::api::{Candidate, NodeSince, Phase, Pin, ProgressMark, Stall};
use crate::contract::Config;

pub enum Event {
    /// The spec asks for the settled revision again.
    Reverted,
    /// The spec asks for a revision that is neither the settled one nor the candidate.
    NewRevision,
    /// Something must happen first, such as a change of pods.
    Blocked,
    Unblocked,
    CanaryChanged {
        canary: Option<NodeSince>,
        passed_over: Vec<String>,
    },
    CanaryPassed(Vec<Pin>),
    Progressed(Option<ProgressMark>),
    /// Every replica that can serve the candidate does.
    Spread,
    Failed(Stall),
    /// Something has changed that could mend the failure.
    Mended,
}

pub fn transition(rollout: Rollout, event: Event, wanted: &Config) -> Rollout {
    let Rollout { phase, candidate, mut settled, mut settled_config, mut previous } = rollout;
    let afresh =
        |earlier_crash| Candidate { revision: wanted.revision.clone(), earlier_crash, ..Default::default() };
    let (phase, candidate) = match (phase, event) {
        (_, Event::Reverted) => (Phase::Settled, Candidate::default()),
        (_, Event::NewRevision) => (Phase::Pending, afresh(None)),

        (Phase::Pending, Event::Unblocked) => (Phase::Canary, candidate),
        (Phase::Canary | Phase::Spreading, Event::Blocked) => {
            (Phase::Pending, afresh(candidate.earlier_crash))
        }

        (Phase::Canary, Event::CanaryChanged { canary, passed_over }) => {
            (phase, Candidate { canary, passed_over, progress: None, ..candidate })
        }
        (Phase::Canary, Event::CanaryPassed(pins)) => (Phase::Spreading, Candidate { pins, ..candidate }),
        (Phase::Canary | Phase::Spreading, Event::Progressed(progress)) => {
            (phase, Candidate { progress, ..candidate })
        }

        (Phase::Spreading, Event::Spread) => {
            let config = pins::pinned(wanted, &candidate.pins);
            previous = settled.replace(pins::settle(&config, candidate.pins)).map(pins::retire);
            settled_config = Some(config);
            (Phase::Settled, Candidate::default())
        }

        (Phase::Pending | Phase::Canary | Phase::Spreading, Event::Failed(stall)) => {
            (Phase::Stalled, Candidate { stall: Some(stall), ..afresh(None) })
        }
        (Phase::Stalled, Event::Mended) => {
            (Phase::Pending, afresh(candidate.stall.filter(|stall| super::retry::is_crash(&stall.cause))))
        }

        // No other event occurs in these phases.
        _ => (phase, candidate),
    };
    Rollout { phase, candidate, settled, settled_config, previous }
}
