//! The planner's first step: how each node and its pod are doing.

use std::ops::Deref;
use std::time::Duration;

use super::clock::Clock;
use super::facts::Facts;
use super::observed::{Contact, Observed, PodView};
use super::quarantine::{self, Examination};
use super::signals::{Signal, Signals};
use super::trouble;
use crate::api::{Cause, Quarantine, reason};

/// Long enough for the kubelet to restart a container that has crashed several times in a row.
const RESTART_TIME: Duration = Duration::from_secs(120);

#[derive(Debug, PartialEq)]
pub enum Health {
    Good,
    /// It looks bad, but so do too many others, so it is treated as healthy.
    Tolerated(Cause),
    /// Quarantined, cordoned, tainted, or unable to run the image.
    Sick(Cause),
}

/// Whether a node's pod answers callers, from the worst evidence to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    /// It has no ready pod, or the node is down.
    NotReady,
    /// Kubernetes calls its pod ready, but probes find no model served, as after a reboot.
    Doubted,
    /// Its pod is ready, and has not been probed yet.
    Unconfirmed,
    /// Its pod is ready and probes agree. Where no probe gets through at all, readiness is enough.
    Serving,
}

/// A node's facts, with what they say of its health.
pub struct Assessed<'a> {
    facts: Facts<'a>,
    pub health: Health,
    /// Whether the node is off or unreachable now, whatever its pods' status still says.
    pub down: bool,
    pub availability: Availability,
    /// Its quarantine record after this pass.
    pub quarantine: Option<Quarantine>,
    /// Why its pod does not serve as it should.
    pub trouble: Option<Cause>,
}

impl<'a> Deref for Assessed<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

impl Assessed<'_> {
    /// Its quarantine, unless that is only the record of one that has ended.
    pub fn active_quarantine(&self) -> Option<&Quarantine> {
        self.quarantine.as_ref().filter(|quarantine| !quarantine.released)
    }

    pub fn is_sick(&self) -> bool {
        matches!(self.health, Health::Sick(_))
    }

    /// Whether a replica here may stay.
    pub fn is_fit(&self) -> bool {
        self.selected && !self.is_sick()
    }

    pub fn is_ready(&self) -> bool {
        self.availability > Availability::NotReady
    }

    /// Ready, with nothing to suggest that it does not serve.
    pub fn may_serve(&self) -> bool {
        self.availability >= Availability::Unconfirmed
    }

    /// Its pod has been neither ready nor answering for too long to be merely starting or restarting.
    pub fn is_unresponsive(&self, clock: &Clock) -> bool {
        let does_not_answer =
            |view: &&PodView| matches!(view.probe.contact, Contact::Refusing | Contact::Silent { .. });
        !self.is_ready()
            && self
                .pod()
                .filter(does_not_answer)
                .is_some_and(|view| clock.has_passed(view.probe.contact_since, RESTART_TIME))
    }

    pub fn is_ready_with(&self, pod_hash: &str) -> bool {
        !self.down && self.pod_with(pod_hash).is_some_and(|view| view.pod.ready)
    }
}

pub struct Assessment<'a> {
    pub nodes: Vec<Assessed<'a>>,
    /// Set when so many nodes look bad that no more are quarantined.
    pub too_many_bad: Option<Cause>,
}

pub fn assess<'a>(nodes: Vec<Facts<'a>>, observed: &Observed, clock: &Clock) -> Assessment<'a> {
    let signals =
        Signals::new(&observed.server.spec.node_problems, observed.policy.own_node.as_deref(), &nodes);
    let probes_work = observed.pods.iter().any(|view| view.probe.contact == Contact::Answering);
    let examinations: Vec<_> = nodes.iter().map(|node| examine(node, &signals, probes_work, clock)).collect();
    let review = quarantine::review(&examinations, observed.server, clock);
    let diagnosis = trouble::Diagnosis::new(observed, clock);

    let findings: Vec<_> =
        examinations.into_iter().map(|found| (found.signal, found.down, found.availability)).collect();
    let nodes = nodes.into_iter().zip(findings).zip(review.records);
    let nodes = nodes.map(|((facts, (signal, down, availability)), quarantine)| Assessed {
        health: health(&facts, quarantine.as_ref(), signal),
        trouble: facts.current.placed.then(|| diagnosis.of(&facts, availability)).flatten(),
        facts,
        down,
        availability,
        quarantine,
    });
    let nodes: Vec<_> = nodes.collect();

    let too_many_bad = nodes.iter().filter(|node| quarantine::counts(node)).find_map(|node| {
        let Health::Tolerated(cause) = &node.health else { return None };
        let message = format!(
            "{} of {} nodes look bad at once, so no more replicas are moved or taken out of traffic ({})",
            review.bad,
            review.counted,
            cause.on_node(node.name()).message
        );
        Some(Cause::new(reason::TOO_MANY_BAD_NODES, message))
    });
    Assessment { nodes, too_many_bad }
}

fn examine<'f>(node: &'f Facts<'f>, signals: &Signals, probes_work: bool, clock: &Clock) -> Examination<'f> {
    let unreachable = signals.unreachable(node, clock).map(|cause| Signal { cause, confirmed: true });
    let reported = signals.reported(node.view, clock);
    let is_gone = |signal: &Signal| signal.confirmed && signal.cause.reason == reason::NODE_NOT_READY;
    let down = unreachable.is_some() || reported.as_ref().is_some_and(is_gone);
    let availability = match node.contact() {
        _ if down || !node.pod().is_some_and(|view| view.pod.ready) => Availability::NotReady,
        Contact::Untried => Availability::Unconfirmed,
        Contact::Answering if node.serving().is_some() => Availability::Serving,
        Contact::Refusing | Contact::Silent { .. } if !probes_work => Availability::Serving,
        _ => Availability::Doubted,
    };
    let signal = reported.into_iter().chain(unreachable).min_by_key(|signal| !signal.confirmed);
    Examination { node, signal, down, availability }
}

fn health(node: &Facts, quarantine: Option<&Quarantine>, signal: Option<Signal>) -> Health {
    if let Some(quarantine) = quarantine.filter(|quarantine| !quarantine.released) {
        Health::Sick(quarantine.cause.clone())
    } else if let Some(cause) = &node.unsupported {
        Health::Sick(cause.clone())
    } else if node.view.node.cordoned {
        // A cordon is the administrator's decision, so it counts however many nodes have one.
        Health::Sick(Cause::new(reason::CORDONED, "the node is cordoned"))
    } else if let Some(taint) = node.untolerated {
        let message = format!("the taint {}:{} is not tolerated", taint.key, taint.effect);
        Health::Sick(Cause::new(reason::TAINTED, message))
    } else {
        signal
            .filter(|signal| signal.confirmed)
            .map_or(Health::Good, |signal| Health::Tolerated(signal.cause))
    }
}
