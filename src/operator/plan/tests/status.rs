//! Status must match the real state of the cluster.

use super::kubernetes::BAD_IMAGE;
use super::world::{RECOVER_AFTER, World};
use crate::api::{ModelReplicaStatus, reason};

fn replica<'a>(world: &'a World, node: &str) -> &'a ModelReplicaStatus {
    world.replicas.values().find(|replica| replica.spec.node == node).unwrap().status.as_ref().unwrap()
}

fn message(world: &World, node: &str) -> String {
    replica(world, node).message.clone().unwrap_or_default()
}

#[test]
fn a_node_that_is_off_is_never_called_clear_and_one_that_is_back_shows_when_its_quarantine_ends() {
    let mut world = World::serving(3, Some(2));
    world.set_power("n0", false);
    for _ in 0..120 {
        world.run(1);
        assert!(!message(&world, "n0").contains("clear"));
    }
    world.set_power("n0", true);
    world.run(1);
    let until = world.now + jiff::SignedDuration::from_secs(RECOVER_AFTER);
    assert!(
        message(&world, "n0").contains(&format!("in quarantine until {until}")),
        "{}",
        message(&world, "n0")
    );
}

#[test]
fn a_replica_that_stays_without_a_pod_is_reported_and_is_not_in_traffic() {
    let mut world = World::new(2, None);
    world.daemon_set_controller_stuck = true;
    world.run(35);
    assert_eq!(world.condition(reason::STALLED).reason, reason::POD_MISSING);
    assert_eq!(replica(&world, "n0").in_traffic, Some(false));
    world.daemon_set_controller_stuck = false;
    world.run(15);
    assert!(world.holds(reason::UP_TO_DATE) && replica(&world, "n0").in_traffic == Some(true));
}

#[test]
fn it_is_not_up_to_date_while_callers_are_answered_by_the_old_image() {
    let mut world = World::serving(1, None);
    world.host("n0").node.cordoned = true;
    world.daemon_set_controller_stuck = true;
    world.policy.image = BAD_IMAGE.into();
    world.run(5);
    assert!(world.holds(reason::READY) && !world.holds(reason::UP_TO_DATE));
    assert_eq!(world.status().wanted_image.as_deref(), Some(BAD_IMAGE));
}
