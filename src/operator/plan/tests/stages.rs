//! Stages, windows and rollbacks.

use super::kubernetes::OLD_IMAGE;
use super::server::{BROKEN, MISSING};
use super::world::World;
use crate::api::{Mode, Outcome, Phase, labels, reason};

fn waits_for(world: &World) -> &str {
    assert!(world.holds(reason::RECONCILING) && !world.holds(reason::STALLED), "{:#?}", world.status());
    &world.condition(reason::RECONCILING).reason
}

fn digests(world: &World) -> Vec<String> {
    world
        .pods
        .iter()
        .map(|pod| pod.process.status.serving.as_ref().unwrap().models[0].digest.clone())
        .collect()
}

#[test]
fn each_stage_holds_for_its_time_or_until_it_is_promoted_and_is_never_late() {
    let mut world = World::serving(4, None);
    world.set_stages(&["30s", "Manual"]);
    world.set_model("second");
    let revision = world.wanted();
    world.run(25);
    assert_eq!((world.nodes_with(&revision), waits_for(&world)), (vec!["n0"], reason::HOLDING));
    world.run(1000);
    assert_eq!((world.nodes_with(&revision), waits_for(&world)), (vec!["n0", "n1"], reason::HOLDING));
    assert!(world.status().message.contains(&format!("{revision}/2")));
    world.annotate(labels::PROMOTE, format!("{revision}/1"));
    world.run(10);
    assert_eq!(world.phase(), Phase::Holding);
    world.annotate(labels::PROMOTE, revision.clone());
    world.run(15);
    assert!(world.holds(reason::UP_TO_DATE) && world.outage == 0);
}

#[test]
fn a_hold_outlasts_an_upgrade_and_new_pods_get_their_nodes_revision() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        let mut world = World::new(3, None);
        world.set_mode(mode);
        let mut world = world.started();
        let old = world.wanted();
        world.set_stages(&["Manual"]);
        world.set_model("second");
        world.run(15);
        world.policy.image = "v2".into();
        world.restart_operator();
        world.run(60);
        assert!(world.pods.iter().all(|pod| pod.settings.image == "v2"), "{mode:?}");
        assert_eq!(
            (world.nodes_with(&world.wanted()), world.nodes_with(&old)),
            (vec!["n0"], vec!["n1", "n2"])
        );
        assert_eq!((waits_for(&world), world.outage), (reason::HOLDING, 0));
    }
}

#[test]
fn a_stage_that_selects_no_replica_still_holds() {
    let mut world = World::serving(2, None);
    world.set_stages(&["Manual"]);
    world.edit(|spec| spec.rollout.stages[0].node_selector = [("name".into(), "typo".into())].into());
    world.set_model("second");
    world.run(30);
    assert!(
        world.nodes_with(&world.wanted()).is_empty() && world.status().message.contains("no healthy replica")
    );
    world.annotate(labels::PROMOTE, world.wanted());
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
}

/// At the start of the 90 s in which the window is closed.
fn with_window_just_closed(nodes: usize) -> World {
    let mut world = World::serving(nodes, None);
    world.set_window(true);
    world.run((150 - world.now.as_second() % 120) % 120);
    world
}

#[test]
fn every_node_downloads_at_once_and_swaps_in_the_window_to_the_bytes_that_it_downloaded() {
    let mut world = with_window_just_closed(3);
    world.set_model("second");
    world.run(10);
    assert_eq!(waits_for(&world), reason::WAITING_FOR_WINDOW);
    assert!(world.status().message.contains("3 of 3 replicas have downloaded it"));
    (world.source_edition, world.source_down) = (1, true);
    world.run(79);
    assert!(world.nodes_with(&world.wanted()).is_empty() && world.answering().len() == 3);
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_wrong_address_shows_before_the_window_opens() {
    let mut world = with_window_just_closed(2);
    world.set_model(MISSING);
    world.run(5);
    assert_eq!(world.condition(reason::STALLED).reason, "ModelNotFound");
}

#[test]
fn a_rollout_that_outlasts_its_window_goes_on_in_the_next() {
    let mut world = with_window_just_closed(6);
    world.run(90 + 24);
    world.set_model("second");
    world.run(30);
    let reached = world.nodes_with(&world.wanted()).len();
    assert!((1..6).contains(&reached), "{}", world.story);
    assert_eq!((world.phase(), waits_for(&world)), (Phase::Holding, reason::WAITING_FOR_WINDOW));
    world.run(90);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_spec_that_an_old_image_cannot_honour_waits_whole() {
    let mut world = World::new(2, None);
    world.policy.image = OLD_IMAGE.into();
    let mut world = world.started();
    world.edit(|spec| {
        (spec.rollout.replay.min_agreement, spec.rollout.replay.requests) = (Some(0.9), Some(8))
    });
    world.set_model("second");
    world.run(20);
    assert_eq!(world.condition(reason::STALLED).reason, "ImageTooOld");
    let mut configs = world.replicas.values().map(|replica| &replica.spec.config).chain(&world.config_map);
    assert!(configs.all(|config| config.revision != world.wanted() && config.replay == Default::default()));
    world.host("n0").called.push("model".into());
    world.policy.image = "v1".into();
    world.run(60);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn undo_returns_to_any_settled_revision_with_its_bytes_and_waits_for_nothing() {
    let mut world = World::serving(3, None);
    let (first, bytes) = (world.wanted(), digests(&world));
    for model in ["second", "third"].into_iter().chain([BROKEN; 1]) {
        world.set_model(model);
        world.run(20);
    }
    let outcomes: Vec<_> = world.status().rollout.history.iter().map(|entry| entry.outcome).collect();
    assert_eq!(outcomes, [Outcome::Stalled, Outcome::Settled, Outcome::Settled, Outcome::Settled]);

    world.set_stages(&["Manual"]);
    world.set_window(true);
    world.run((150 - world.now.as_second() % 120) % 120);
    (world.source_edition, world.source_down) = (1, true);
    world.undo_to(&first);
    world.run(12);
    assert_eq!((world.phase(), digests(&world)), (Phase::Settled, bytes));

    // Returning to a revision that was undone is not a rollback, so it goes through its stages again.
    world.set_model("third");
    world.run(200);
    assert_eq!(world.nodes_with(&world.wanted()), ["n0"]);
}

#[test]
fn the_history_keeps_ten_rollouts_and_always_the_ways_back() {
    let mut world = World::serving(1, None);
    world.set_model("second");
    world.run(10);
    for attempt in 0..12 {
        world.set_model(&format!("{BROKEN}-{attempt}"));
        world.run(5);
    }
    let history = &world.status().rollout.history;
    let settled = history.iter().filter(|entry| entry.outcome == Outcome::Settled).count();
    assert_eq!((history.len(), settled, world.revisions.specs.len()), (10, 2, 10));
    assert!(!serde_json::to_string(world.status()).unwrap().contains("store.example"));
}

#[test]
fn a_stage_whose_node_is_away_waits_for_it_and_then_holds_for_its_whole_time() {
    let mut world = World::serving(3, None);
    world.set_stages(&["30s"]);
    world.host("n0").node.cordoned = true;
    world.set_model("second");
    world.run(100);
    assert!(world.nodes_with(&world.wanted()).is_empty());
    world.host("n0").node.cordoned = false;
    world.run(30);
    assert_eq!(world.nodes_with(&world.wanted()), ["n0"]);
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_node_that_missed_the_window_waits_for_the_next() {
    let mut world = with_window_just_closed(3);
    let old = world.wanted();
    world.set_model("second");
    world.run(70);
    world.set_power("n2", false);
    world.run(50);
    // It was only cut off, so its server has gone on serving.
    world.host("n2").off_since = None;
    world.run(80);
    assert_eq!((world.nodes_with(&old), waits_for(&world)), (vec!["n2"], reason::WAITING_FOR_WINDOW));
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn callers_who_return_to_a_removed_model_during_a_hold_stop_the_next_stage() {
    let mut world = World::new(2, None);
    world.add_model("extra");
    let mut world = world.started();
    world.set_stages(&["20s"]);
    world.remove_model("extra");
    world.run(15);
    world.host("n1").called.push("extra".into());
    world.run(30);
    assert_eq!(
        (world.nodes_with(&world.wanted()), world.condition(reason::STALLED).reason.as_str()),
        (vec!["n0"], "ModelInUse")
    );
}
