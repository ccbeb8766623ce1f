//! What the agent remembers of a replica across restarts and power cuts.

use serde::{Deserialize, Serialize};

use crate::api::{Cause, PodSettings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The ModelServer's UID. A later ModelServer of the same name does not reuse this one's files.
    pub owner: Option<String>,
    /// The manifest that belongs in the kubelet's folder.
    pub current: Manifest,
    /// The last manifest whose pod was seen serving.
    pub good: Option<Manifest>,
    /// The identity of the pod before the current one, which goes on answering while it shuts down.
    pub earlier_pod: Option<String>,
    pub rejected: Option<Rejected>,
}

impl Record {
    /// Whether the current manifest's pod has yet to be seen serving.
    pub fn is_unverified(&self) -> bool {
        self.good.as_ref() != Some(&self.current)
    }
}

/// A pod's settings and the manifest that was made from them. The text is stored, and not rendered again,
/// because a later release may render it differently, and any change to it restarts the pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub pod: PodSettings,
    pub text: String,
}

/// Settings whose pod failed and was rolled back. They are tried again only after the spec has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub pod: PodSettings,
    pub cause: Cause,
}
