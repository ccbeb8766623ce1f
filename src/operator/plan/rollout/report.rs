//! What status says of a rollout that is not moving.

use super::{Inputs, Rollout, failure, stages, start};
use crate::api::{Cause, Phase, labels, reason};
use crate::contract::{FailureReason, Fault};
use crate::operator::plan::trouble;

/// Why the wanted revision is not being reached.
pub fn obstacle(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let (wanted, settled) =
        (&inputs.wanted.revision, rollout.settled.as_ref().map(|settled| &settled.revision));
    let invalid_window = || stages::window_opens(rollout, inputs).err();
    let (cause, outcome) = match rollout.phase {
        Phase::Settled | Phase::Probation => return None,
        Phase::Pending => {
            let objection = start::objection(rollout, inputs).filter(|_| inputs.pods.can_load(inputs.wanted));
            (objection.or_else(invalid_window).or_else(|| failed_prefetch(rollout, inputs))?, "waits")
        }
        Phase::Holding => (invalid_window()?, "waits"),
        Phase::Canary | Phase::Spreading => match failure::of_candidate(rollout, inputs) {
            Some(failure) => (failure.cause, "failed"),
            None => (start::objection(rollout, inputs)?, "waits"),
        },
        Phase::Stalled => (rollout.candidate.stall.as_ref()?.cause.clone(), "failed"),
    };
    let Some(settled) = settled else { return Some(cause) };
    Some(Cause::new(
        cause.reason,
        format!("revision {wanted} {outcome}, so the replicas keep {settled}: {}", cause.message),
    ))
}

/// A wrong address is reported at once, and not only when the window opens.
fn failed_prefetch(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let node = inputs.canary(rollout).filter(|_| rollout.candidate.pins.is_empty())?.node;
    let failure = node.prefetched(&inputs.wanted.revision)?.failure.as_ref()?;
    let cause = trouble::of_failure(failure, node.pod()?, &inputs.observed.server.spec);
    (failure.reason.fault() == Fault::Revision).then(|| cause.on_node(node.name()))
}

/// What the rollout waits for because the spec tells it to.
pub fn hold(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let revision = &inputs.wanted.revision;
    match rollout.phase {
        Phase::Holding if rollout.candidate.held_since.is_some() => stage_hold(rollout, inputs),
        Phase::Holding => closed_window(rollout, inputs),
        Phase::Pending if start::is_possible(rollout, inputs) => closed_window(rollout, inputs).or_else(|| {
            let model = start::model_without_sample(rollout, inputs)?;
            let message = format!(
                "revision {revision} waits until a replica has answered requests for model {model}, to which \
                 rollout.replay can be applied; send some, or remove minAgreement and maxSlowdown"
            );
            Some(Cause::new(FailureReason::WaitingForSample.to_string(), message))
        }),
        Phase::Settled | Phase::Probation => {
            stages::awaiting_next_window(rollout, inputs).first().and_then(|_| closed_window(rollout, inputs))
        }
        Phase::Pending | Phase::Canary | Phase::Spreading | Phase::Stalled => None,
    }
}

fn stage_hold(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let (candidate, revision) = (&rollout.candidate, &inputs.wanted.revision);
    let length =
        stages::current(rollout, inputs)?.hold.as_ref()?.duration().filter(|_| candidate.canary_passed);
    let end = length.and_then(|length| candidate.held_since.as_ref()?.0.checked_add(length).ok());
    let stage = candidate.stage + 1;
    let state = if candidate.canary_passed {
        format!("revision {revision} has finished stage {stage}")
    } else {
        format!("no healthy replica is in stage {stage}, so none serves revision {revision}")
    };
    let message = format!(
        "{state}; it waits {}for `modelet rollout promote`, or the annotation {}={revision}/{stage}",
        end.map(|end| format!("until {end:.0}, or ")).unwrap_or_default(),
        labels::PROMOTE
    );
    Some(Cause::new(reason::HOLDING, message))
}

fn closed_window(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let (opens, revision) = (stages::window_opens(rollout, inputs).ok()??, &inputs.wanted.revision);
    let have_it = inputs.replicas.iter().filter(|replica| replica.node.has_files_of(revision)).count();
    let message = format!(
        "revision {revision} waits for its window, which opens at {opens:.0}; {have_it} of {} replicas have downloaded it",
        inputs.replicas.len()
    );
    Some(Cause::new(reason::WAITING_FOR_WINDOW, message))
}
