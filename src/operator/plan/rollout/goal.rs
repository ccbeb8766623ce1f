//! What each phase asks the replicas to serve.

use std::collections::BTreeSet;

use super::{Inputs, Rollout, pins, retry, stages, start};
use crate::api::{Outcome, Phase, Pin, ServiceTraffic};
use crate::contract::{Config, Prefetch, Replay};
use crate::operator::plan::health::Assessed;
use crate::operator::plan::swap::{Goal, Subset, Target};

pub fn of(rollout: &Rollout, inputs: &Inputs) -> Goal {
    let candidate = &rollout.candidate;
    let settled = rollout
        .settled_config
        .as_ref()
        .map(|config| with_settings(config.clone(), inputs))
        .unwrap_or_default();
    let target = match rollout.phase {
        Phase::Settled | Phase::Probation | Phase::Pending | Phase::Stalled => Target::None,
        Phase::Canary => Target::Canary {
            node: candidate.canary.as_ref().map(|canary| canary.node.clone()),
            config: canary_config(rollout, inputs),
            unload_first: candidate
                .earlier_crash
                .as_ref()
                .is_some_and(|crash| retry::unloads_first(crash, inputs)),
        },
        Phase::Holding if !candidate.canary_passed => Target::None,
        Phase::Spreading | Phase::Holding => Target::Spreading(spreading(rollout, inputs)),
    };
    Goal {
        prefetching: prefetching(rollout, &settled, inputs),
        on_probation: rollout.probation.is_some(),
        postponed: stages::awaiting_next_window(rollout, inputs).into_iter().map(String::from).collect(),
        is_rollback: rollout.is_rollback(inputs),
        clients_stay: inputs.observed.server.spec.service.traffic == ServiceTraffic::OnlySameNode,
        settled,
        target,
    }
}

/// Adds the spec's settings for sampling and probation, unless some replica's image would refuse them.
fn with_settings(config: Config, inputs: &Inputs) -> Config {
    let started =
        inputs.replicas.iter().map(|replica| replica.node).filter(|node| !node.down && node.has_started());
    let versions: BTreeSet<_> = started.map(|node| node.contract_version()).collect();
    let (requests, probation) = match inputs.observed.stored_config.as_ref() {
        _ if versions.contains(&Some(0)) => (None, None),
        // No replica has been probed yet, so what was decided before stands.
        Some(stored) if versions == BTreeSet::from([None]) => {
            (stored.replay.requests, stored.probation.clone())
        }
        _ => (inputs.spec().replay.requests, inputs.spec().probation.as_ref().map(|period| period.0.clone())),
    };
    Config { replay: Replay { requests, ..Default::default() }, probation, ..config }
}

fn candidate_config(rollout: &Rollout, inputs: &Inputs) -> Config {
    let mut config = with_settings(pins::pinned(inputs.wanted, &known_pins(rollout, inputs)), inputs);
    if rollout.is_gated(inputs) {
        let (spec, replay) = (&inputs.spec().replay, &mut config.replay);
        (replay.min_agreement, replay.max_slowdown) = (spec.min_agreement, spec.max_slowdown);
        replay.allow_empty_sample = replay.has_gate() && rollout.candidate.canary_passed;
    }
    config
}

/// The candidate's own pins, or until it has any, those that its models have in earlier revisions.
fn known_pins(rollout: &Rollout, inputs: &Inputs) -> Vec<Pin> {
    if !rollout.candidate.pins.is_empty() {
        return rollout.candidate.pins.clone();
    }
    let undone_to = (rollout.history.iter().filter(|_| rollout.is_undo(inputs)))
        .filter(|entry| entry.revision == inputs.wanted.revision && entry.outcome == Outcome::Settled);
    let recent = rollout.settled.iter().chain(&rollout.previous).flat_map(|revision| &revision.pins);
    pins::still_valid(inputs.wanted, inputs.reload(), undone_to.flat_map(|entry| &entry.pins).chain(recent))
}

/// Only the canary is checked against the settled interface and baselines, since the other replicas load
/// the same bytes.
fn canary_config(rollout: &Rollout, inputs: &Inputs) -> Config {
    let knows_baselines =
        inputs.canary(rollout).is_some_and(|canary| canary.node.contract_version() >= Some(1));
    let settled = rollout.settled.iter().filter(|_| knows_baselines).flat_map(|settled| &settled.pins);
    Config {
        keep_interface: rollout.settled.is_some()
            && !inputs.spec().allow_interface_change
            && !rollout.is_undo(inputs),
        baselines: settled.filter_map(|pin| Some((pin.name.clone(), pin.baseline.clone()?))).collect(),
        ..candidate_config(rollout, inputs)
    }
}

/// No further replica is given the candidate while the window is closed, the pods change, or callers
/// have come back to a model that it removes.
fn spreading(rollout: &Rollout, inputs: &Inputs) -> Subset {
    let may_swap = stages::window_is_open(rollout, inputs) && start::is_possible(rollout, inputs);
    let has_it = |node: &Assessed| {
        // A replica that is still retrying loses the candidate, or it might load it outside the window.
        let keeps_retrying = node.serving().is_some() && node.failure().is_some_and(start::is_retried);
        node.current.config.revision == inputs.wanted.revision && !keeps_retrying
    };
    // A node that is down is not given the candidate, because it would load it whenever it came back.
    let nodes = inputs.replicas.iter().map(|replica| replica.node);
    let nodes = nodes
        .filter(|node| stages::includes(rollout, node, inputs) && ((may_swap && !node.down) || has_it(node)));
    Subset {
        config: candidate_config(rollout, inputs),
        nodes: nodes.map(|node| node.name().to_owned()).collect(),
    }
}

/// With a window, replicas download the candidate while they still serve the settled revision.
fn prefetching(rollout: &Rollout, settled: &Config, inputs: &Inputs) -> Option<Subset> {
    let is_under_way =
        matches!(rollout.phase, Phase::Pending | Phase::Canary | Phase::Spreading | Phase::Holding);
    if !is_under_way || !rollout.is_gated(inputs) || inputs.spec().window.is_none() {
        return None;
    }
    let candidate = &rollout.candidate;
    let is_first =
        |node: &Assessed| candidate.canary.as_ref().is_some_and(|canary| canary.node == node.name());
    // An image that skipped a model's task would fetch too few files, and report the wrong digest to pin.
    let needed = inputs.wanted.min_contract_version.max(1);
    let nodes = inputs.replicas.iter().map(|replica| replica.node).filter(|node| {
        let is_able = node
            .contract_version()
            .map_or(node.current.config.prefetch.is_some(), |version| version >= needed);
        is_able && (!candidate.pins.is_empty() || (rollout.phase == Phase::Pending && is_first(node)))
    });
    let Config { revision, models, .. } = pins::pinned(inputs.wanted, &known_pins(rollout, inputs));
    Some(Subset {
        config: Config { prefetch: Some(Prefetch { revision, models }), ..settled.clone() },
        nodes: nodes.map(|node| node.name().to_owned()).collect(),
    })
}
