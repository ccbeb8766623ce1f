//! What `modelet rollout promote` changes.

use serde_json::json;

use super::{Change, status_message};
use crate::api::{ModelServer, Phase, Promotion, labels};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the operator has not seen the latest spec yet; try again when `modelet status` shows it")]
    StaleStatus,
    #[error("no stage is holding, so there is nothing to promote; the phase is {phase:?}: {message}")]
    NotHolding { phase: Phase, message: String },
    #[error("stage {stage} is already promoted: {message}")]
    AlreadyPromoted { stage: u32, message: String },
}

/// The annotation names the revision and the stage, so it cannot end a hold that the user has not seen.
pub fn decide(server: &ModelServer) -> Result<Change, Refusal> {
    let revision = server.wanted_config().revision;
    let status = server.status.as_ref().filter(|status| {
        Some(status.observed_generation) == server.metadata.generation
            && status.wanted_revision.as_ref() == Some(&revision)
    });
    let record = &status.ok_or(Refusal::StaleStatus)?.rollout;
    let (phase, message) = (record.phase.ok_or(Refusal::StaleStatus)?, status_message(server));
    let Some(candidate) = record.candidate.as_ref().filter(|_| phase == Phase::Holding) else {
        return Err(Refusal::NotHolding { phase, message });
    };

    let stage = candidate.stage.saturating_add(1);
    if matches!(Promotion::of(server, &revision), Some(Promotion::PastStage(promoted)) if promoted >= stage) {
        return Err(Refusal::AlreadyPromoted { stage, message });
    }
    let when = if server.spec.rollout.window.is_some() { "while the window is open" } else { "now" };
    Ok(Change {
        patch: json!({"metadata": {"annotations": {labels::PROMOTE: format!("{revision}/{stage}")}}}),
        summary: format!("Promoted revision {revision} past stage {stage}. The next nodes take it {when}."),
    })
}
