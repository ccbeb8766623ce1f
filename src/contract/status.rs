//! The status document: what a server serves, and what failed. It is open to anyone who can reach
//! the port, so nothing in it may hold a credential or a query string.

use serde::{Deserialize, Serialize};

use super::{Baseline, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// The pod's UID. Addresses are reused, so a prober checks whom it reached.
    pub identity: String,
    /// The revision in the config file itself, even while the override file wins.
    pub base_revision: Option<String>,
    pub serving: Option<Serving>,
    /// Set while a config is being fetched and loaded.
    pub progress: Option<Progress>,
    /// Why the config in force is not serving. It stays through retries, until that config loads
    /// or another replaces it.
    pub failure: Option<Failure>,
    /// False once the traffic file says `off`, or after SIGTERM.
    pub in_traffic: bool,
    /// The public key by which other replicas know this one.
    pub peer_key: Option<String>,
    /// The server's [`super::VERSION`].
    pub contract_version: u32,
    /// How the config's `prefetch` has ended, once it has.
    #[serde(skip_serializing_if = "is_default")]
    pub prefetched: Option<Prefetched>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Prefetched {
    pub revision: String,
    /// Only their names, digests and source versions are known. Empty after a failure.
    pub models: Vec<ServedModel>,
    /// Why it could not be fetched. It is retried.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Serving {
    pub revision: String,
    pub models: Vec<ServedModel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServedModel {
    pub name: String,
    /// Lower-case hex, as `sha256` takes it.
    pub digest: String,
    pub source_version: Option<String>,
    pub check_digest: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels_digest: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub layout_digest: Option<String>,
    pub engine: String,
    /// Whether it carries state along a sequence of requests.
    pub stateful: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: Option<Baseline>,
    /// Whether a caller asked this model name for an inference in the last five minutes.
    #[serde(skip_serializing_if = "is_default")]
    pub recently_called: bool,
    /// Whether it has kept enough requests to judge a successor on.
    #[serde(skip_serializing_if = "is_default")]
    pub has_sample: bool,
    /// What it was compared on before it was served, and the result, as a phrase for people.
    #[serde(skip_serializing_if = "is_default")]
    pub comparison: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    pub revision: String,
    /// The model that is being fetched, loaded or checked.
    pub model: String,
    /// Summed over the revision's models, so it grows while any download advances and at no other time.
    pub fetched_bytes: u64,
    /// The size of the files that are known to be needed so far.
    pub total_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub revision: String,
    #[serde(default)]
    pub attempt: u32,
    pub model: Option<String>,
    pub reason: FailureReason,
    pub message: String,
}

/// The names serve as condition reasons and as metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureReason {
    InvalidConfig,
    /// The source says that there is no such model.
    ModelNotFound,
    /// The source refused the credentials, or their absence.
    AccessDenied,
    /// A time-out, a cut connection, or an error on the source's side.
    SourceUnavailable,
    DigestMismatch,
    /// The cache's disk is full, read-only or failing.
    DiskFailure,
    /// The bytes are not a model that can be unpacked, converted, loaded and warmed.
    InvalidModel,
    CheckFailed,
    InterfaceChanged,
    /// The config drops a model that is still being called.
    ModelInUse,
    /// The config needs a later contract version than this program has.
    ImageTooOld,
    /// It failed on recent requests that the old model had answered, or missed a limit in `replay`.
    ReplayFailed,
    /// `replay` sets a limit, and there are too few recent requests to apply it to.
    WaitingForSample,
    /// It failed on a live request that the previous revision answers, so that one serves again.
    ProbationFailed,
    /// The process ended during the revision's probation, so the previous one serves again.
    CrashedInProbation,
    /// The process ended while it was loading this config.
    Crashed,
    /// A reason that only a later release knows.
    #[serde(other)]
    Other,
}

/// Who is to blame for a failure, which decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It would fail anywhere, until someone changes the spec or the source.
    Revision,
    /// Another node may do better.
    Node,
    /// Trying again may be enough.
    Transient,
}

impl FailureReason {
    pub fn fault(self) -> Fault {
        match self {
            Self::SourceUnavailable | Self::WaitingForSample => Fault::Transient,
            Self::DiskFailure => Fault::Node,
            _ => Fault::Revision,
        }
    }
}

impl std::fmt::Display for FailureReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
