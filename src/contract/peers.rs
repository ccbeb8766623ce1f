//! The peers file: which replicas may give a model's bytes to which.
//!
//! It holds public keys only. Each server makes its key pair at start and shows the public half in
//! its status, so the operator introduces replicas to each other without handling a secret.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peers {
    /// The revision that `sources` hold. A server that needs it stops waiting for an introduction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: String,
    /// Replicas to ask before the model's own source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<Peer>,
    /// Keys of the replicas that may fetch from this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    /// The IP address and port of its status listener.
    pub address: String,
    pub key: String,
}
