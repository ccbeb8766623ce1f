use serde_json::{Value, json};

use super::{history, promote, undo};
use crate::api::{ModelServer, Phase, RevisionSpec, labels};

/// A ModelServer that asks for that version of a model. Version 2 came with a reload.
fn asking_for(version: u32) -> ModelServer {
    let annotations = if version == 2 { json!({labels::RELOAD: "monday"}) } else { json!({}) };
    serde_json::from_value(json!({
        "metadata": {"name": "demo", "generation": 7, "resourceVersion": "41", "annotations": annotations},
        "spec": {"models": [{"name": "m", "uri": format!("https://models.test/v{version}.onnx?sig=hunter2")}]},
    }))
    .unwrap()
}

fn revision(version: u32) -> String {
    asking_for(version).wanted_config().revision
}

fn specs() -> Vec<RevisionSpec> {
    let spec = |version| {
        let ModelServer { metadata, spec, .. } = asking_for(version);
        let reload = metadata.annotations.and_then(|mut annotations| annotations.remove(labels::RELOAD));
        RevisionSpec { revision: revision(version), models: spec.models, reload }
    };
    (1..=5).map(spec).collect()
}

fn entry(revision: &str, outcome: &str) -> Value {
    json!({"revision": revision, "outcome": outcome, "started": "2027-01-01T10:00:00.700000Z"})
}

/// Versions 1, 2 and 4 settled in turn, 3 was rolled back, and 5 has reached its second stage.
fn server(wanted: u32, phase: &str) -> ModelServer {
    let kept = |version| json!({"revision": revision(version), "fingerprint": "", "pins": []});
    let history = [(5, "RollingOut"), (4, "Settled"), (3, "RolledBack"), (2, "Settled"), (1, "Settled")];
    let rollout = json!({
        "phase": phase,
        "settled": kept(4),
        "previous": kept(2),
        "trial": {"revision": revision(5), "stage": 1},
        "history": history.map(|(version, outcome)| entry(&revision(version), outcome)),
    });
    let status = json!({"observedGeneration": 7, "wantedRevision": revision(wanted), "message": "why", "rollout": rollout});
    ModelServer { status: serde_json::from_value(status).unwrap(), ..asking_for(wanted) }
}

fn with_history(entries: &[Value]) -> ModelServer {
    let mut server = server(4, "Settled");
    server.status.as_mut().unwrap().rollout.history = serde_json::from_value(json!(entries)).unwrap();
    server
}

fn undo_annotation(server: &ModelServer, to: Option<&str>) -> Result<Value, undo::Refusal> {
    undo::decide(server, &specs(), to)
        .map(|change| change.patch["metadata"]["annotations"][labels::UNDO].clone())
}

fn way_back(to: u32, from: u32) -> Result<Value, undo::Refusal> {
    Ok(json!(format!("{}/{}", revision(to), revision(from))))
}

#[test]
fn promote_names_the_revision_and_the_stage_that_holds() {
    let patch = promote::decide(&server(5, "Holding")).unwrap().patch;
    assert_eq!(patch, json!({"metadata": {"annotations": {labels::PROMOTE: format!("{}/2", revision(5))}}}));
}

#[test]
fn promote_needs_a_hold_of_the_current_spec() {
    let not_holding = promote::Refusal::NotHolding { phase: Phase::Spreading, message: "why".into() };
    assert_eq!(promote::decide(&server(5, "Spreading")), Err(not_holding));
    let edited = ModelServer { status: server(5, "Holding").status, ..asking_for(6) };
    assert_eq!(promote::decide(&edited), Err(promote::Refusal::StaleStatus));
    assert_eq!(promote::decide(&asking_for(1)), Err(promote::Refusal::StaleStatus));
}

#[test]
fn promote_never_takes_back_a_wider_promotion() {
    for (version, stage, is_refused) in [(5, 1, false), (5, 2, true), (5, 3, true), (4, 3, false)] {
        let mut server = server(5, "Holding");
        server.metadata.annotations =
            Some([(labels::PROMOTE.into(), format!("{}/{stage}", revision(version)))].into());
        assert_eq!(promote::decide(&server).is_err(), is_refused, "version {version}, stage {stage}");
    }
}

#[test]
fn undo_puts_back_the_previous_models_and_reload_in_one_guarded_patch() {
    let annotations =
        json!({labels::RELOAD: "monday", labels::UNDO: way_back(2, 4).unwrap(), labels::PROMOTE: null});
    let patch = json!({
        "metadata": {"resourceVersion": "41", "annotations": annotations},
        "spec": {"models": asking_for(2).spec.models},
    });
    assert_eq!(undo::decide(&server(4, "Probation"), &specs(), None).unwrap().patch, patch);
}

#[test]
fn undo_returns_to_the_settled_revision_while_another_is_wanted() {
    for phase in ["Pending", "Holding", "Stalled"] {
        assert_eq!(undo_annotation(&server(5, phase), None), way_back(4, 4), "{phase}");
    }
}

#[test]
fn undo_goes_to_any_revision_that_settled() {
    assert_eq!(undo_annotation(&server(4, "Settled"), Some(&revision(1)[..6])), way_back(1, 4));
    // The spec was put back by hand, and waits for a window.
    assert_eq!(undo_annotation(&server(1, "Pending"), Some(&revision(1))), way_back(1, 4));
}

#[test]
fn a_second_undo_brings_back_what_the_first_undid_only_if_it_is_named() {
    let mut under_way = server(1, "Spreading");
    under_way.metadata.annotations =
        Some([(labels::UNDO.into(), format!("{}/{}", revision(1), revision(4)))].into());
    assert_eq!(undo_annotation(&under_way, None), Err(undo::Refusal::UnderWay { from: revision(4) }));
    assert_eq!(undo_annotation(&under_way, Some(&revision(4))), way_back(4, 4));

    let mut done = server(4, "Settled");
    done.status.as_mut().unwrap().rollout.previous.as_mut().unwrap().undone = true;
    assert_eq!(undo_annotation(&done, None), Err(undo::Refusal::PreviousWasUndone(revision(2))));
    assert_eq!(undo_annotation(&done, Some(&revision(2))), way_back(2, 4));
}

#[test]
fn undo_says_why_it_cannot() {
    use undo::Refusal::*;
    let settled = server(4, "Settled");
    let mut first = settled.clone();
    first.status.as_mut().unwrap().rollout.previous = None;
    let twins = with_history(&[entry("x1", "Settled"), entry("x2", "Stalled"), entry("x1", "Settled")]);
    let cases = [
        (&asking_for(1), None, NothingSettled),
        (&first, None, NoPrevious(revision(4))),
        (&settled, Some("z".into()), Unknown("z".into())),
        (&settled, Some(revision(3)), NeverSettled(revision(3))),
        (&settled, Some(revision(4)), AlreadyThere(revision(4))),
        (&twins, Some("x".into()), Ambiguous { prefix: "x".into(), matches: vec!["x1".into(), "x2".into()] }),
        (&twins, Some("x1".into()), SpecMissing("x1".into())),
    ];
    for (server, to, refusal) in cases {
        assert_eq!(undo_annotation(server, to.as_deref()), Err(refusal));
    }
}

#[test]
fn undo_does_not_trust_an_edited_config_map() {
    let mut specs = specs();
    specs[1].models[0].uri = "https://elsewhere.test/m.onnx".into();
    assert_eq!(
        undo::decide(&server(4, "Settled"), &specs, None),
        Err(undo::Refusal::SpecDiffers(revision(2)))
    );
}

#[test]
fn history_joins_addresses_to_outcomes_and_shows_no_signature() {
    let (mut stalled, mut forgotten) = (entry(&revision(5), "Stalled"), entry("0a", "Abandoned"));
    stalled["ended"] = json!("2027-01-01T10:00:09.000000Z");
    stalled["comparison"] = json!("agrees on 3 of 64");
    stalled["cause"] = json!({"reason": "ReplayFailed", "message": "too\u{1b}few"});
    stalled["pins"] = json!([{"name": "m", "sha256": "beef"}]);
    forgotten["pins"] = json!([{"name": "old", "sha256": "f00d"}]);
    let (four, five) = (revision(4), revision(5));
    let server = with_history(&[stalled, entry(&four, "Settled"), forgotten, entry(&four, "Settled")]);
    let wanted = format!(
        "\
{five}  Stalled  started 2027-01-01T10:00:00Z, ended 2027-01-01T10:00:09Z
  Model m: https://models.test/v5.onnx
    sha256 beef
  Comparison: agrees on 3 of 64
  ReplayFailed: too few

{four}  Settled (current)  started 2027-01-01T10:00:00Z
  Model m: https://models.test/v4.onnx

0a  Abandoned  started 2027-01-01T10:00:00Z
  Model old: address unknown
    sha256 f00d

{four}  Settled  started 2027-01-01T10:00:00Z
  Model m: https://models.test/v4.onnx
"
    );
    assert_eq!(history::describe(&server, &specs()), wanted);
}
