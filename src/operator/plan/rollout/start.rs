//! The preconditions for giving a canary the candidate.

use super::{Inputs, Rollout, pins, stages};
use crate::api::Cause;
use crate::contract::{Failure, FailureReason};
use crate::operator::plan::health::Assessed;

pub fn is_possible(rollout: &Rollout, inputs: &Inputs) -> bool {
    inputs.pods.can_load(inputs.wanted) && objection(rollout, inputs).is_none()
}

/// Whether the phase Canary must be left. A canary that has begun may finish after the window closes.
pub fn must_stop(rollout: &Rollout, inputs: &Inputs) -> bool {
    let has_begun =
        inputs.given_candidate(rollout).any(|canary| !canary.node.failure().is_some_and(is_retried));
    !is_possible(rollout, inputs)
        || stages::is_empty(rollout, inputs)
        || !(has_begun || stages::window_is_open(rollout, inputs))
}

/// Whether the server keeps trying after this failure. If so, it might swap long after the window has closed.
pub fn is_retried(failure: &Failure) -> bool {
    use FailureReason::*;
    matches!(
        failure.reason,
        SourceUnavailable | ModelNotFound | AccessDenied | DiskFailure | WaitingForSample | ModelInUse
    )
}

/// Why no replica may be given the candidate, until someone acts or callers stop.
pub fn objection(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    image_too_old(rollout, inputs).or_else(|| model_in_use(rollout, inputs))
}

fn image_too_old(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    let spec = inputs.spec();
    let has_gates = spec.window.is_some() || spec.probation.is_some() || spec.replay != Default::default();
    let needed = inputs.wanted.min_contract_version.max(u32::from(has_gates && rollout.is_gated(inputs)));
    let mut fit = inputs.replicas.iter().map(|replica| replica.node).filter(|node| node.is_fit());
    let node = fit.find(|node| node.contract_version().is_some_and(|version| version < needed))?;
    let message = "the spec uses a field that this node's image does not know; upgrade the servers, or remove the field";
    Some(Cause::new(FailureReason::ImageTooOld.to_string(), message).on_node(node.name()))
}

/// Every replica is asked, because a model's callers may all reach the same one.
fn model_in_use(rollout: &Rollout, inputs: &Inputs) -> Option<Cause> {
    if inputs.spec().allow_interface_change || rollout.is_undo(inputs) {
        return None;
    }
    let is_wanted = |name: &String| inputs.wanted.models.iter().any(|model| model.name == *name);
    let pins = &rollout.settled.as_ref()?.pins;
    pins.iter().map(|pin| &pin.name).filter(|name| !is_wanted(name)).find_map(|name| {
        let is_called =
            |node: &&Assessed| !node.down && node.model(name).is_some_and(|model| model.recently_called);
        let node = inputs.replicas.iter().map(|replica| replica.node).find(is_called)?.name();
        let message = format!(
            "model {name} would be removed, but it is still being called; the rollout starts after five minutes \
             without a call (set rollout.allowInterfaceChange to start it now)"
        );
        Some(Cause::new(FailureReason::ModelInUse.to_string(), message).on_node(node))
    })
}

/// The names of the models that replace a settled one of the same name.
pub fn replacements<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> Vec<&'a str> {
    let settled = || rollout.settled.iter().flat_map(|settled| &settled.pins);
    let replacing = inputs.wanted.models.iter().filter(|model| {
        let entry = Some(pins::entry(model, inputs.reload()));
        settled().any(|pin| pin.name == model.name && pin.entry != entry)
    });
    replacing.map(|model| model.name.as_str()).collect()
}

/// The first of `models` for which this node has too few recent requests to replay.
pub fn lacks_sample<'m>(node: &Assessed, models: &[&'m str]) -> Option<&'m str> {
    models.iter().copied().find(|name| !node.model(name).is_some_and(|model| model.has_sample))
}

/// A model that a gate cannot be applied to yet, because no possible canary has requests for it.
pub fn model_without_sample<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> Option<&'a str> {
    let replay = &inputs.spec().replay;
    if !rollout.is_gated(inputs) || (replay.min_agreement.is_none() && replay.max_slowdown.is_none()) {
        return None;
    }
    let models = replacements(rollout, inputs);
    let nodes = inputs.replicas.iter().map(|replica| replica.node);
    let possible =
        nodes.filter(|node| node.is_fit() && !node.down && stages::includes(rollout, node, inputs));
    // `None` sorts first, so one node with every sample is enough.
    possible.map(|node| lacks_sample(node, &models)).min().unwrap_or(models.first().copied())
}
