use super::world::World;
use crate::api::{Mode, Quantity, reason};
use crate::operator::plan::observed::{Admission, Taint};

#[test]
fn replicas_spread_over_zones_and_stay_put_when_scaled() {
    let mut world = World::new(4, Some(2));
    for (node, zone) in [("n0", "a"), ("n1", "a"), ("n2", "b"), ("n3", "b")] {
        world.host(node).node.labels.insert("topology.kubernetes.io/zone".into(), zone.into());
    }
    let mut world = world.started();
    assert_eq!(world.answering(), ["n0", "n2"]);

    world.edit(|spec| spec.replicas = Some(3));
    world.run(10);
    world.edit(|spec| spec.replicas = Some(2));
    world.run(10);
    assert_eq!((world.answering(), world.pods_made, world.outage), (vec!["n0", "n2"], 3, 0));
}

#[test]
fn a_node_without_room_or_with_a_taint_gets_no_replica_and_status_says_why() {
    let mut world = World::new(3, Some(2));
    world.host("n0").node.allocatable.bytes = 1 << 20;
    world.host("n1").node.taints.push(Taint {
        key: "gpu".into(),
        value: String::new(),
        effect: "NoSchedule".into(),
    });
    world.run(10);
    assert_eq!(world.answering(), ["n2"]);
    assert_eq!(world.condition(reason::DEGRADED).reason, reason::NO_ROOM);

    world.edit(|spec| {
        spec.tolerations = serde_json::from_str(r#"[{"key": "gpu", "operator": "Exists"}]"#).unwrap()
    });
    world.run(20);
    assert_eq!(world.answering(), ["n1", "n2"]);
}

#[test]
fn a_change_of_selector_moves_the_replicas_with_no_outage() {
    let mut world = World::new(2, None);
    world.host("n0").node.labels.insert("site".into(), "old".into());
    world.host("n1").node.labels.insert("site".into(), "new".into());
    world.edit(|spec| spec.node_selector = [("site".into(), "old".into())].into());
    let mut world = world.started();
    world.edit(|spec| spec.node_selector = [("site".into(), "new".into())].into());
    world.run(15);
    assert_eq!((world.answering(), world.replicas.len(), world.outage), (vec!["n1"], 1, 0));
}

#[test]
fn a_static_pod_that_its_namespace_would_refuse_is_never_started() {
    let mut world = World::new(2, None);
    world.set_mode(Mode::StaticPod);
    world.admission = Admission::Refused("violates PodSecurity".into());
    world.run(10);
    assert_eq!((world.pods_made, world.condition(reason::STALLED).reason.as_str()), (0, reason::POD_REFUSED));
}

#[test]
fn changing_mode_in_either_direction_loses_no_second() {
    let mut world = World::serving(3, None);
    for mode in [Mode::StaticPod, Mode::DaemonSet] {
        world.set_mode(mode);
        world.run(60);
        assert!(
            world.holds(reason::UP_TO_DATE) && world.pods.iter().all(|pod| pod.view.mode == mode),
            "{mode:?}"
        );
    }
    assert_eq!((world.pods.len(), world.outage), (3, 0));
}

#[test]
fn pods_that_do_not_fit_beside_the_old_ones_replace_them_one_node_at_a_time() {
    let mut world = World::new(3, None);
    world.edit(|spec| spec.resources.limits.memory = Some(Quantity("600Mi".into())));
    let mut world = world.started();
    world.policy.image = "v2".into();
    for _ in 0..60 {
        world.run(1);
        assert!(world.answering().len() >= 2);
    }
    assert!(world.holds(reason::UP_TO_DATE), "{:#?}", world.status());
}

#[test]
fn a_static_pod_of_a_deleted_server_leaves_the_service_of_one_with_the_same_name() {
    let mut world = World::new(2, None);
    world.server.metadata.uid = Some("new".into());
    world.set_mode(Mode::StaticPod);
    let mut world = world.started();
    world.pods[0].view.owner = Some("new".into());
    assert_eq!(world.make_plan().changes.out_of_traffic, []);

    world.pods[1].view.owner = Some("deleted".into());
    let plan = world.make_plan();
    assert_eq!(plan.changes.out_of_traffic, [(&world.pods[1].view).into()]);
    assert_eq!(plan.status.ready_replicas, 1);
}
