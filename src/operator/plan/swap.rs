//! Which config each replica is to have now: who swaps, in what order, and who leaves traffic to do it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use super::clock::Clock;
use super::crash::{self, Remedy};
use super::observed::Contact;
use super::replica::{Replica, ReplicaCounts};
use crate::api::{NodeSince, RolloutRecord};
use crate::contract::{Config, FailureReason, Fault};

/// How long a drain lasts. It lets kube-proxy drop the endpoint, and keep-alive clients move elsewhere.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// If a server has not heard by now that it is out of traffic, its kubelet is stuck.
const DRAIN_LIMIT: Duration = Duration::from_secs(15);
/// How long after a crash a replica loads the settled revision again. It doubles with each attempt.
const CRASH_BACKOFF: Duration = Duration::from_secs(20);
const MOST_DOUBLINGS: u32 = 5;

/// What a rollout's phase asks of the replicas.
pub struct Goal {
    /// The config of every replica that `target` does not name. It has no models until a revision is
    /// settled.
    pub settled: Config,
    /// The settled config with a prefetch added, for the replicas that are to download the candidate
    /// meanwhile.
    pub prefetching: Option<Subset>,
    pub target: Target,
    /// The nodes that keep the config that they have, unless `target` names them.
    pub postponed: BTreeSet<String>,
    /// The settled revision has yet to prove itself on live requests.
    pub on_probation: bool,
    /// The candidate is an earlier revision, which has proved itself before.
    pub is_rollback: bool,
    /// Clients reach only their own node's replica, so a drain would cut them off instead of moving them.
    pub clients_stay: bool,
}

/// Which replicas are to serve the candidate.
pub enum Target {
    None,
    /// One node tries `config`, out of traffic.
    Canary {
        node: Option<String>,
        config: Config,
        unload_first: bool,
    },
    /// These replicas take the candidate in waves.
    Spreading(Subset),
}

pub struct Subset {
    pub config: Config,
    pub nodes: BTreeSet<String>,
}

impl Goal {
    fn config_for(&self, node: &str) -> &Config {
        let spreading = if let Target::Spreading(subset) = &self.target { Some(subset) } else { None };
        let subset =
            spreading.into_iter().chain(&self.prefetching).find(|subset| subset.nodes.contains(node));
        subset.map_or(&self.settled, |subset| &subset.config)
    }

    fn is_postponed(&self, node: &str) -> bool {
        self.postponed.contains(node) && !self.is_candidate(self.config_for(node))
    }

    fn is_candidate(&self, config: &Config) -> bool {
        config.revision != self.settled.revision
    }

    /// Whether `config` is a rollback, which skips replay. Recent requests may suit only the revision that
    /// it replaces, and that must not block it.
    fn is_trusted(&self, config: &Config) -> bool {
        if self.is_candidate(config) { self.is_rollback } else { !self.on_probation }
    }
}

pub struct Swaps<'a> {
    /// In the order of the replicas.
    pub assignments: Vec<Assignment<'a>>,
    pub draining: Option<NodeSince>,
    /// Memory has proved too small for two revisions at once.
    pub unload_first: bool,
}

pub struct Assignment<'a> {
    pub config: Cow<'a, Config>,
    /// Out of traffic for the swap.
    pub drained: bool,
}

/// How far one replica is with the config that it should have.
#[derive(Clone, Copy, PartialEq)]
enum LoadState {
    /// It has yet to be given the config, or must be given it again.
    Due,
    Loading,
    Done,
}

pub fn assign<'a>(
    replicas: &[Replica<'a>],
    counts: ReplicaCounts,
    goal: &'a Goal,
    record: &RolloutRecord,
    clock: &Clock,
) -> Swaps<'a> {
    let unchanged = |replica: &Replica<'a>| Assignment {
        config: Cow::Borrowed(&replica.node.current.config),
        drained: false,
    };
    let mut swapper = Swapper {
        swaps: Swaps {
            assignments: replicas.iter().map(unchanged).collect(),
            draining: None,
            unload_first: record.unload_first
                || matches!(goal.target, Target::Canary { unload_first: true, .. }),
        },
        was_draining: record.draining.as_ref(),
        replicas,
        counts,
        goal,
        clock,
    };
    let canary = match &goal.target {
        Target::Canary { node: Some(node), config, .. } => {
            replicas.iter().position(|replica| replica.node.name() == node).map(|index| (index, config))
        }
        _ => None,
    };
    let others = (0..replicas.len()).filter(|&index| canary.is_none_or(|(canary, _)| index != canary));
    let others = others.filter(|&index| !goal.is_postponed(replicas[index].node.name()));
    let states: Vec<_> =
        others.map(|index| (index, swapper.track(index, swapper.config_for(index)))).collect();
    let (forward, back): (Vec<_>, Vec<_>) =
        states.iter().partition(|&&(index, _)| goal.is_candidate(swapper.config_for(index)));
    swapper.swap_in_traffic(&forward, true);
    swapper.swap_in_traffic(&back, false);

    // One replica at a time may be out of traffic, and the canary goes first.
    if let Some((index, config)) = canary {
        let state = swapper.track(index, config);
        swapper.swap_drained(index, config, state);
    } else if !matches!(goal.target, Target::Canary { .. }) {
        match swapper.next_to_drain(&states) {
            Some((index, state)) => swapper.swap_drained(index, swapper.config_for(index), state),
            // Keep unloading first until the rollout and its probation are over, since a rollback has no
            // more memory than the rollout had.
            None => swapper.swaps.unload_first &= !matches!(goal.target, Target::None) || goal.on_probation,
        }
    }
    swapper.swaps
}

struct Swapper<'a, 'r> {
    swaps: Swaps<'a>,
    replicas: &'r [Replica<'a>],
    counts: ReplicaCounts,
    goal: &'a Goal,
    was_draining: Option<&'r NodeSince>,
    clock: &'r Clock,
}

impl<'a> Swapper<'a, '_> {
    fn config_for(&self, index: usize) -> &'a Config {
        self.goal.config_for(self.replicas[index].node.name())
    }

    /// Finds how far a replica is with `config`, and has it try again after a crash where that may help.
    fn track(&mut self, index: usize, config: &'a Config) -> LoadState {
        let replica = self.replicas[index];
        let (node, current) = (replica.node, &replica.node.current.config);
        if config.models.is_empty() || node.serves_revision(&config.revision) {
            self.swaps.assignments[index].config = Cow::Borrowed(config);
            return LoadState::Done;
        }
        if (&current.revision, &current.models, current.keep_interface, &current.replay)
            != (&config.revision, &config.models, config.keep_interface, &config.replay)
        {
            return LoadState::Due;
        }
        // A restarted server reports its crash before it has loaded the settled revision again.
        let is_settled = !self.goal.is_candidate(config);
        let has_old_model = node.serving().is_some() || (!is_settled && !self.goal.settled.models.is_empty());
        match crash::remedy(replica, self.counts, has_old_model, self.clock) {
            Some(Remedy::Wait) => {}
            Some(Remedy::Retry) => self.give(index, config, current.unload_first),
            Some(Remedy::UnloadFirst) => {
                self.swaps.unload_first = true;
                return LoadState::Due;
            }
            // Other nodes serve this revision, so the crash may have been a transient problem of this node.
            Some(_) if is_settled && self.has_backed_off(replica) => self.give(index, config, false),
            None if self.deserves_another_try(replica, config) => self.give(index, config, false),
            // It returns to traffic, where its retries must not unload the model that it serves.
            None if current.unload_first && node.has_fault(Fault::Node) => {
                self.swaps.assignments[index].config.to_mut().unload_first = false;
            }
            _ => {}
        }
        LoadState::Loading
    }

    /// Whether to give `config` again to a server that rolled back from it. Such a server stays on its
    /// previous revision, so it must be told to retry if the rollout has not blamed `config`.
    fn deserves_another_try(&self, replica: Replica, config: &Config) -> bool {
        let (Some(failure), Some(view)) = (replica.node.failure(), replica.node.pod()) else { return false };
        let has_waited = |time| self.clock.has_passed(view.probe.failure_since, time);
        match failure.reason {
            FailureReason::CrashedInProbation => {
                view.pod.crash.is_some() || has_waited(crash::CRASH_REPORT_TIME)
            }
            FailureReason::ProbationFailed | FailureReason::ReplayFailed => {
                let was_on_sick_node = replica.node.is_sick() && self.counts.has_others(replica);
                (self.goal.is_trusted(config) && !replica.node.current.config.trusted)
                    || (was_on_sick_node && has_waited(CRASH_BACKOFF))
            }
            _ => false,
        }
    }

    fn has_backed_off(&self, Replica { node, .. }: Replica) -> bool {
        let backoff = CRASH_BACKOFF * 2u32.pow(node.current.config.attempt.min(MOST_DOUBLINGS));
        node.serving().is_none()
            && node.pod().is_some_and(|view| self.clock.has_passed(view.probe.failure_since, backoff))
    }

    /// Assigns `config` to a replica. A server retries a failed config only if something in it differs, so
    /// `attempt` is raised after a failure.
    fn give(&mut self, index: usize, config: &Config, unload_first: bool) {
        let failure = self.replicas[index].node.report().and_then(|report| report.failure.as_ref());
        let failure = failure.filter(|failure| failure.revision == config.revision);
        let attempt = failure.map_or(0, |failure| failure.attempt.saturating_add(1));
        let trusted = self.goal.is_trusted(config) && self.replicas[index].node.contract_version() >= Some(1);
        self.swaps.assignments[index].config =
            Cow::Owned(Config { attempt, unload_first, trusted, ..config.clone() });
    }

    /// Whether a replica has to unload its old models first, and so must leave traffic to swap.
    fn must_drain(&self, replica: Replica) -> bool {
        self.swaps.unload_first && !replica.node.down && self.counts.has_others(replica)
    }

    /// Gives their config to the replicas that can go on serving while they load it.
    fn swap_in_traffic(&mut self, states: &[(usize, LoadState)], in_waves: bool) {
        let mut room = if in_waves { self.room_in_wave(states) } else { usize::MAX };
        for &(index, _) in states.iter().filter(|(_, state)| *state == LoadState::Due) {
            let (replica, config) = (self.replicas[index], self.config_for(index));
            if !replica.node.is_ready() && replica.node.current.config.revision != config.revision {
                self.give(index, config, false);
            } else if !self.must_drain(replica) && room > 0 && (replica.node.is_fit() || !in_waves) {
                self.give(index, config, false);
                room -= 1;
            }
        }
    }

    /// Each wave is as large as all before it, up to a quarter of the replicas.
    fn room_in_wave(&self, states: &[(usize, LoadState)]) -> usize {
        let done = states.iter().filter(|(_, state)| *state == LoadState::Done).count();
        let loading = states.iter().filter(|&&(index, state)| {
            let node = self.replicas[index].node;
            state == LoadState::Loading
                && node.is_fit()
                && !node.down
                && node.has_started()
                && !node.has_fault(Fault::Node)
                && !node.has_fault(Fault::Transient)
                && !node.is_unresponsive(self.clock)
        });
        done.min(states.len() / 4).max(1).saturating_sub(loading.count())
    }

    /// The replica that is draining already, or else the next that has to.
    fn next_to_drain(&self, states: &[(usize, LoadState)]) -> Option<(usize, LoadState)> {
        let in_line = states.iter().copied().filter(|&(index, state)| {
            let (replica, config) = (self.replicas[index], &self.swaps.assignments[index].config);
            let node = replica.node;
            // A reported failure belongs to the replica's current config. It does not count if this pass
            // assigns a new one.
            let is_given_anew = (&config.revision, config.attempt)
                != (&node.current.config.revision, node.current.config.attempt);
            let has_given_up =
                !is_given_anew && (node.has_fault(Fault::Node) || node.has_fault(Fault::Revision));
            match state {
                LoadState::Due => {
                    self.must_drain(replica)
                        && (node.is_ready() || (!is_given_anew && node.failure().is_some()))
                }
                LoadState::Loading => config.unload_first && !node.down && !has_given_up,
                LoadState::Done => false,
            }
        });
        let current = self.was_draining.map(|draining| draining.node.as_str());
        in_line.min_by_key(|&(index, state)| {
            (Some(self.replicas[index].node.name()) != current, state == LoadState::Due)
        })
    }

    /// Takes one replica out of traffic, if another serves, and gives it `config` once it is out.
    fn swap_drained(&mut self, index: usize, config: &Config, state: LoadState) {
        let replica = self.replicas[index];
        let node = replica.node;
        let continues = state != LoadState::Due || !node.current.traffic;
        let known = self.was_draining.filter(|draining| draining.node == node.name() && continues).cloned();
        let draining =
            known.unwrap_or_else(|| NodeSince { node: node.name().into(), since: self.clock.stamp() });
        let since = self.swaps.draining.insert(draining).since.0;

        // A replica that only waits for its source or its agent may as well serve, until bytes arrive.
        let is_receiving = node.progress().is_some_and(|progress| progress.fetched_bytes > 0);
        let has_failed = node.failure().is_some_and(|failure| failure.reason != FailureReason::Crashed);
        let assignment = &mut self.swaps.assignments[index];
        let only_waits = state == LoadState::Loading
            && (node.agent_refusal().is_some()
                || (has_failed && !is_receiving && !assignment.config.unload_first));
        let others_serve = self.counts.others_serve(replica);
        let stays_in_traffic = self.goal.clients_stay && !self.swaps.unload_first;
        assignment.drained = others_serve && !only_waits && !stays_in_traffic;
        if state != LoadState::Due {
            return;
        }

        let is_drained = || {
            let knows = node.contact() == Contact::Answering
                && node.report().is_some_and(|report| !report.in_traffic);
            !node.current.traffic
                && self.clock.has_passed(since, if knows { DRAIN_TIME } else { DRAIN_LIMIT })
        };
        let unload_first = self.swaps.unload_first && self.counts.has_others(replica);
        // A replica loads an untried revision in traffic only when no other is going to serve. One that
        // serves nothing has nothing to lose.
        let awaits_others = node.may_serve() && self.counts.expects_others(replica);
        let goes_alone = !(unload_first || others_serve || awaits_others);
        if (others_serve && (stays_in_traffic || is_drained())) || goes_alone {
            self.give(index, config, unload_first);
        }
    }
}
