//! What has happened to a rollout, by what its replicas report.

use std::collections::BTreeMap;

use super::phase::Event;
use super::{Inputs, Rollout, canary, deadline, failure, pins, probation, retry, stages, start};
use crate::api::Phase;
use crate::contract::Fault;

/// The next event, or `None` when the rollout has nothing to do but wait.
pub fn next(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let (candidate, revision) = (&rollout.candidate, &inputs.wanted.revision);
    if rollout.settled.as_ref().is_some_and(|settled| settled.revision == *revision) {
        if !matches!(rollout.phase, Phase::Settled | Phase::Probation) {
            return Some(Event::Reverted);
        }
    } else if candidate.revision != *revision {
        return Some(Event::NewRevision);
    }
    if let Some(event) = probation::event(rollout, inputs) {
        return Some(event);
    }

    let failed = || {
        // With no revision to return to, there is nothing to gain by stopping.
        let failure = failure::of_candidate(rollout, inputs)
            .filter(|verdict| verdict.stalls && rollout.settled.is_some())?;
        Some(Event::Failed(retry::stall(failure, inputs)))
    };
    // The retry of a crashed revision is cancelled if its precondition, such as a second replica, is lost
    // before any replica has been given the candidate.
    let called_off = || {
        let crash =
            candidate.earlier_crash.as_ref().filter(|_| inputs.given_candidate(rollout).next().is_none())?;
        (!retry::could_be_mended(crash, inputs)).then(|| Event::Failed(crash.clone()))
    };

    match rollout.phase {
        Phase::Settled | Phase::Probation => None,
        Phase::Pending => called_off().or_else(|| while_pending(rollout, inputs)),
        Phase::Canary if start::must_stop(rollout, inputs) => Some(Event::Blocked),
        Phase::Canary => called_off()
            .or_else(|| canary_passed(rollout, inputs))
            .or_else(failed)
            .or_else(|| canary::change(rollout, inputs))
            .or_else(|| deadline::progress(rollout, inputs)),
        Phase::Spreading => {
            deadline::progress(rollout, inputs).or_else(failed).or_else(|| while_spreading(rollout, inputs))
        }
        Phase::Holding => failed().or_else(|| match &candidate.held_since {
            Some(_) if !candidate.canary_passed && !stages::is_empty(rollout, inputs) => {
                Some(Event::Unblocked)
            }
            Some(since) => stages::hold_has_ended(rollout, since.0, inputs).then_some(Event::HoldEnded),
            // The rollout is holding because the window closed, and not because a stage ended.
            None => stages::window_is_open(rollout, inputs).then_some(Event::Unblocked),
        }),
        Phase::Stalled => {
            let is_mended =
                candidate.stall.as_ref().is_none_or(|stall| retry::could_be_mended(stall, inputs));
            is_mended.then_some(Event::Mended)
        }
    }
}

fn while_pending(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    if !start::is_possible(rollout, inputs) {
        return None;
    }
    if stages::is_empty(rollout, inputs) {
        return Some(Event::StageDone(inputs.clock.stamp()));
    }
    if stages::window_is_open(rollout, inputs) {
        return start::model_without_sample(rollout, inputs).is_none().then_some(Event::Unblocked);
    }
    // While the window is closed, one node downloads the candidate. Its digests become the pins, with which
    // all the others then download it.
    if !rollout.candidate.pins.is_empty() {
        return None;
    }
    let fetched = inputs.canary(rollout).and_then(|canary| canary.node.prefetched(&inputs.wanted.revision));
    match fetched.filter(|fetched| !fetched.models.is_empty()) {
        Some(fetched) => Some(Event::Fetched(pins::found(&fetched.models, inputs.wanted, inputs.reload()))),
        None => canary::change(rollout, inputs),
    }
}

fn canary_passed(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let serving = inputs.given_candidate(rollout).next()?.node.serving()?;
    if serving.revision != inputs.wanted.revision {
        return None;
    }
    let mut compared: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for model in &serving.models {
        if let Some(comparison) = &model.comparison {
            compared.entry(comparison).or_default().push(&model.name);
        }
    }
    let phrases =
        compared.iter().map(|(comparison, names)| format!("model {}: {comparison}", names.join(", ")));
    let comparison = Some(Vec::from_iter(phrases).join("; ")).filter(|text| !text.is_empty());
    Some(Event::CanaryPassed {
        pins: pins::found(&serving.models, inputs.wanted, inputs.reload()),
        comparison: comparison
            .or_else(|| rollout.is_gated(inputs).then(|| "nothing was compared".to_owned())),
    })
}

fn while_spreading(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let spread = || Event::Spread {
        probation: probation::begin(rollout, inputs),
        is_rollback: rollout.is_rollback(inputs),
    };
    // The first revision is settled as soon as the canary serves it, so that all replicas start at once.
    if rollout.settled.is_none() {
        return Some(spread());
    }
    let (revision, nodes) = (&inputs.wanted.revision, || inputs.replicas.iter().map(|replica| replica.node));
    // The stage does not wait for a replica that cannot load the candidate because of its own node.
    let stage_is_done = nodes()
        .filter(|node| {
            node.is_fit() && !node.down && node.has_started() && stages::includes(rollout, node, inputs)
        })
        .all(|node| {
            node.serves_revision(revision)
                || node.has_fault(Fault::Node)
                || node.is_unresponsive(inputs.clock)
        });
    if !stage_is_done {
        let is_idle = rollout.candidate.progress.is_none();
        (is_idle && !stages::window_is_open(rollout, inputs)).then_some(Event::Blocked)
    } else if stages::current(rollout, inputs).is_some() {
        Some(Event::StageDone(inputs.clock.stamp()))
    } else {
        nodes().any(|node| node.is_ready() && node.serves_revision(revision)).then(spread)
    }
}
