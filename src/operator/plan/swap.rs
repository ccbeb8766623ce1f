//! Which config each replica has now: who swaps, in what order, and who leaves traffic to do it.

use std::time::Duration;

use super::clock::Clock;
use super::observed::Contact;
use super::slot::{Cover, Slot};
use crate::api::{RolloutRecord, Turn, reason};
use crate::contract::{Config, FailureReason, Fault};

/// For kube-proxy to drop the endpoint, and for keep-alive clients to be sent elsewhere.
const LEAVING_TIME: Duration = Duration::from_secs(2);
/// A server that has not heard by now that it is out of traffic has a stuck kubelet.
const LEAVING_LIMIT: Duration = Duration::from_secs(15);
/// The server may report its crash before the kubelet says how it died.
const CRASH_REPORT_TIME: Duration = Duration::from_secs(10);
const MOST_ATTEMPTS: u32 = 2;
/// How long after a crash a replica loads the settled revision again. It doubles with each attempt.
const CRASH_PAUSE: Duration = Duration::from_secs(20);
const MOST_DOUBLINGS: u32 = 5;

pub enum Goal {
    /// One node tries `config` while the others keep to the last good one.
    Testing {
        node: Option<String>,
        config: Config,
        others: Config,
    },
    /// A revision that one node has proved goes out in waves.
    Spreading(Config),
    Settled(Config),
}

/// What to do about a replica that died while loading.
#[derive(Debug, PartialEq)]
pub enum Remedy {
    Wait,
    /// Kubernetes knows of no crash, so it may not have been the model's doing.
    Retry,
    UnloadFirst,
    /// With advice to add to the cause.
    None(&'static str),
}

pub fn remedy(slot: &Slot, cover: Cover, has_old_model: bool, clock: &Clock) -> Option<Remedy> {
    slot.failure().filter(|failure| failure.reason == FailureReason::Crashed)?;
    let (view, config) = (slot.pod()?, &slot.next.config);
    Some(match &view.pod.crash {
        None if !clock.has_passed(view.probe.since, CRASH_REPORT_TIME) => Remedy::Wait,
        None if config.attempt < MOST_ATTEMPTS => Remedy::Retry,
        Some(crash) if crash.cause.reason == reason::OOM_KILLED && has_old_model => {
            if config.unload_first {
                Remedy::None("; it does not fit even with the old model unloaded")
            } else if cover.has_others(slot) {
                Remedy::UnloadFirst
            } else {
                Remedy::None(
                    "; it might fit with the old model unloaded, but that takes a second replica to serve meanwhile",
                )
            }
        }
        _ => Remedy::None(""),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It has yet to be given the config, or must be given it anew.
    Due,
    Loading,
    Done,
}

pub fn assign(slots: &mut [Slot], record: &mut RolloutRecord, goal: &Goal, clock: &Clock) {
    let (config, tester) = match goal {
        Goal::Testing { node, others, .. } => (others, node.as_deref()),
        Goal::Spreading(config) | Goal::Settled(config) => (config, None),
    };
    let mut swaps = Swaps { cover: Cover::of(slots), record, clock };
    let mut stages = Vec::new();
    for (index, slot) in slots.iter_mut().enumerate() {
        if !slot.next.placed {
            slot.next.config = Config::default();
        } else if Some(slot.name()) != tester {
            stages.push((index, swaps.stage(slot, config)));
        }
    }

    // Those that would hold two models at once, and for which another can stand in, take turns.
    let (unload_first, cover) = (swaps.record.unload_first, swaps.cover);
    let takes_turn = |slot: &Slot| unload_first && !slot.dead && cover.has_others(slot);
    let mut places =
        if matches!(goal, Goal::Spreading(_)) { wave_places(slots, &stages) } else { usize::MAX };
    for (index, _) in stages.iter().filter(|(_, stage)| *stage == Stage::Due) {
        let slot = &mut slots[*index];
        if !slot.is_up() && slot.next.config.revision != config.revision {
            give(slot, config, false);
        } else if !takes_turn(slot) && places > 0 && (slot.is_good() || !matches!(goal, Goal::Spreading(_))) {
            give(slot, config, false);
            places -= 1;
        }
    }

    if let Goal::Testing { config, .. } = goal {
        match slots.iter_mut().find(|slot| Some(slot.name()) == tester) {
            Some(slot) => {
                let stage = swaps.stage(slot, config);
                swaps.take_turn(slot, config, stage);
            }
            None => swaps.record.turn = None,
        }
        return;
    }
    let in_line = stages.iter().filter(|&&(index, stage)| {
        let slot = &slots[index];
        match stage {
            Stage::Due => takes_turn(slot) && (slot.is_up() || slot.failure().is_some()),
            Stage::Loading => slot.next.config.unload_first && !slot.dead && !has_given_up(slot),
            Stage::Done => false,
        }
    });
    let current = swaps.record.turn.as_ref().map(|turn| turn.node.as_str());
    match in_line.min_by_key(|&&(index, stage)| (Some(slots[index].name()) != current, stage == Stage::Due)) {
        Some(&(index, stage)) => swaps.take_turn(&mut slots[index], config, stage),
        None => {
            swaps.record.turn = None;
            swaps.record.unload_first &= !matches!(goal, Goal::Settled(_));
        }
    }
}

fn has_given_up(slot: &Slot) -> bool {
    slot.has_fault(Fault::Node) || slot.has_fault(Fault::Revision)
}

/// Each wave is as large as all before it, up to a quarter of the replicas.
fn wave_places(slots: &[Slot], stages: &[(usize, Stage)]) -> usize {
    let done = stages.iter().filter(|(_, stage)| *stage == Stage::Done).count();
    let loading = stages.iter().filter(|&&(index, stage)| {
        let slot = &slots[index];
        stage == Stage::Loading
            && slot.is_good()
            && !slot.dead
            && slot.has_started()
            && !slot.has_fault(Fault::Node)
            && !slot.has_fault(Fault::Passing)
    });
    done.min(stages.len() / 4).max(1).saturating_sub(loading.count())
}

/// A server tries a config that failed again only if something in it differs.
fn give(slot: &mut Slot, config: &Config, unload_first: bool) {
    let failed =
        slot.report().and_then(|report| report.failure.as_ref()).filter(|f| f.revision == config.revision);
    let attempt = failed.map_or(0, |failure| failure.attempt.saturating_add(1));
    slot.next.config = Config { attempt, unload_first, ..config.clone() };
}

struct Swaps<'a> {
    cover: Cover,
    record: &'a mut RolloutRecord,
    clock: &'a Clock,
}

impl Swaps<'_> {
    fn stage(&mut self, slot: &mut Slot, config: &Config) -> Stage {
        if config.models.is_empty() || slot.serves_revision(&config.revision) {
            slot.next.config.clone_from(config);
            return Stage::Done;
        }
        let held = &slot.next.config;
        if (&held.revision, &held.models, held.keep_interface)
            != (&config.revision, &config.models, config.keep_interface)
        {
            return Stage::Due;
        }
        // The last good model may not be loaded again yet when the crash is reported.
        let has_old_model =
            slot.serving().is_some() || self.record.trial.is_some() && self.record.settled.is_some();
        match remedy(slot, self.cover, has_old_model, self.clock) {
            Some(Remedy::Retry) => give(slot, config, slot.next.config.unload_first),
            Some(Remedy::UnloadFirst) => {
                self.record.unload_first = true;
                return Stage::Due;
            }
            // Other nodes serve this revision, so the crash may have been this node's, and passing.
            Some(Remedy::None(_)) if self.is_due_after_crash(slot, config) => give(slot, config, false),
            // Its retries would otherwise unload a model that is back in traffic.
            None if slot.next.config.unload_first && slot.has_fault(Fault::Node) => {
                slot.next.config.unload_first = false
            }
            _ => {}
        }
        Stage::Loading
    }

    fn is_due_after_crash(&self, slot: &Slot, config: &Config) -> bool {
        let pause = CRASH_PAUSE * 2u32.pow(slot.next.config.attempt.min(MOST_DOUBLINGS));
        self.record.settled.as_ref().is_some_and(|settled| settled.revision == config.revision)
            && slot.serving().is_none()
            && slot.pod().is_some_and(|view| self.clock.has_passed(view.probe.since, pause))
    }

    /// Takes one replica out of traffic, if another serves, and gives it the config once it is out.
    fn take_turn(&mut self, slot: &mut Slot, config: &Config, stage: Stage) {
        let continues = stage != Stage::Due || !slot.next.traffic;
        let known = self.record.turn.take().filter(|turn| turn.node == slot.name() && continues);
        let turn = known.unwrap_or_else(|| Turn { node: slot.name().into(), since: self.clock.stamp() });
        let since = self.record.turn.insert(turn).since.0;

        let covered = self.cover.others_serve(slot);
        let unload_first = self.record.unload_first && self.cover.has_others(slot);
        // A replica that only waits for its source loses nothing by serving, until bytes arrive.
        let is_receiving = slot
            .report()
            .and_then(|report| report.progress.as_ref())
            .is_some_and(|progress| progress.fetched_bytes > 0);
        let has_failed = slot.failure().is_some_and(|failure| failure.reason != FailureReason::Crashed);
        let only_waits = stage == Stage::Loading
            && (slot.refusal().is_some() || (has_failed && !is_receiving && !slot.next.config.unload_first));
        slot.withdrawn = covered && !only_waits;
        if stage != Stage::Due {
            return;
        }
        let has_left = || {
            let knows = slot.contact() == Contact::Answering
                && slot.report().is_some_and(|report| !report.in_traffic);
            !slot.next.traffic
                && self.clock.has_passed(since, if knows { LEAVING_TIME } else { LEAVING_LIMIT })
        };
        // Before going ahead uncovered, be sure that the others are down and not merely unprobed.
        let alone = !unload_first && !self.cover.others_may_serve(slot);
        if (covered && has_left()) || alone {
            give(slot, config, unload_first);
        }
    }
}
