//! Where and when the candidate may be swapped in: `rollout.stages` and `rollout.window`.

use std::time::Duration;

use jiff::Timestamp;

use super::{Inputs, Rollout};
use crate::api::{Cause, Outcome, Promotion, Stage, WindowState, reason};
use crate::operator::plan::health::Assessed;

fn all<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> &'a [Stage] {
    if rollout.is_gated(inputs) { &inputs.spec().stages } else { &[] }
}

/// `None` once the rollout has gone on to every other node.
pub fn current<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> Option<&'a Stage> {
    all(rollout, inputs).get(rollout.candidate.stage as usize)
}

/// Whether the node is in the current stage or an earlier one.
pub fn includes(rollout: &Rollout, node: &Assessed, inputs: &Inputs) -> bool {
    let labels = &node.view.node.labels;
    let matches =
        |stage: &Stage| stage.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value));
    let reached = all(rollout, inputs).get(..=rollout.candidate.stage as usize);
    reached.is_none_or(|reached| reached.iter().any(matches))
}

/// Whether the stages reached so far have no replica that could be the canary. An empty stage still holds,
/// so that a mistyped selector does not send a revision to every node.
pub fn is_empty(rollout: &Rollout, inputs: &Inputs) -> bool {
    let mut nodes = inputs.replicas.iter().map(|replica| replica.node);
    current(rollout, inputs).is_some()
        && !nodes.any(|node| node.is_fit() && !node.down && includes(rollout, node, inputs))
}

pub fn hold_has_ended(rollout: &Rollout, since: Timestamp, inputs: &Inputs) -> bool {
    let Some(hold) = current(rollout, inputs).and_then(|stage| stage.hold.as_ref()) else { return true };
    // Time spent with no replica serving the candidate proves nothing, so only a promotion ends that hold.
    let length = hold.duration().filter(|_| rollout.candidate.canary_passed);
    rollout.candidate.stage < promoted_stages(rollout, inputs)
        || length.is_some_and(|length| inputs.clock.has_passed(since, length))
}

/// How many stages' holds the annotation modelet.dev/promote has ended.
fn promoted_stages(rollout: &Rollout, inputs: &Inputs) -> u32 {
    let is_manual = |stage: &Stage| stage.hold.as_ref().is_some_and(|hold| hold.duration().is_none());
    match Promotion::of(inputs.observed.server, &inputs.wanted.revision) {
        None => 0,
        Some(Promotion::PastStage(stage)) => stage,
        Some(Promotion::PastFirstManualStage) => {
            all(rollout, inputs).iter().position(is_manual).map_or(u32::MAX, |index| index as u32 + 1)
        }
    }
}

/// When the window next opens, or `None` if it is open or there is none.
pub fn window_opens(rollout: &Rollout, inputs: &Inputs) -> Result<Option<Timestamp>, Cause> {
    let Some(window) = inputs.spec().window.as_ref().filter(|_| rollout.is_gated(inputs)) else {
        return Ok(None);
    };
    let state = window.state(inputs.clock.now());
    let (changes, is_open) =
        match state.map_err(|error| Cause::new(reason::INVALID_WINDOW, error.to_string()))? {
            WindowState::Open { until } => (until, true),
            WindowState::Closed { opens } => (opens, false),
        };
    // This call registers a wake time, so that the plan is made again when the window opens or closes.
    inputs.clock.has_passed(changes, Duration::ZERO);
    Ok((!is_open).then_some(changes))
}

pub fn window_is_open(rollout: &Rollout, inputs: &Inputs) -> bool {
    window_opens(rollout, inputs) == Ok(None)
}

/// The replicas that missed a rollout, for example by being unreachable, and now wait for the next window.
pub fn awaiting_next_window<'a>(rollout: &Rollout, inputs: &Inputs<'a>) -> Vec<&'a str> {
    let came_by_rollout = rollout.previous.as_ref().is_some_and(|previous| !previous.undone);
    let Some(settled) =
        rollout.settled.as_ref().filter(|_| came_by_rollout && inputs.spec().window.is_some())
    else {
        return Vec::new();
    };
    let was_good = |revision: &str| {
        let latest = rollout.history.iter().find(|entry| entry.revision == revision);
        latest.is_some_and(|entry| entry.outcome == Outcome::Settled)
    };
    let is_open = window_is_open(rollout, inputs);
    let missed = inputs.replicas.iter().map(|replica| replica.node).filter(|node| {
        let revision = &node.current.config.revision;
        // A new pod serves nothing yet, and does not wait.
        let still_serves = node.serves_revision(revision) || (node.has_started() && node.report().is_none());
        *revision != settled.revision && was_good(revision) && (node.down || (!is_open && still_serves))
    });
    missed.map(|node| node.name()).collect()
}
