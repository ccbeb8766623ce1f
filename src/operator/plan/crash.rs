//! What to do about a replica that died while loading.

use std::time::Duration;

use super::clock::Clock;
use super::replica::{Replica, ReplicaCounts};
use crate::api::reason;
use crate::contract::FailureReason;

/// How long to wait for the kubelet to say how a server died. The server may report its crash first.
pub const CRASH_REPORT_TIME: Duration = Duration::from_secs(10);
const MOST_ATTEMPTS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// The kubelet has yet to say how it died.
    Wait,
    /// Kubernetes knows of no crash, so the model may not have caused it.
    Retry,
    UnloadFirst,
    /// Unloading first might help, but no other replica could serve meanwhile.
    NeedsSecondReplica,
    /// It ran out of memory with the old model unloaded.
    TooLarge,
    None,
}

impl Remedy {
    /// What to add to the message of a crash that the operator cannot get past by itself.
    pub fn advice(self) -> Option<&'static str> {
        match self {
            Self::Wait | Self::Retry | Self::UnloadFirst => None,
            Self::NeedsSecondReplica => Some(
                "; it might fit with the old model unloaded, but that takes a second replica to serve meanwhile",
            ),
            Self::TooLarge => Some("; it does not fit even with the old model unloaded"),
            Self::None => Some(""),
        }
    }
}

/// `None` unless the replica reports a crash while loading the config that it has now.
pub fn remedy(replica: Replica, counts: ReplicaCounts, has_old_model: bool, clock: &Clock) -> Option<Remedy> {
    replica.node.failure().filter(|failure| failure.reason == FailureReason::Crashed)?;
    let (view, config) = (replica.node.pod()?, &replica.node.current.config);
    Some(match &view.pod.crash {
        None if !clock.has_passed(view.probe.failure_since, CRASH_REPORT_TIME) => Remedy::Wait,
        None if config.attempt < MOST_ATTEMPTS => Remedy::Retry,
        Some(crash) if crash.cause.reason == reason::OOM_KILLED && has_old_model => {
            if config.unload_first {
                Remedy::TooLarge
            } else if counts.has_others(replica) {
                Remedy::UnloadFirst
            } else {
                Remedy::NeedsSecondReplica
            }
        }
        _ => Remedy::None,
    })
}
