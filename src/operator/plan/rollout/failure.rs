//! Decides which of the replicas' failures to blame on the candidate.

use super::{Inputs, Rollout, deadline, probation};
use crate::api::{Cause, Phase};
use crate::contract::{FailureReason, Fault};
use crate::operator::plan::crash::{self, Remedy};
use crate::operator::plan::replica::Replica;
use crate::operator::plan::trouble;

/// A failure that is blamed on a revision.
pub struct Verdict {
    pub cause: Cause,
    /// Whether it stalls the rollout. If not, the replica keeps trying, and status only reports it.
    pub stalls: bool,
    pub needs_second_replica: bool,
}

impl Verdict {
    pub fn stalling(cause: Cause) -> Self {
        Self { cause, stalls: true, needs_second_replica: false }
    }
}

pub fn of_candidate(rollout: &Rollout, inputs: &Inputs) -> Option<Verdict> {
    let of_replica = |replica: Replica| {
        let (failure, mut cause) = reported(replica, &inputs.wanted.revision, inputs)?;
        let remedy = crash::remedy(replica, inputs.counts, rollout.settled.is_some(), inputs.clock);
        if let Some(remedy) = remedy {
            cause.message.push_str(remedy.advice()?);
        }
        // These can end without a change to the spec, as when a file or a Secret arrives late, and no model
        // has been loaded yet. So the canary keeps retrying.
        let may_be_temporary = matches!(
            failure,
            FailureReason::ModelNotFound | FailureReason::AccessDenied | FailureReason::ModelInUse
        );
        Some(Verdict {
            cause,
            stalls: !(may_be_temporary && rollout.phase == Phase::Canary),
            needs_second_replica: remedy == Some(Remedy::NeedsSecondReplica),
        })
    };
    (inputs.given_candidate(rollout).find_map(of_replica))
        .or_else(|| probation::repeated_crash(&inputs.wanted.revision, rollout).map(Verdict::stalling))
        .or_else(|| deadline::exceeded(rollout, inputs))
}

/// A replica's failure with `revision`, if one such report is enough to blame the revision.
pub fn reported(replica: Replica, revision: &str, inputs: &Inputs) -> Option<(FailureReason, Cause)> {
    let node = replica.node;
    let (failure, view) = (node.failure().filter(|failure| failure.revision == revision)?, node.pod()?);
    let may_be_node_fault = failure.reason == FailureReason::CrashedInProbation
        || (node.is_sick() && inputs.counts.has_others(replica));
    if node.serves_revision(revision) || failure.reason.fault() != Fault::Revision || may_be_node_fault {
        return None;
    }
    let cause = trouble::of_failure(failure, view, &inputs.observed.server.spec);
    Some((failure.reason, cause.on_node(node.name())))
}
