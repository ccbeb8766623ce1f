//! What the agent remembers of a replica across restarts and power cuts.

use serde::{Deserialize, Serialize};

use crate::api::{Cause, PodSettings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The ModelServer's UID. One made anew under the same name inherits nothing.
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
    pub fn is_on_trial(&self) -> bool {
        self.good.as_ref() != Some(&self.current)
    }
}

/// The text is kept because any change to it restarts the pod, and a later release may render the
/// same settings otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub pod: PodSettings,
    pub text: String,
}

/// Settings that were tried and taken back. They are not tried again until others were asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub pod: PodSettings,
    pub cause: Cause,
}
