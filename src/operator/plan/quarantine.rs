//! When a node's quarantine begins and ends.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use super::clock::Clock;
use super::facts::Facts;
use super::health::Availability;
use super::observed::Contact;
use super::signals::Signal;
use crate::api::{ModelServer, Period, Quarantine, fingerprint, labels, reason};

const DEFAULT_RECOVER_AFTER: Duration = Duration::from_secs(300);
const MAX_DOUBLINGS: u32 = 5;
/// How long after its release a node's next problem still counts as a relapse.
const RELAPSE_WINDOW: Duration = Duration::from_secs(3600);
/// Kubernetes marks a dead node as not ready within this time. It takes 50 s by default.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(90);

/// One node, with what its conditions, events and probes say of its health.
pub struct Examination<'a> {
    pub node: &'a Facts<'a>,
    pub signal: Option<Signal>,
    pub down: bool,
    pub availability: Availability,
}

pub struct Review {
    /// Each node's record after this pass.
    pub records: Vec<Option<Quarantine>>,
    /// How many nodes count toward the limit (see [`counts`]), and how many of those are bad.
    pub counted: usize,
    pub bad: usize,
}

/// How many of `nodes` may be quarantined. If more look bad, one common cause is likelier than so many
/// separate faults. The limit allows two nodes of three, but never all.
pub fn most_bad_nodes(nodes: usize) -> usize {
    (nodes / 3).max(2).min(nodes.saturating_sub(1))
}

/// Whether a node counts toward the limit. A spare node that is off or still joining does not.
pub fn counts(node: &Facts) -> bool {
    node.selected && (node.current.placed || node.view.node.is_ready())
}

pub fn review(examinations: &[Examination], server: &ModelServer, clock: &Clock) -> Review {
    let recover_after = server.spec.node_problems.recover_after.as_ref().and_then(Period::duration);
    let rules = Rules {
        recover_after: recover_after.unwrap_or(DEFAULT_RECOVER_AFTER),
        end_request: server.annotations().get(labels::END_QUARANTINE).map(fingerprint),
        clock,
    };
    let mut records: Vec<_> = examinations.iter().map(|examination| rules.update(examination)).collect();
    let counted: Vec<_> = (0..examinations.len()).filter(|&index| counts(examinations[index].node)).collect();
    let limit = most_bad_nodes(counted.len());

    let is_bad = |&&index: &&usize| {
        examinations[index].confirmed().is_some()
            || active(&records[index]).is_some_and(|quarantine| quarantine.until.is_none())
    };
    let bad = counted.iter().filter(is_bad).count();
    for &index in counted.iter().filter(|_| bad <= limit) {
        if let Some(signal) = examinations[index].confirmed().filter(|_| active(&records[index]).is_none()) {
            records[index] = Some(rules.begin(signal, records[index].as_ref()));
        }
    }

    // A quarantined node whose problem has cleared is better than a node that is bad now, or no node at
    // all. So when too many nodes are out, cleared ones are released early, starting with those due
    // soonest.
    let until = |index: usize| active(&records[index])?.until.as_ref().map(|time| time.0);
    let mut clear: Vec<_> = counted.iter().filter_map(|&index| Some((until(index)?, index))).collect();
    clear.sort_unstable();
    let released = if too_few_serve(examinations, &records, server) {
        clear.len()
    } else {
        (bad + clear.len()).saturating_sub(limit)
    };
    for (_, index) in clear.into_iter().take(released) {
        records[index] = records[index].take().map(release);
    }
    Review { records, counted: counted.len(), bad }
}

fn active(record: &Option<Quarantine>) -> Option<&Quarantine> {
    record.as_ref().filter(|quarantine| !quarantine.released)
}

fn release(quarantine: Quarantine) -> Quarantine {
    Quarantine { released: true, until: None, ..quarantine }
}

/// Whether fewer than half of the wanted replicas serve. One that is out of traffic only for a swap counts.
fn too_few_serve(examinations: &[Examination], records: &[Option<Quarantine>], server: &ModelServer) -> bool {
    let selected = || examinations.iter().filter(|examination| examination.node.selected).count();
    let wanted = server.spec.replicas.map_or_else(selected, |count| usize::try_from(count).unwrap_or(0));
    let serving =
        examinations.iter().zip(records).filter(|(Examination { node, availability, .. }, record)| {
            let is_kept_out = !node.current.traffic && (active(record).is_some() || node.view.node.cordoned);
            node.current.placed && *availability >= Availability::Unconfirmed && !is_kept_out
        });
    2 * serving.count() < wanted
}

impl Examination<'_> {
    fn confirmed(&self) -> Option<&Signal> {
        self.signal.as_ref().filter(|signal| signal.confirmed)
    }
}

struct Rules<'a> {
    recover_after: Duration,
    end_request: Option<String>,
    clock: &'a Clock,
}

impl Rules<'_> {
    fn begin(&self, signal: &Signal, earlier: Option<&Quarantine>) -> Quarantine {
        Quarantine {
            cause: signal.cause.clone(),
            since: self.clock.stamp(),
            clear_since: None,
            until: None,
            end_request: self.end_request.clone(),
            released: false,
            relapses: earlier.map_or(0, |earlier| earlier.relapses.saturating_add(1)),
        }
    }

    /// Brings a node's record up to date, as far as that does not depend on the other nodes.
    fn update(&self, examination: &Examination) -> Option<Quarantine> {
        let mut record = examination.node.recorded_quarantine()?.clone();
        let length = self.recover_after * 2u32.pow(record.relapses.min(MAX_DOUBLINGS));
        if record.released {
            let is_forgotten = |clear: &MicroTime| self.clock.has_passed(clear.0, length + RELAPSE_WINDOW);
            return (!record.clear_since.as_ref().is_none_or(is_forgotten)).then_some(record);
        }

        let is_asked_to_end = self.end_request.is_some() && self.end_request != record.end_request;
        record.end_request.clone_from(&self.end_request);
        record.until = None;
        if let Some(signal) = examination.confirmed() {
            let has_returned = record.clear_since.take().is_some() && signal.cause == record.cause;
            // Each new operator starts its probes afresh, so a gap in them does not mean that the node healed.
            if has_returned && signal.cause.reason != reason::UNREACHABLE {
                record.relapses = record.relapses.saturating_add(1);
            }
            record.cause.clone_from(&signal.cause);
        } else if examination.signal.is_none() && !self.may_still_be_down(examination.node, &record) {
            let clear_since = record.clear_since.get_or_insert_with(|| self.clock.stamp()).0;
            if is_asked_to_end || self.clock.has_passed(clear_since, length) {
                return Some(release(record));
            }
            record.until = clear_since.checked_add(length).ok().map(MicroTime);
        }
        Some(record)
    }

    /// Whether an unreachable node may still be down. Once its replica has moved it is no longer probed,
    /// and for a while Kubernetes still calls it ready. Only a live kubelet finishes deleting a pod, so a
    /// pod that lingers suggests that the node is down.
    fn may_still_be_down(&self, node: &Facts, record: &Quarantine) -> bool {
        record.cause.reason == reason::UNREACHABLE
            && record.clear_since.is_none()
            && !node.pods.is_empty()
            && node.contact() != Contact::Answering
            && !self.clock.has_passed(record.since.0, NODE_MONITOR_GRACE)
    }
}
