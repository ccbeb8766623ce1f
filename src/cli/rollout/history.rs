//! What `modelet rollout history` prints.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::api::{HistoryEntry, ModelServer, Outcome, RevisionSpec, RolloutRecord};
use crate::cli::cluster::printable;
use crate::source::redact;

/// A paragraph for each rollout. The status has its digests, and `specs` has its addresses.
pub fn describe(server: &ModelServer, specs: &[RevisionSpec]) -> String {
    let record = server.status.as_ref().map(|status| &status.rollout);
    let Some(record) = record.filter(|record| !record.history.is_empty()) else {
        return "No rollouts yet.".into();
    };
    let paragraph = |(index, entry): (usize, &HistoryEntry)| {
        let spec = specs.iter().find(|spec| spec.revision == entry.revision);
        let mut lines = vec![heading(entry, role(record, index))];
        lines.extend(models(entry, spec));
        lines.extend(entry.comparison.iter().map(|comparison| format!("  Comparison: {comparison}")));
        lines.extend(entry.cause.iter().map(|cause| format!("  {}: {}", cause.reason, cause.message)));
        lines.iter().map(|line| printable(line) + "\n").collect::<String>()
    };
    record.history.iter().enumerate().map(paragraph).collect::<Vec<_>>().join("\n")
}

/// Marks the current and the previous revision. If one was rolled out several times, only the last entry in
/// which it settled is marked.
fn role(record: &RolloutRecord, index: usize) -> &'static str {
    let roles = [(&record.settled, " (current)"), (&record.previous, " (previous)")];
    let last_settled = |revision: &str| {
        record
            .history
            .iter()
            .position(|entry| entry.revision == revision && entry.outcome == Outcome::Settled)
    };
    let held = roles
        .into_iter()
        .find(|(holder, _)| holder.as_ref().and_then(|holder| last_settled(&holder.revision)) == Some(index));
    held.map_or("", |(_, role)| role)
}

fn heading(entry: &HistoryEntry, role: &str) -> String {
    let time = |time: &MicroTime| format!("{:.0}", time.0);
    let ended = entry.ended.as_ref().map(|ended| format!(", ended {}", time(ended))).unwrap_or_default();
    format!("{}  {:?}{role}  started {}{ended}", entry.revision, entry.outcome, time(&entry.started))
}

fn models(entry: &HistoryEntry, spec: Option<&RevisionSpec>) -> Vec<String> {
    let models = spec.map_or(&[][..], |spec| &spec.models);
    let names: BTreeSet<_> =
        models.iter().map(|model| &model.name).chain(entry.pins.iter().map(|pin| &pin.name)).collect();
    let mut lines = Vec::new();
    for name in names {
        let model = models.iter().find(|model| model.name == *name);
        let address = model.map_or_else(|| "address unknown".into(), |model| redact(&model.uri));
        let path = model.and_then(|model| model.path.as_ref()).map(|path| format!(", path {path}"));
        lines.push(format!("  Model {name}: {address}{}", path.unwrap_or_default()));
        lines.extend(
            entry.pins.iter().filter(|pin| pin.name == *name).map(|pin| format!("    sha256 {}", pin.sha256)),
        );
    }
    lines
}
