//! Condition types, and the reasons that the operator gives. A model's own failures take their
//! reasons from [`crate::contract::FailureReason`], and a node's from its condition or event.

pub const READY: &str = "Ready";
pub const UP_TO_DATE: &str = "UpToDate";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const DEGRADED: &str = "Degraded";
pub const GUARDED: &str = "Guarded";

// All is well, or on its way.
pub const SERVING: &str = "Serving";
pub const AS_WANTED: &str = "AsWanted";
pub const STARTING: &str = "Starting";
pub const ROLLING_OUT: &str = "RollingOut";
pub const REPLACING_PODS: &str = "ReplacingPods";
pub const SCALED_TO_ZERO: &str = "ScaledToZero";

// Nodes.
pub const NO_MATCHING_NODES: &str = "NoMatchingNodes";
pub const NOT_ENOUGH_NODES: &str = "NotEnoughNodes";
pub const NO_ROOM: &str = "NoRoom";
pub const PORT_TAKEN: &str = "PortTaken";
pub const CORDONED: &str = "Cordoned";
pub const TAINTED: &str = "Tainted";
pub const UNSUPPORTED_PLATFORM: &str = "UnsupportedPlatform";
pub const NOT_SELECTED: &str = "NotSelected";
pub const NODE_NOT_READY: &str = "NodeNotReady";
pub const UNREACHABLE: &str = "Unreachable";
pub const TOO_MANY_BAD_NODES: &str = "TooManyBadNodes";
pub const PROBES_BLOCKED: &str = "ProbesBlocked";

// Pods.
pub const IMAGE_PULL_FAILED: &str = "ImagePullFailed";
pub const OOM_KILLED: &str = "OOMKilled";
pub const POD_CRASHED: &str = "PodCrashed";
pub const POD_CANNOT_START: &str = "PodCannotStart";
pub const POD_MISSING: &str = "PodMissing";
pub const POD_REFUSED: &str = "PodRefused";
pub const SOURCE_CHANGED: &str = "SourceChanged";
pub const STATIC_PODS_NOT_ALLOWED: &str = "StaticPodsNotAllowed";
pub const SECRET_MISSING: &str = "SecretMissing";
pub const POD_NOT_STARTED: &str = "PodNotStarted";
pub const POD_RESTORED: &str = "PodRestored";
pub const WAITING_FOR_AGENT: &str = "WaitingForAgent";
pub const GUARD_MISSING: &str = "GuardMissing";

// Rollouts.
pub const HOLDING: &str = "Holding";
pub const WAITING_FOR_WINDOW: &str = "WaitingForWindow";
pub const INVALID_WINDOW: &str = "InvalidWindow";
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

// Owned objects.
pub const NAME_TAKEN: &str = "NameTaken";
pub const WRITE_REFUSED: &str = "WriteRefused";
