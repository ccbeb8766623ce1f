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

/// A node, with the strongest sign that it is bad.
pub struct Suspect<'a> {
    pub node: &'a Facts<'a>,
    pub signal: Option<Signal>,
    pub down: bool,
    pub availability: Availability,
}

pub struct Review {
    /// Each node's record after this pass.
    pub records: Vec<Option<Quarantine>>,
    /// How many nodes [`counts`] admits, and how many of those are bad.
    pub counted: usize,
    pub bad: usize,
}

/// How many of `nodes` may be out before a common cause is likelier than so many faults. Two of three
/// can really be bad, but never all.
pub fn most_bad_nodes(nodes: usize) -> usize {
    (nodes / 3).max(2).min(nodes.saturating_sub(1))
}

/// Whether a node counts toward the limit. A spare node that is off or still joining does not.
pub fn counts(node: &Facts) -> bool {
    node.selected && (node.current.placed || node.view.node.is_ready())
}

pub fn review(suspects: &[Suspect], server: &ModelServer, clock: &Clock) -> Review {
    let recover_after = server.spec.node_problems.recover_after.as_ref().and_then(Period::duration);
    let terms = Terms {
        recover_after: recover_after.unwrap_or(DEFAULT_RECOVER_AFTER),
        end_request: server.annotations().get(labels::END_QUARANTINE).map(fingerprint),
        clock,
    };
    let mut records: Vec<_> = suspects.iter().map(|suspect| terms.follow(suspect)).collect();
    let counted: Vec<_> = (0..suspects.len()).filter(|&index| counts(suspects[index].node)).collect();
    let limit = most_bad_nodes(counted.len());

    let is_bad = |&&index: &&usize| {
        suspects[index].confirmed().is_some()
            || active(&records[index]).is_some_and(|quarantine| quarantine.until.is_none())
    };
    let bad = counted.iter().filter(is_bad).count();
    for &index in counted.iter().filter(|_| bad <= limit) {
        if let Some(signal) = suspects[index].confirmed().filter(|_| active(&records[index]).is_none()) {
            records[index] = Some(terms.begin(signal, records[index].as_ref()));
        }
    }

    // A node that is clear is a better place to serve from than one that is bad now, or than none. So
    // those that are clear end their quarantine early, in the order in which they would have ended it.
    let until = |index: usize| active(&records[index])?.until.as_ref().map(|time| time.0);
    let mut clear: Vec<_> = counted.iter().filter_map(|&index| Some((until(index)?, index))).collect();
    clear.sort_unstable();
    let released = if too_few_serve(suspects, &records, server) {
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
fn too_few_serve(suspects: &[Suspect], records: &[Option<Quarantine>], server: &ModelServer) -> bool {
    let selected = || suspects.iter().filter(|suspect| suspect.node.selected).count();
    let wanted = server.spec.replicas.map_or_else(selected, |count| usize::try_from(count).unwrap_or(0));
    let serving = suspects.iter().zip(records).filter(|(Suspect { node, availability, .. }, record)| {
        let is_kept_out = !node.current.traffic && (active(record).is_some() || node.view.node.cordoned);
        node.current.placed && *availability >= Availability::Unconfirmed && !is_kept_out
    });
    2 * serving.count() < wanted
}

impl Suspect<'_> {
    fn confirmed(&self) -> Option<&Signal> {
        self.signal.as_ref().filter(|signal| signal.confirmed)
    }
}

struct Terms<'a> {
    recover_after: Duration,
    end_request: Option<String>,
    clock: &'a Clock,
}

impl Terms<'_> {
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
    fn follow(&self, suspect: &Suspect) -> Option<Quarantine> {
        let mut record = suspect.node.recorded_quarantine()?.clone();
        let term = self.recover_after * 2u32.pow(record.relapses.min(MAX_DOUBLINGS));
        if record.released {
            let is_forgotten = |clear: &MicroTime| self.clock.has_passed(clear.0, term + RELAPSE_WINDOW);
            return (!record.clear_since.as_ref().is_none_or(is_forgotten)).then_some(record);
        }

        let is_asked_to_end = self.end_request.is_some() && self.end_request != record.end_request;
        record.end_request.clone_from(&self.end_request);
        record.until = None;
        if let Some(signal) = suspect.confirmed() {
            let has_returned = record.clear_since.take().is_some() && signal.cause == record.cause;
            // Each new operator starts its probes afresh, so a gap in them does not mean that the node healed.
            if has_returned && signal.cause.reason != reason::UNREACHABLE {
                record.relapses = record.relapses.saturating_add(1);
            }
            record.cause.clone_from(&signal.cause);
        } else if suspect.signal.is_none() && !self.may_still_be_down(suspect.node, &record) {
            let clear_since = record.clear_since.get_or_insert_with(|| self.clock.stamp()).0;
            if is_asked_to_end || self.clock.has_passed(clear_since, term) {
                return Some(release(record));
            }
            record.until = clear_since.checked_add(term).ok().map(MicroTime);
        }
        Some(record)
    }

    /// Once its replica has moved, an unreachable node is no longer probed, and for a while Kubernetes
    /// still calls it ready. But only a live kubelet finishes deleting a pod, so one that lingers shows it.
    fn may_still_be_down(&self, node: &Facts, record: &Quarantine) -> bool {
        record.cause.reason == reason::UNREACHABLE
            && record.clear_since.is_none()
            && !node.pods.is_empty()
            && node.contact() != Contact::Answering
            && !self.clock.has_passed(record.since.0, NODE_MONITOR_GRACE)
    }
}
