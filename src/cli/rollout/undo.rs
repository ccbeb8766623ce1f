//! What `modelet rollout undo` changes.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::json;

use super::Change;
use crate::api::{ModelServer, Outcome, RevisionSpec, RolloutRecord, labels};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("no revision has settled yet, so there is none to return to")]
    NothingSettled,
    #[error("no revision is kept from before {0}; choose one from `modelet rollout history` with --to")]
    NoPrevious(String),
    #[error("revision {from} is already being undone; to keep it after all, add --to {from}")]
    UnderWay { from: String },
    #[error("the previous revision, {0}, was itself undone; name a revision with --to")]
    PreviousWasUndone(String),
    #[error("no recent revision starts with {0:?}; `modelet rollout history` lists them")]
    Unknown(String),
    #[error("several revisions start with {prefix:?}; write one of {}", .matches.join(", "))]
    Ambiguous { prefix: String, matches: Vec<String> },
    #[error("revision {0} never settled, or was rolled back; to try it again, put its models into the spec")]
    NeverSettled(String),
    #[error("the spec already asks for revision {0}, and the replicas serve it")]
    AlreadyThere(String),
    #[error(
        "the ConfigMap no longer has the addresses of revision {0}; put its models into the spec yourself"
    )]
    SpecMissing(String),
    #[error(
        "the ConfigMap's copy of revision {0} does not give that revision; it was edited, or this program is \
         older than the operator"
    )]
    SpecDiffers(String),
}

/// `to` is a revision or the start of one.
pub fn decide(server: &ModelServer, specs: &[RevisionSpec], to: Option<&str>) -> Result<Change, Refusal> {
    let record = &server.status.as_ref().ok_or(Refusal::NothingSettled)?.rollout;
    let settled = record.settled.as_ref().ok_or(Refusal::NothingSettled)?.revision.as_str();
    let wanted = server.wanted_config().revision;
    let wants_settled = wanted == settled;
    let is_under_way = server.annotations().get(labels::UNDO) == Some(&format!("{wanted}/{settled}"));
    // Running the command twice must not bring a bad revision back, past every gate.
    let target = match (to, &record.previous) {
        (Some(prefix), _) => find_settled(record, prefix)?,
        (None, _) if !wants_settled && is_under_way => {
            return Err(Refusal::UnderWay { from: settled.into() });
        }
        (None, _) if !wants_settled => settled,
        (None, Some(previous)) if previous.undone => {
            return Err(Refusal::PreviousWasUndone(previous.revision.clone()));
        }
        (None, Some(previous)) => previous.revision.as_str(),
        (None, None) => return Err(Refusal::NoPrevious(settled.into())),
    };
    if wants_settled && target == settled {
        return Err(Refusal::AlreadyThere(target.into()));
    }

    let spec = specs.iter().find(|spec| spec.revision == target);
    let spec = spec.ok_or_else(|| Refusal::SpecMissing(target.into()))?;
    // Somebody who may edit ConfigMaps but not ModelServers must not choose what this user writes.
    if revision_of(server, spec) != target {
        return Err(Refusal::SpecDiffers(target.into()));
    }
    let annotations = json!({
        labels::RELOAD: spec.reload,
        labels::UNDO: format!("{target}/{settled}"),
        // Otherwise the undone revision would pass its holds unasked, if it were applied again.
        labels::PROMOTE: null,
    });
    Ok(Change {
        patch: json!({
            "metadata": {"resourceVersion": server.resource_version(), "annotations": annotations},
            "spec": {"models": spec.models},
        }),
        summary: format!(
            "Returning to revision {target}. `modelet status --watch` follows it.\n\
             This edited the spec. If a GitOps tool manages it, that tool will revert the edit: revert the \
             commit too."
        ),
    })
}

fn find_settled<'a>(record: &'a RolloutRecord, prefix: &str) -> Result<&'a str, Refusal> {
    let kept =
        [&record.settled, &record.previous].into_iter().flatten().map(|kept| (kept.revision.as_str(), true));
    let past =
        record.history.iter().map(|entry| (entry.revision.as_str(), entry.outcome == Outcome::Settled));
    let found: Vec<_> = kept.chain(past).filter(|(revision, _)| revision.starts_with(prefix)).collect();
    let names: BTreeSet<_> = found.iter().map(|&(revision, _)| revision).collect();
    match Vec::from_iter(names)[..] {
        [] => Err(Refusal::Unknown(prefix.into())),
        [only] if found.iter().any(|&(_, has_settled)| has_settled) => Ok(only),
        [only] => Err(Refusal::NeverSettled(only.into())),
        ref several => Err(Refusal::Ambiguous {
            prefix: prefix.into(),
            matches: several.iter().map(|&revision| revision.into()).collect(),
        }),
    }
}

/// The revision that `server` would ask for with `spec` put back.
fn revision_of(server: &ModelServer, spec: &RevisionSpec) -> String {
    let mut server = server.clone();
    server.spec.models.clone_from(&spec.models);
    server.metadata.annotations = spec.reload.clone().map(|value| [(labels::RELOAD.into(), value)].into());
    server.wanted_config().revision
}
