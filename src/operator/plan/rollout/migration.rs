//! Reads the rollout record. One that release 0.1.0 stored has no phase, and is completed here.

use kube::ResourceExt;

use super::{history, pins, retry};
use crate::api::{HistoryEntry, Outcome, Phase, Pin, RolloutRecord, labels};
use crate::contract::Config;
use crate::operator::plan::clock::Clock;
use crate::operator::plan::observed::Observed;

pub fn recall(observed: &Observed, wanted: &Config, clock: &Clock) -> RolloutRecord {
    let server = observed.server;
    let mut record = server.status.as_ref().map(|status| status.rollout.clone()).unwrap_or_default();
    if record.phase.is_some() {
        return record;
    }
    let reload = server.annotations().get(labels::RELOAD);
    let name_entries = |pins: &mut [Pin], is_unchanged: &dyn Fn(&str) -> bool| {
        for pin in pins.iter_mut().filter(|pin| is_unchanged(&pin.name)) {
            let model = wanted.models.iter().find(|model| model.name == pin.name);
            pin.entry = model.map(|model| pins::entry(model, reload));
        }
    };

    if let Some(settled) = &mut record.settled
        && let Some(config) = pins::recover(settled, wanted, observed)
    {
        let models = pins::pinned(wanted, &settled.pins).models;
        // If the revision differs although no model does, modelet.dev/reload has changed.
        let is_reloaded = settled.revision != wanted.revision && models == config.models;
        name_entries(&mut settled.pins, &|name| {
            !is_reloaded && models.iter().any(|model| model.name == name && config.models.contains(model))
        });
    }

    record.phase = Some(match &mut record.candidate {
        None => Phase::Settled,
        Some(candidate) => {
            name_entries(&mut candidate.pins, &|_| candidate.revision == wanted.revision);
            if let Some(stall) = &mut candidate.stall {
                let pod = record.settled_pod.as_ref();
                stall.settings = retry::relevant_settings(&stall.cause, &server.spec, pod);
                stall.memory_limit = retry::memory_limit(pod).filter(|_| retry::is_crash(&stall.cause));
                Phase::Stalled
            } else if candidate.pins.is_empty() {
                candidate.canary.clone_from(&record.draining);
                Phase::Canary
            } else {
                candidate.canary_passed = true;
                Phase::Spreading
            }
        }
    });

    // The times of these rollouts were not kept, so their history begins now.
    let begun = |revision: &String, pins: &[Pin]| HistoryEntry {
        pins: history::without_baselines(pins),
        ..HistoryEntry::begun(revision.clone(), clock.stamp())
    };
    let candidate = record.candidate.as_ref().map(|candidate| HistoryEntry {
        outcome: if candidate.stall.is_some() { Outcome::Stalled } else { Outcome::RollingOut },
        cause: candidate.stall.as_ref().map(|stall| stall.cause.clone()),
        ..begun(&candidate.revision, &candidate.pins)
    });
    let settled = record
        .settled
        .as_ref()
        .map(|settled| HistoryEntry { outcome: Outcome::Settled, ..begun(&settled.revision, &settled.pins) });
    record.history = candidate.into_iter().chain(settled).collect();
    record
}
