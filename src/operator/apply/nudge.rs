//! Notices a DaemonSet that overlooks a labelled node, and decides when to make it look again.
//!
//! Kubernetes 1.34 ignores a node's new label if the node has a pod from any DaemonSet of the same name,
//! even a deleted one (`syncNodeUpdate` in its DaemonSet controller). It also ignores the end of that
//! pod, whose owner has another UID. So a ModelServer that is deleted and applied again while its old
//! pods drain would never get new ones. Any write to the DaemonSet makes Kubernetes count again.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::{Mode, labels};
use crate::operator::observe::{Key, Store};

/// Kubernetes normally reacts to a label well within this time.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A DaemonSet wants fewer pods than there are labelled nodes, and some of those could start one.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingPods {
    nodes: Vec<String>,
}

impl MissingPods {
    pub fn find(store: &Store, server: &Key) -> Option<Self> {
        let desired = store.daemon_sets.get(server)?.desired_pods;
        let label = labels::placement(&server.namespace, &server.name);
        let labelled =
            || store.nodes.iter().map(|(_, node)| node).filter(|node| node.labels.contains_key(&label));
        if desired >= labelled().count() {
            return None;
        }
        // The count alone is not enough: Kubernetes rightly leaves out nodes that are down or tainted.
        let with_pod: HashSet<&str> = (store.pods_of(server).map(|view| view.pod))
            .filter(|pod| pod.mode == Mode::DaemonSet && !pod.terminating)
            .map(|pod| pod.node.as_str())
            .collect();
        let without_pod = labelled().filter(|node| node.is_ready() && !with_pod.contains(node.name.as_str()));
        let nodes: Vec<_> = without_pod.map(|node| node.name.clone()).collect();
        (!nodes.is_empty()).then_some(Self { nodes })
    }
}

/// The backoff between one DaemonSet's nudges.
#[derive(Default)]
pub struct Nudges(Option<Backoff>);

struct Backoff {
    missing: MissingPods,
    wait: Duration,
    due: Instant,
}

impl Nudges {
    /// Returns whether to nudge now. The backoff starts again whenever the set of missing pods changes.
    pub fn update(&mut self, missing: Option<MissingPods>, now: Instant) -> bool {
        match &mut self.0 {
            Some(backoff) if Some(&backoff.missing) == missing.as_ref() => {
                let is_due = backoff.due <= now;
                if is_due {
                    backoff.wait = (backoff.wait * 2).min(LONGEST_WAIT);
                    backoff.due = now + backoff.wait;
                }
                is_due
            }
            _ => {
                self.0 = missing.map(|missing| Backoff { missing, wait: FIRST_WAIT, due: now + FIRST_WAIT });
                false
            }
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.0.as_ref().map(|backoff| backoff.due)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::DaemonSet;
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_missing_only_where_kubernetes_should_want_one_and_does_not() {
        let missing = |desired: i32, ready: &str| {
            let mut store = Store::default();
            let metadata = json!({"name": "n1", "labels": {labels::placement("a", "m"): ""}});
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            store.record::<Node>(from_value(json!({"metadata": metadata, "status": status})).unwrap());
            let (metadata, status) =
                (json!({"namespace": "a", "name": "m"}), json!({"desiredNumberScheduled": desired}));
            store.record::<DaemonSet>(from_value(json!({"metadata": metadata, "status": status})).unwrap());
            MissingPods::find(&store, &Key::new("a", "m")).is_some()
        };
        assert!(missing(0, "True"));
        assert!(!missing(1, "True"));
        assert!(!missing(0, "Unknown"));
    }

    #[test]
    fn nudges_back_off_and_end_when_the_pod_appears() {
        let (mut nudges, start) = (Nudges::default(), Instant::now());
        let missing = || Some(MissingPods { nodes: vec!["n1".into()] });
        let seconds: Vec<_> =
            (0..20).filter(|&second| nudges.update(missing(), start + Duration::from_secs(second))).collect();
        assert_eq!(seconds, [2, 6, 14]);
        assert!(!nudges.update(None, start + LONGEST_WAIT));
        assert_eq!(nudges.due(), None);
    }
}
