//! What says that a node is bad: its conditions, its kernel's events, and the operator's probes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::clock::Clock;
use super::facts::Facts;
use super::observed::{Contact, NETWORK_UNAVAILABLE, NodeView, Warning};
use crate::api::{Cause, NodeProblems, Period, reason};

/// Each entry is a condition's type, its bad status, and the seconds that it must last to count. Those with
/// 0 seconds are not expected to heal by themselves.
pub const DEFAULT_CONDITIONS: &[(&str, &str, u64)] = &[
    // The kubelet and the node controller
    ("Ready", "Unknown", 0),
    ("Ready", "False", 20),
    (NETWORK_UNAVAILABLE, "True", 20),
    ("MemoryPressure", "True", 60),
    ("DiskPressure", "True", 60),
    ("PIDPressure", "True", 60),
    // node-problem-detector
    ("KernelDeadlock", "True", 0),
    ("ReadonlyFilesystem", "True", 0),
    ("XfsShutdown", "True", 0),
    ("CperHardwareErrorFatal", "True", 0),
    ("KubeletUnhealthy", "True", 30),
    ("ContainerRuntimeUnhealthy", "True", 30),
    ("FrequentKubeletRestart", "True", 60),
    ("FrequentContainerdRestart", "True", 60),
    ("FrequentDockerRestart", "True", 60),
    ("FrequentUnregisterNetDevice", "True", 60),
    // EKS
    ("KernelReady", "False", 0),
    ("ContainerRuntimeReady", "False", 30),
    ("NetworkingReady", "False", 30),
    ("StorageReady", "False", 30),
    ("AcceleratedHardwareReady", "False", 30),
    // AKS
    ("FilesystemCorruptionProblem", "True", 0),
    ("KubeletProblem", "True", 30),
    ("ContainerRuntimeProblem", "True", 30),
    ("VMEventScheduled", "True", 0),
    // GKE
    ("ReadOnlyRootFileSystem", "True", 0),
];

/// `OOMKilling` is not among them, since a pod's own memory limit causes it.
pub const KERNEL_EVENTS: &[&str] =
    &["KernelOops", "TaskHung", "Ext4Error", "IOError", "MemoryReadError", "CperHardwareErrorRecoverable"];
const EVENT_COUNT: u32 = 3;
const EVENT_WINDOW: Duration = Duration::from_secs(600);

/// Running pods keep their network while its plugin restarts. Calico's peers keep a node's routes for this
/// long, and probes find a network that fails sooner.
const PLUGIN_RESTART: Duration = Duration::from_secs(120);

const HOST_SILENCE: Duration = Duration::from_secs(3);
/// This is longer than `HOST_SILENCE`, since a busy pod is also slow to answer.
const POD_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub struct Signal {
    pub cause: Cause,
    /// Whether it has lasted long enough to act on.
    pub confirmed: bool,
}

pub struct Signals<'a> {
    /// By type and bad status.
    conditions: BTreeMap<(&'a str, &'a str), Duration>,
    events: Vec<&'static str>,
    /// How long the network plugin's pod may be down. It is zero if the spec has its own rule for that.
    plugin_restart: Duration,
    /// Since when a replica on another node than the operator's has answered, which shows that the pod
    /// network works from here.
    network_works_since: Option<Timestamp>,
    /// Whether the operator itself seems cut off: several replicas are silent, and none on another node
    /// answers.
    cut_off: bool,
    own_node: Option<&'a str>,
}

impl<'a> Signals<'a> {
    pub fn new(problems: &'a NodeProblems, own_node: Option<&'a str>, nodes: &[Facts]) -> Self {
        let mut conditions: BTreeMap<_, _> = DEFAULT_CONDITIONS
            .iter()
            .map(|&(kind, status, seconds)| ((kind, status), Duration::from_secs(seconds)))
            .collect();
        let mut events = KERNEL_EVENTS.to_vec();
        for rule in &problems.conditions {
            let status = rule.status.as_deref();
            if rule.ignore {
                conditions.retain(|&(kind, bad), _| {
                    kind != rule.kind || status.is_some_and(|status| status != bad)
                });
                events.retain(|&event| event != rule.kind);
            } else if let Some(status) = status {
                let after = rule.unhealthy_after.as_ref().and_then(Period::duration).unwrap_or_default();
                conditions.insert((&rule.kind, status), after);
            }
        }
        let remote = || nodes.iter().filter(|node| Some(node.name()) != own_node);
        let network_works_since = remote()
            .filter_map(Facts::pod)
            .filter(|view| view.probe.contact == Contact::Answering)
            .map(|view| view.probe.contact_since)
            .min();
        // A node that is already in quarantine explains its own silence.
        let unexplained = remote().filter(|node| {
            matches!(node.contact(), Contact::Silent { .. })
                && node.recorded_quarantine().is_none_or(|quarantine| quarantine.released)
        });
        let has_network_rule = problems.conditions.iter().any(|rule| rule.kind == NETWORK_UNAVAILABLE);
        Self {
            conditions,
            events,
            plugin_restart: if has_network_rule { Duration::ZERO } else { PLUGIN_RESTART },
            network_works_since,
            cut_off: network_works_since.is_none() && unexplained.count() > 1,
            own_node,
        }
    }

    /// The strongest sign of trouble in the node's own conditions and events.
    pub fn reported(&self, view: &NodeView, clock: &Clock) -> Option<Signal> {
        let conditions = view.node.conditions.iter().filter_map(|condition| {
            let after = self.conditions.get(&(condition.kind.as_str(), condition.status.as_str()))?;
            let may_be_restart = condition.kind == NETWORK_UNAVAILABLE && view.node.network_plugin_down;
            let after = if may_be_restart { self.plugin_restart.max(*after) } else { *after };
            let reason = if condition.kind == "Ready" { reason::NODE_NOT_READY } else { &condition.kind };
            Some(Signal {
                cause: Cause::new(reason, format!("condition {} is {}", condition.kind, condition.status)),
                confirmed: clock.has_passed(condition.since, after),
            })
        });
        conditions.chain(self.repeated_events(view, clock)).min_by_key(|signal| !signal.confirmed)
    }

    fn repeated_events(&self, view: &NodeView, clock: &Clock) -> Option<Signal> {
        let recent: Vec<_> = (view.warnings.iter())
            .filter(|warning| self.events.contains(&warning.reason.as_str()))
            .map(|warning| (occurrences_in_window(warning, clock), &warning.reason))
            .collect();
        let count = recent.iter().map(|&(count, _)| count).fold(0, u32::saturating_add);
        let (_, commonest) = recent.into_iter().max().filter(|_| count >= EVENT_COUNT)?;
        let message = format!("repeated kernel or hardware events, most of them {commonest}");
        Some(Signal { cause: Cause::new(commonest, message), confirmed: true })
    }

    /// A silent replica counts only if it has answered before, and the operator can reach other nodes.
    pub fn unreachable(&self, node: &Facts, clock: &Clock) -> Option<Cause> {
        let view = node.pod()?;
        let Contact::Silent { host_down } = view.probe.contact else { return None };
        if self.cut_off || !node.status()?.reached || Some(node.name()) == self.own_node {
            return None;
        }
        // After a network block is lifted, replicas answer again one by one. So silence is timed from when
        // another replica first answered. Otherwise the last one to answer would be blamed.
        let silent_alone = self.network_works_since.map(|since| since.max(view.probe.contact_since));
        let message = if host_down && clock.has_passed(view.probe.contact_since, HOST_SILENCE) {
            "neither the replica nor its node answers, while other nodes do"
        } else if view.pod.ready && silent_alone.is_some_and(|since| clock.has_passed(since, POD_SILENCE)) {
            "the replica does not answer, while those on other nodes do"
        } else {
            return None;
        };
        Some(Cause::new(reason::UNREACHABLE, message))
    }
}

/// How often an event occurred within `EVENT_WINDOW`. An event records only its first and last time, so if
/// it began before the window, its occurrences are taken to be evenly spread.
fn occurrences_in_window(warning: &Warning, clock: &Clock) -> u32 {
    if clock.has_passed(warning.last, EVENT_WINDOW) {
        0
    } else if !clock.has_passed(warning.first, EVENT_WINDOW) {
        warning.count
    } else {
        let span = warning.last.duration_since(warning.first).as_secs_f64();
        let share = (EVENT_WINDOW.as_secs_f64() / span).min(1.0);
        1 + (f64::from(warning.count.saturating_sub(1)) * share) as u32
    }
}
