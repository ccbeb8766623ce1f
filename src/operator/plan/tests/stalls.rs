//! What makes a rollout stall when nothing fails outright, and what ends a stall.

use super::server::{BROKEN, HANGS, HUGE, LARGE, SLOW};
use super::world::World;
use crate::api::{Period, Phase, Quantity, reason};

fn loads(world: &World) -> usize {
    let revision = world.server.wanted_config().revision;
    world.pods.iter().flat_map(|pod| &pod.process.tried).filter(|tried| **tried == revision).count()
}

fn set_memory(world: &mut World, limit: &str) {
    world.edit(|spec| spec.resources.limits.memory = Some(Quantity(limit.into())));
}

/// One replica, stalled by a model that killed it.
fn crashed_on(model: &str) -> World {
    let mut world = World::new(2, Some(1));
    set_memory(&mut world, "100Mi");
    let mut world = world.started();
    world.set_model(model);
    world.run(30);
    assert_eq!(world.condition(reason::STALLED).reason, reason::OOM_KILLED);
    world.outage = 0;
    world
}

fn with_deadline(nodes: usize) -> World {
    let mut world = World::serving(nodes, None);
    world.edit(|spec| spec.rollout.deadline = Some(Period("30s".into())));
    world
}

#[test]
fn a_second_replica_serves_before_a_model_that_crashed_is_tried_again() {
    for (model, outcome) in [(LARGE, Phase::Probation), (HUGE, Phase::Stalled)] {
        let mut world = crashed_on(model);
        world.edit(|spec| spec.replicas = Some(2));
        world.run(90);
        assert_eq!((world.status().rollout.phase, world.outage), (Some(outcome), 0), "{model}");
        assert_eq!(world.answering().len(), 2);
    }
}

#[test]
fn a_new_image_does_not_retry_a_crash_on_the_only_replica() {
    let mut world = crashed_on(HUGE);
    world.policy.image = "v2".into();
    world.run(60);
    assert_eq!((world.status().rollout.phase, loads(&world), world.outage), (Some(Phase::Stalled), 0, 0));
}

#[test]
fn more_memory_retries_a_crash_beside_a_temporary_second_replica() {
    for (limit, outcome) in [("200Mi", Phase::Stalled), ("400Mi", Phase::Probation)] {
        let mut world = crashed_on(HUGE);
        set_memory(&mut world, limit);
        world.run_until(|world| world.status().rollout.phase == Some(Phase::Canary));
        world.run(60);
        assert_eq!((world.status().rollout.phase, world.outage), (Some(outcome), 0), "{limit}");
        assert_eq!(world.pods.len(), 1);
    }
}

#[test]
fn an_edit_that_cannot_mend_a_stall_leaves_it() {
    let mut world = World::serving(3, Some(2));
    world.set_model(BROKEN);
    world.run(20);
    world.edit(|spec| (spec.replicas, spec.service.port) = (Some(3), 80));
    world.run(30);
    assert_eq!((world.status().rollout.phase, loads(&world)), (Some(Phase::Stalled), 1));
}

#[test]
fn a_new_model_waits_for_a_replica_that_the_same_edit_adds() {
    let mut world = World::serving(2, Some(1));
    world.set_model(HUGE);
    world.edit(|spec| spec.replicas = Some(2));
    world.run(60);
    assert_eq!((world.status().rollout.phase, world.outage), (Some(Phase::Stalled), 0));
}

#[test]
fn a_check_that_never_ends_stalls_at_the_deadline_and_its_replica_returns() {
    let mut world = with_deadline(2);
    world.set_model(HANGS);
    world.run(30);
    assert!(world.holds(reason::RECONCILING) && world.answering().len() == 1);
    world.run(10);
    assert_eq!(
        (world.condition(reason::STALLED).reason.as_str(), world.answering().len()),
        (reason::DEADLINE_EXCEEDED, 2)
    );
    world.edit(|spec| spec.rollout.deadline = None);
    world.run(10);
    assert_eq!(loads(&world), 2);
}

#[test]
fn a_download_that_advances_is_not_late() {
    let mut world = with_deadline(2);
    world.set_model(SLOW);
    for _ in 0..220 {
        world.run(1);
        assert!(!world.holds(reason::STALLED));
    }
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_source_that_is_down_past_the_deadline_is_reported_and_waited_for() {
    let mut world = with_deadline(1);
    world.source_down = true;
    world.set_model("second");
    world.run(40);
    assert_eq!(world.condition(reason::STALLED).reason, reason::DEADLINE_EXCEEDED);
    world.source_down = false;
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_pod_that_never_answers_holds_up_a_rollout_only_for_a_while() {
    let mut world = World::serving(3, None);
    world.host("n0").crash_loop = true;
    world.set_model("second");
    world.run(150);
    assert_eq!(world.status().serving_revision, Some(world.wanted()));
}
