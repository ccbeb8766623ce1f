//! All that the server shares with the operator and the agent: the files it is told to watch, and
//! the status document it answers with.

mod baseline;
mod config;
mod peers;
mod status;
mod task;

pub use baseline::{Baseline, TensorSummary, Unlisted};
pub use config::{Check, Config, Convolutions, EngineChoice, Labels, ModelConfig, Prefetch, Replay};
pub use peers::{Peer, Peers};
pub use status::{Failure, FailureReason, Fault, Prefetched, Progress, ServedModel, Serving, Status};
pub use task::{
    Activation, Channels, Detector, ImagePooling, ImageSettings, Interpolation, Layout, MAX_INPUT_SIDE,
    Pooling, Resize, TaskName, TextSettings,
};

/// How much of this contract the program knows. Raise it with each config field that an older program must
/// not ignore, and have the configs that use the field ask for it in `min_contract_version`.
///
/// Programs that report no version have version 0. Version 1 brought the gates of rollouts, and 2 tasks.
pub const VERSION: u32 = 2;

#[derive(Debug, thiserror::Error)]
#[error("the config needs contract version {needed}, and this image has {VERSION}; upgrade the image")]
pub struct ImageTooOld {
    needed: u32,
}

/// Whether this program can apply the whole of a config with this `min_contract_version`.
pub fn check_version(needed: u32) -> Result<(), ImageTooOld> {
    if needed <= VERSION { Ok(()) } else { Err(ImageTooOld { needed }) }
}

/// Routes of the status port.
pub const STATUS_PATH: &str = "/status";
/// The most bytes of a status response that are read, since another program may hold the port.
pub const LARGEST_STATUS: usize = 256 << 10;
/// For the kubelet: the process is alive.
pub const LIVENESS_PATH: &str = "/livez";
/// For the kubelet: a revision is serving. Unlike `/v2/health/ready`, it ignores the traffic file.
pub const READINESS_PATH: &str = "/readyz";

/// What the traffic file holds while the replica is out of its Service.
pub const TRAFFIC_OFF: &str = "off";

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
