//! `rollout.deadline`: how long a replica that was given the candidate may go without progress.

use std::time::Duration;

use super::failure::Verdict;
use super::phase::Event;
use super::{Inputs, Rollout};
use crate::api::{Cause, Period, ProgressMark, reason};
use crate::contract::{FailureReason, Fault};
use crate::operator::plan::health::Assessed;
use crate::operator::plan::observed::Contact;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);

/// The replicas that the rollout waits for. One that does not answer probes, or whose node is at fault,
/// says nothing about the candidate.
fn awaited<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> impl Iterator<Item = &'a Assessed<'a>> {
    inputs.given_candidate(rollout).map(|replica| replica.node).filter(|node| {
        node.contact() == Contact::Answering
            && (node.is_fit() || !rollout.candidate.canary_passed)
            && !node.serves_revision(&inputs.wanted.revision)
            && !node.has_fault(Fault::Node)
            && node.failure().is_none_or(|failure| failure.reason != FailureReason::WaitingForSample)
    })
}

/// Restarts the clock whenever one more replica serves the candidate, and stops it while none is awaited.
pub fn progress(rollout: &Rollout, inputs: &Inputs) -> Option<Event> {
    let serving = inputs
        .replicas
        .iter()
        .filter(|replica| replica.node.serves_revision(&inputs.wanted.revision))
        .count();
    let replicas = u32::try_from(serving).unwrap_or(u32::MAX);
    let known = &rollout.candidate.progress;
    let mark = awaited(rollout, inputs).next().map(|_| {
        let unchanged = known.clone().filter(|mark| mark.replicas >= replicas);
        unchanged.unwrap_or_else(|| ProgressMark { replicas, at: inputs.clock.stamp() })
    });
    (mark != *known).then_some(Event::Progressed(mark))
}

pub fn exceeded(rollout: &Rollout, inputs: &Inputs) -> Option<Verdict> {
    let deadline = inputs.observed.server.spec.rollout.deadline.as_ref().and_then(Period::duration);
    let (deadline, mark) = (deadline.unwrap_or(DEFAULT_DEADLINE), rollout.candidate.progress.as_ref()?.at.0);
    let is_late = |since: jiff::Timestamp| inputs.clock.has_passed(since.max(mark), deadline);

    let late = awaited(rollout, inputs).filter_map(|node| {
        let probe = node.pod()?.probe;
        // Every byte of a download changes the progress, so one that advances is never late.
        let (what, stalls) = match (node.progress(), node.failure()) {
            (Some(progress), _) if is_late(probe.progress_since) => {
                let is_fetching = progress.total_bytes.is_some_and(|total| progress.fetched_bytes < total);
                let step = if is_fetching { "fetching" } else { "loading or checking" };
                (format!("{step} model {}", progress.model), true)
            }
            (None, None) if is_late(probe.progress_since) => {
                ("waiting for the server to start loading the revision".into(), true)
            }
            // This does not stall the rollout. The replica keeps serving and retrying, so the rollout goes
            // on when the source is back.
            (progress, Some(failure))
                if progress.is_none_or(|progress| progress.fetched_bytes == 0)
                    && is_late(probe.failure_since) =>
            {
                (format!("retrying ({})", failure.message), false)
            }
            _ => return None,
        };
        let message = format!(
            "no progress for {} while {what}; fix that, or raise rollout.deadline",
            humantime::format_duration(deadline)
        );
        let cause = Cause::new(reason::DEADLINE_EXCEEDED, message).on_node(node.name());
        Some(Verdict { cause, stalls, needs_second_replica: false })
    });
    late.min_by_key(|failure| !failure.stalls)
}
