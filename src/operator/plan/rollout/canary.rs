//! Which node tries a revision first. The canary changes only if its node cannot show whether the revision
//! works.

use std::time::Duration;

use super::phase::Event;
use super::{Inputs, Rollout, stages, start};
use crate::api::NodeSince;
use crate::contract::Fault;
use crate::operator::plan::observed::Contact;
use crate::operator::plan::replica::Replica;

/// How long the canary may fail to reach the source before another node is asked.
const SOURCE_PATIENCE: Duration = Duration::from_secs(60);
const MOST_PASSED_OVER: usize = 8;

pub fn change(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let candidate = &rollout.candidate;
    let any_fit = inputs.replicas.iter().any(|replica| replica.node.is_fit());
    let is_able = |Replica { node, .. }: &Replica| {
        !node.down
            && stages::includes(rollout, node, inputs)
            && (node.is_fit() || !any_fit)
            && node.pod_with(&inputs.pods.target_record.hash).is_some_and(|view| view.pod.started)
    };
    let replacements = start::replacements(rollout, inputs);
    // A replica that serves is given the candidate only if the operator can see what comes of it. Before
    // the first revision there is nothing to lose.
    let best_except = |passed_over: &[String]| {
        let others = (inputs.replicas.iter().filter(|replica| is_able(replica)))
            .filter(|replica| !passed_over.iter().any(|node| node == replica.node.name()))
            .filter(|replica| replica.node.contact() == Contact::Answering || rollout.settled.is_none());
        let best = others.min_by_key(|replica| {
            let lacks_sample = start::lacks_sample(replica.node, &replacements).is_some();
            (!replica.serves(), lacks_sample, replica.node.contact() != Contact::Answering)
        })?;
        Some(NodeSince { node: best.node.name().to_owned(), since: inputs.clock.stamp() })
    };

    let Some((current, record)) = inputs.canary(rollout).filter(is_able).zip(candidate.canary.as_ref())
    else {
        let (canary, passed_over) = match best_except(&candidate.passed_over) {
            Some(canary) => (Some(canary), candidate.passed_over.clone()),
            None => (best_except(&[]), Vec::new()),
        };
        return (canary != candidate.canary).then_some(Event::CanaryChanged { canary, passed_over });
    };
    let node = current.node;
    let prefetch_fault = node
        .prefetched(&candidate.revision)
        .and_then(|prefetched| Some(prefetched.failure.as_ref()?.reason.fault()));
    let has_fault = |fault| {
        prefetch_fault == Some(fault)
            || (node.current.config.revision == candidate.revision && node.has_fault(fault))
    };
    let is_hindered = has_fault(Fault::Node)
        || (has_fault(Fault::Transient) && inputs.clock.has_passed(record.since.0, SOURCE_PATIENCE));
    if !is_hindered || candidate.passed_over.len() >= MOST_PASSED_OVER {
        return None;
    }
    let passed_over = [candidate.passed_over.as_slice(), &[node.name().to_owned()]].concat();
    Some(Event::CanaryChanged { canary: Some(best_except(&passed_over)?), passed_over })
}
