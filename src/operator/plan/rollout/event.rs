//! What has happened to a rollout, by what its replicas report.

use super::phase::Event;
use super::{Inputs, Rollout, canary, deadline, pins, retry};
use crate::api::{Cause, Phase};
use crate::contract::{FailureReason, Fault};
use crate::operator::plan::crash::{self, Remedy};
use crate::operator::plan::replica::Replica;
use crate::operator::plan::trouble;

pub struct Failure {
    pub cause: Cause,
    /// Whether it stalls the rollout. If not, the replica keeps trying, and status only reports it.
    pub is_final: bool,
    pub needs_second_replica: bool,
}

/// The next event, or `None` when the rollout has nothing to do but wait.
pub fn next(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let (candidate, revision) = (&rollout.candidate, &inputs.wanted.revision);
    if rollout.settled.as_ref().is_some_and(|settled| settled.revision == *revision) {
        return (rollout.phase != Phase::Settled).then_some(Event::Reverted);
    }
    if candidate.revision != *revision {
        return Some(Event::NewRevision);
    }
    let pods_are_ready = inputs.pods.can_load(inputs.wanted);
    let may_start = || pods_are_ready && objection(rollout, inputs).is_none();
    let failed = || {
        // With no revision to return to, there is nothing to gain by stopping.
        let failure = failure(rollout, inputs).filter(|it| it.is_final && rollout.settled.is_some())?;
        Some(Event::Failed(retry::stall(failure, inputs)))
    };
    // The retry of a crash is called off if what allowed it is gone before any replica has begun.
    let called_off = || {
        let crash = candidate.earlier_crash.as_ref().filter(|_| inputs.testers(rollout).next().is_none())?;
        (!retry::could_be_mended(crash, inputs)).then(|| Event::Failed(crash.clone()))
    };

    match rollout.phase {
        Phase::Settled => None,
        Phase::Pending => called_off().or_else(|| may_start().then_some(Event::Unblocked)),
        Phase::Canary if !may_start() => Some(Event::Blocked),
        Phase::Canary => called_off()
            .or_else(|| canary_passed(rollout, inputs))
            .or_else(failed)
            .or_else(|| canary::change(rollout, inputs))
            .or_else(|| deadline::progress(rollout, inputs)),
        Phase::Spreading if !pods_are_ready => Some(Event::Blocked),
        // The first revision is settled as soon as the canary serves it, so that all replicas start at once.
        Phase::Spreading if rollout.settled.is_none() => Some(Event::Spread),
        Phase::Spreading => deadline::progress(rollout, inputs)
            .or_else(failed)
            .or_else(|| has_spread(inputs).then_some(Event::Spread)),
        Phase::Stalled => {
            let is_mended =
                candidate.stall.as_ref().is_none_or(|stall| retry::could_be_mended(stall, inputs));
            is_mended.then_some(Event::Mended)
        }
    }
}

/// Why the wanted revision is not being reached.
pub fn obstacle(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let (wanted, settled) = (&inputs.wanted.revision, rollout.settled.as_ref().map(|it| &it.revision));
    let (cause, outcome) = match rollout.phase {
        Phase::Settled => return None,
        Phase::Pending => {
            (objection(rollout, inputs).filter(|_| inputs.pods.can_load(inputs.wanted))?, "waits")
        }
        Phase::Canary | Phase::Spreading => (failure(rollout, inputs)?.cause, "failed"),
        Phase::Stalled => (rollout.candidate.stall.as_ref()?.cause.clone(), "failed"),
    };
    let Some(settled) = settled else { return Some(cause) };
    Some(Cause::new(
        cause.reason,
        format!("revision {wanted} {outcome}, so {settled} stays: {}", cause.message),
    ))
}

/// Why no replica may be given the candidate yet.
fn objection(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    image_too_old(inputs).or_else(|| model_in_use(rollout, inputs))
}

fn image_too_old(inputs: &Inputs) -> Option<Cause> {
    let needed = inputs.wanted.min_contract_version;
    let mut fit = inputs.replicas.iter().map(|replica| replica.node).filter(|node| node.is_fit());
    let node = fit.find(|node| node.contract_version().is_some_and(|version| version < needed))?;
    let message = "the spec uses a field that this node's image does not know; upgrade the servers, or remove the field";
    Some(Cause::new(FailureReason::ImageTooOld.to_string(), message).on_node(node.name()))
}

/// Every replica is asked, because a model's callers may all reach the same one.
fn model_in_use(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    if inputs.observed.server.spec.rollout.allow_interface_change {
        return None;
    }
    let is_wanted = |name: &String| inputs.wanted.models.iter().any(|model| model.name == *name);
    let pins = &rollout.settled.as_ref()?.pins;
    pins.iter().map(|pin| &pin.name).filter(|name| !is_wanted(name)).find_map(|name| {
        let is_called = |replica: &&Replica| {
            let mut models = replica.node.serving().into_iter().flat_map(|serving| &serving.models);
            !replica.node.down && models.any(|model| model.name == *name && model.recently_called)
        };
        let node = inputs.replicas.iter().find(is_called)?.node.name();
        let message = format!(
            "model {name} would be removed, but it is still being called; the rollout starts after five minutes \
             without a call (set rollout.allowInterfaceChange to start it now)"
        );
        Some(Cause::new(FailureReason::ModelInUse.to_string(), message).on_node(node))
    })
}

fn canary_passed(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let serving = inputs.testers(rollout).next()?.node.serving()?;
    (serving.revision == inputs.wanted.revision)
        .then(|| Event::CanaryPassed(pins::found(serving, inputs.wanted, inputs.reload())))
}

/// The first failure that is the candidate's own.
fn failure(rollout: &Rollout, inputs: &Inputs) -> Option<Failure> {
    let of_replica = |replica: Replica| {
        let node = replica.node;
        let (failure, view) = (node.failure()?, node.pod()?);
        // A failure on a sick node may be the node's.
        if node.serves_revision(&inputs.wanted.revision)
            || failure.reason.fault() != Fault::Revision
            || (node.is_sick() && inputs.counts.has_others(replica))
        {
            return None;
        }
        let mut cause = trouble::of_failure(failure, view, &inputs.observed.server.spec).on_node(node.name());
        let remedy = crash::remedy(replica, inputs.counts, rollout.settled.is_some(), inputs.clock);
        if let Some(remedy) = remedy {
            cause.message.push_str(remedy.advice()?);
        }
        // A late upload or Secret mends these, and no bytes were taken. So the canary keeps asking.
        let may_pass = matches!(
            failure.reason,
            FailureReason::ModelNotFound | FailureReason::AccessDenied | FailureReason::ModelInUse
        );
        Some(Failure {
            cause,
            is_final: !(may_pass && rollout.phase == Phase::Canary),
            needs_second_replica: remedy == Some(Remedy::NeedsSecondReplica),
        })
    };
    inputs.testers(rollout).find_map(of_replica).or_else(|| deadline::exceeded(rollout, inputs))
}

/// Every fit replica serves the candidate, except those that their own node keeps from it.
fn has_spread(inputs: &Inputs) -> bool {
    let (revision, nodes) = (&inputs.wanted.revision, || inputs.replicas.iter().map(|replica| replica.node));
    let mut expected = nodes().filter(|node| node.is_fit() && !node.down && node.has_started());
    nodes().any(|node| node.is_ready() && node.serves_revision(revision))
        && expected.all(|node| node.serves_revision(revision) || node.has_fault(Fault::Node))
}
