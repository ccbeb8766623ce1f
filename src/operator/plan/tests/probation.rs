//! Revisions that are judged on real requests: before they serve, and after.

use super::server::{BRITTLE, CRASHES, INACCURATE, NAN};
use super::world::World;
use crate::api::{Mode, Outcome, Phase, Quantity, reason};
use crate::operator::plan::NoticeKind;

/// Three replicas that have just settled on `model`, and the revision before it.
fn on_probation(model: &str, mode: Mode) -> (World, String) {
    let mut world = World::new(3, None);
    world.set_mode(mode);
    let mut world = world.started();
    let good = world.wanted();
    world.set_model(model);
    world.run(20);
    assert!(world.phase() == Phase::Probation && world.holds(reason::UP_TO_DATE));
    (world, good)
}

#[test]
fn the_canary_is_a_replica_that_has_a_sample() {
    let mut world = World::serving(3, None);
    world.host("n2").called.push("model".into());
    world.set_model(NAN);
    for _ in 0..20 {
        world.run(1);
        assert!(world.nodes_with(&world.wanted()).is_empty());
    }
    assert!(
        world.condition(reason::STALLED).reason == "ReplayFailed"
            && world.status().message.contains("node n2")
    );
}

#[test]
fn with_no_sample_a_rollout_goes_on_and_says_so_unless_it_has_a_gate() {
    let mut world = World::serving(2, None);
    world.set_model("second");
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE) && world.status().message.contains("nothing was compared"));
    assert!(world.notices.iter().any(|notice| notice.cause.reason == "Compared"));

    world.edit(|spec| spec.rollout.replay.min_agreement = Some(0.9));
    world.set_model(INACCURATE);
    world.run(700);
    assert_eq!(
        (world.condition(reason::RECONCILING).reason.as_str(), world.answering().len()),
        ("WaitingForSample", 2)
    );
    world.host("n1").called.push("model".into());
    world.run(10);
    assert_eq!(world.condition(reason::STALLED).reason, "ReplayFailed");
    world.edit(|spec| spec.rollout.replay.min_agreement = Some(0.4));
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_failure_on_one_replicas_live_requests_rolls_every_replica_back() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        let (mut world, good) = on_probation(BRITTLE, mode);
        world.restart_operator();
        world.host("n1").rare_inputs = true;
        world.run(4);
        assert_eq!((world.nodes_with(&good).len(), world.outage), (3, 0));
        assert_eq!(world.condition(reason::STALLED).reason, "ProbationFailed");
        assert_eq!(world.status().rollout.history[0].outcome, Outcome::RolledBack);
        assert_eq!(world.config_map.unwrap().revision, good);
        assert_eq!(world.notices.iter().filter(|notice| notice.kind == NoticeKind::RolledBack).count(), 1);
    }
}

#[test]
fn a_probation_goes_on_while_a_later_revision_waits() {
    let (mut world, good) = on_probation(BRITTLE, Mode::DaemonSet);
    world.edit(|spec| spec.rollout.replay.min_agreement = Some(0.9));
    world.set_model("third");
    world.host("n1").rare_inputs = true;
    world.run(5);
    assert_eq!((world.nodes_with(&good).len(), world.phase()), (3, Phase::Pending));
}

#[test]
fn a_sick_node_cannot_undo_a_revision() {
    let (mut world, _) = on_probation(BRITTLE, Mode::DaemonSet);
    world.set_condition("n1", "KernelDeadlock", "True");
    world.run(1);
    world.host("n1").rare_inputs = true;
    world.run(5);
    world.host("n1").rare_inputs = false;
    world.set_condition("n1", "KernelDeadlock", "False");
    world.run(600);
    assert_eq!((world.phase(), world.nodes_with(&world.wanted()).len()), (Phase::Settled, 3));
}

#[test]
fn one_crash_is_forgiven_and_a_crash_on_a_second_node_is_not() {
    let (mut world, good) = on_probation(CRASHES, Mode::DaemonSet);
    let crash = |world: &mut World, node| {
        world.host(node).rare_inputs = true;
        world.run(1);
        world.host(node).rare_inputs = false;
        world.run(10);
    };
    crash(&mut world, "n0");
    assert!(world.holds(reason::UP_TO_DATE));
    crash(&mut world, "n1");
    assert_eq!((world.nodes_with(&good).len(), world.phase()), (3, Phase::Stalled));
    assert!(world.status().message.contains("crashed 2 times"));
}

#[test]
fn a_failure_during_a_hold_takes_the_revision_off_its_stage() {
    let mut world = World::serving(3, None);
    let good = world.wanted();
    world.set_stages(&["Manual"]);
    world.set_model(BRITTLE);
    world.run(20);
    world.host("n0").rare_inputs = true;
    world.run(4);
    assert_eq!((world.nodes_with(&good).len(), world.phase()), (3, Phase::Stalled));
}

#[test]
fn a_failed_probation_counts_when_it_is_heard_late_and_more_cpu_does_not_bring_the_model_back() {
    let (mut world, good) = on_probation(BRITTLE, Mode::DaemonSet);
    world.probes_blocked = true;
    world.host("n1").rare_inputs = true;
    world.run(700);
    world.probes_blocked = false;
    world.run(5);
    world.edit(|spec| spec.resources.requests.cpu = Some(Quantity("1".into())));
    world.run(60);
    assert_eq!((world.nodes_with(&good).len(), world.phase()), (3, Phase::Stalled));
    assert_eq!(world.status().rollout.history.len(), 2);
}

#[test]
fn pods_keep_the_previous_revisions_secret_and_so_their_caches_through_probation() {
    let mut world = World::new(2, None);
    world.edit(|spec| spec.models[0].credentials_secret_name = Some("old".into()));
    let mut world = world.started();
    world.set_model("second");
    world.run_until(|world| world.phase() == Phase::Probation);
    let pods = world.pods_made;
    world.run(500);
    assert_eq!(world.pods_made, pods);
    world.run(200);
    assert!(world.pods.iter().all(|pod| pod.settings.former_secrets.is_empty()));
}
