//! Labels and annotations.

use std::collections::BTreeMap;

/// How the keys of our own labels and annotations start.
pub const PREFIX: &str = "modelet.dev/";

/// On pods, ModelReplicas and owned objects: the ModelServer's name.
pub const SERVER: &str = "modelet.dev/server";
/// On pods. The DaemonSet selects by it, so that it never adopts a mirror pod.
pub const MODE: &str = "modelet.dev/mode";
/// On pods. The Service selects [`TRAFFIC_ON`] and the DaemonSet does not look at it.
pub const TRAFFIC: &str = "modelet.dev/traffic";
pub const TRAFFIC_ON: &str = "on";
/// On pods: the hash of the settings that the pod was made from.
pub const POD_HASH: &str = "modelet.dev/pod-hash";
/// On guard pods, in place of [`SERVER`]: the ModelServer's name.
pub const GUARD: &str = "modelet.dev/guard";
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "modelet");

/// A pod annotation with a config that wins over the ConfigMap's.
pub const CONFIG: &str = "modelet.dev/config";
/// A pod annotation with the time at which [`CONFIG`] was last sent, or [`PEERS`] was sent again.
pub const CONFIG_SENT: &str = "modelet.dev/config-sent";
/// A pod annotation with the peers file.
pub const PEERS: &str = "modelet.dev/peers";
/// A static pod's annotation with the UID of the ModelServer that it was made for.
pub const OWNER: &str = "modelet.dev/owner";
/// A ModelServer annotation. Any change to it makes a new revision, which is pinned afresh.
pub const RELOAD: &str = "modelet.dev/reload";
/// A ModelServer annotation that ends holds. `REVISION` lets that revision past its stages up to the first
/// Manual one, and `REVISION/N` past stages 1 to N.
pub const PROMOTE: &str = "modelet.dev/promote";
/// A ModelServer annotation, `TO/FROM`. While revision FROM is settled, a spec that asks for revision TO is
/// a rollback: TO gets the bytes that it had before, and waits for no stage, window or replay limit.
pub const UNDO: &str = "modelet.dev/undo";
/// A ModelServer annotation. Each new value ends the quarantine of the nodes that are clear.
pub const END_QUARANTINE: &str = "modelet.dev/end-quarantine";
/// The annotations of a ModelServer that the planner reads. The operator drops all others on arrival.
pub const SERVER_ANNOTATIONS: [&str; 4] = [RELOAD, PROMOTE, UNDO, END_QUARANTINE];

/// A kubelet cannot set labels in this domain, so a node cannot label itself to get a pod and its Secrets.
const PLACEMENT_DOMAIN: &str = ".modelet.node-restriction.kubernetes.io/";

/// The node label that asks for a ModelServer's DaemonSet pod.
pub fn placement(namespace: &str, server: &str) -> String {
    format!("{namespace}{PLACEMENT_DOMAIN}{server}")
}

/// The namespace and name that a placement label stands for.
pub fn placement_owner(label: &str) -> Option<(&str, &str)> {
    label.split_once(PLACEMENT_DOMAIN)
}

/// The labels of everything that belongs to a ModelServer.
pub fn owned_by(server: &str) -> BTreeMap<String, String> {
    [(SERVER, server), MANAGED_BY].into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
