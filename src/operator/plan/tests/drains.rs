use k8s_openapi::api::core::v1::Pod;
use serde_json::{from_value, json};

use super::world::World;
use crate::api::{Mode, Period, labels, reason};
use crate::operator::plan::observed::Taint;

fn has_pod(world: &World, node: &str) -> bool {
    world.pods.iter().any(|pod| pod.view.node == node)
}

fn guard_warnings(world: &World) -> usize {
    world.notices.iter().filter(|notice| notice.cause.reason == reason::GUARD_MISSING).count()
}

#[test]
fn a_drain_returns_once_the_replacement_serves_and_the_old_pod_has_ended() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        let mut world = World::new(2, Some(1));
        world.set_mode(mode);
        let mut world = world.started();
        assert_eq!(world.guards.working(), ["n0"]);

        world.host("n1").crash_loop = true;
        world.drain("n0");
        world.run(60);
        assert!(world.drain_waits("n0"), "{mode:?}");
        world.host("n1").crash_loop = false;
        world.run_until(|world| !world.drain_waits("n0"));
        assert_eq!((world.answering(), world.guards.working(), world.outage), (vec!["n1"], vec!["n1"], 0));
        assert!(!has_pod(&world, "n0"), "{mode:?}");
    }
}

#[test]
fn a_drain_waits_for_the_replacements_guard_but_not_for_one_that_does_not_start() {
    let mut world = World::serving(2, Some(1));
    world.guards.kubelets_are_slow = true;
    world.drain("n0");
    world.run_until(|world| !has_pod(world, "n0"));
    assert!(world.drain_waits("n0"));
    world.run_until(|world| !world.drain_waits("n0"));
    assert_eq!(world.condition(reason::GUARDED).reason, reason::GUARD_MISSING);
}

#[test]
fn the_only_replica_holds_a_drain_until_the_timeout_and_is_guarded_again_after_the_cordon() {
    let mut world = World::new(1, Some(1));
    world.edit(|spec| spec.drain_timeout = Some(Period("40s".into())));
    let mut world = world.started();
    world.drain("n0");
    world.run(39);
    assert!(world.drain_waits("n0"));
    world.run(20);
    assert_eq!((world.guards.pods.len(), world.outage), (0, 0));
    assert_eq!(world.condition(reason::GUARDED).reason, reason::GUARD_MISSING);
    world.host("n0").node.cordoned = false;
    world.run_until(|world| world.guards.working() == ["n0"] && world.holds(reason::GUARDED));
}

#[test]
fn with_no_spare_node_a_drain_returns_soon_after_the_other_replicas_have_the_traffic() {
    let mut world = World::serving(2, Some(2));
    world.drain("n0");
    world.run(5);
    assert_eq!((world.answering(), world.drain_waits("n0")), (vec!["n1"], true));
    world.run(5);
    assert!(!world.drain_waits("n0"));

    world.drain("n1");
    world.run(60);
    assert!(world.drain_waits("n1"), "it has the last replica in traffic");
}

#[test]
fn the_drain_of_a_dead_node_does_not_wait_for_its_kubelet() {
    let mut world = World::serving(3, Some(2));
    world.set_power("n0", false);
    world.drain("n0");
    world.run_until(|world| !world.drain_waits("n0"));
}

#[test]
fn an_eviction_that_is_seen_before_its_cordon_still_waits() {
    let mut world = World::serving(1, Some(1));
    world.guards.evict("n0", world.now);
    world.run(2);
    world.drain("n0");
    world.run(30);
    assert!(world.drain_waits("n0"));
}

#[test]
fn a_guard_that_is_deleted_without_a_drain_is_replaced_and_the_replica_stays() {
    let mut world = World::serving(2, Some(1));
    world.guards.evict("n0", world.now);
    world.run(10);
    assert_eq!((world.guards.working(), world.guards.pods.len(), world.pods_made), (vec!["n0"], 1, 1));
}

#[test]
fn a_node_autoscalers_taint_moves_a_replica_that_tolerates_every_taint() {
    for key in ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"] {
        let mut world = World::new(2, Some(1));
        world.edit(|spec| spec.tolerations = from_value(json!([{"operator": "Exists"}])).unwrap());
        let mut world = world.started();
        let taint = Taint { key: key.into(), value: String::new(), effect: "NoSchedule".into() };
        world.host("n0").node.taints.push(taint);
        world.guards.evict("n0", world.now);
        world.run_until(|world| !world.drain_waits("n0"));
        assert_eq!((world.answering(), has_pod(&world, "n0"), world.outage), (vec!["n1"], false, 0), "{key}");
    }
}

#[test]
fn a_server_on_every_node_has_no_guards_and_nor_has_one_with_a_timeout_of_zero() {
    let mut world = World::serving(3, None);
    assert_eq!((world.guards.made, world.status().condition(reason::GUARDED)), (0, None));
    world.edit(|spec| spec.replicas = Some(2));
    world.run(15);
    assert_eq!(world.guards.working(), world.answering());
    world.edit(|spec| spec.drain_timeout = Some(Period("0s".into())));
    world.run(1);
    assert_eq!((world.guards.pods.len(), world.status().condition(reason::GUARDED)), (0, None));
}

#[test]
fn a_refused_guard_is_reported_once_and_retried_twice_a_minute_and_stalls_nothing() {
    let mut world = World::new(2, Some(1));
    world.guards.refused_with = Some("exceeded quota");
    world.run(30);
    assert!(world.holds(reason::UP_TO_DATE) && !world.holds(reason::DEGRADED));
    assert!(!world.holds(reason::GUARDED) && world.status().message.contains("exceeded quota"));
    world.writes = 0;
    world.run(60);
    assert_eq!((world.writes, guard_warnings(&world)), (2, 1));

    world.guards.refused_with = None;
    world.run_until(|world| world.holds(reason::GUARDED));
}

#[test]
fn a_guard_that_the_kubelet_refuses_is_not_replaced_in_a_loop() {
    let mut world = World::new(1, Some(1));
    world.guards.kubelets_refuse = true;
    world.run(80);
    assert_eq!(world.guards.made, 3);
    assert!(world.status().message.contains("the kubelet refused"));
    world.guards.kubelets_refuse = false;
    world.run_until(|world| world.holds(reason::GUARDED));
}

#[test]
fn guards_come_after_the_replicas_pods_and_give_way_when_a_quota_refuses_one() {
    let mut world = World::new(3, Some(2));
    world.daemon_set_controller_stuck = true;
    world.run(10);
    assert_eq!(world.guards.made, 0);
    world.daemon_set_controller_stuck = false;
    let mut world = world.started();

    (world.daemon_set_controller_stuck, world.guards.replica_lacks_quota) = (true, true);
    world.drain("n0");
    world.run(10);
    assert_eq!((world.guards.pods.len(), world.drain_waits("n0")), (1, true));
    world.run(30);
    assert_eq!((world.guards.pods.len(), guard_warnings(&world)), (0, 1));
}

#[test]
fn a_guard_gives_up_the_nodes_last_pod_slot() {
    let mut world = World::serving(1, Some(1));
    world.host("n0").node.allocatable.pods = 2;
    world.policy.image = "v2".into();
    world.run_until(|world| world.pods.len() == 2);
    assert_eq!(world.guards.pods.len(), 0);
    world.run(30);
    assert!(world.holds(reason::UP_TO_DATE) && world.holds(reason::GUARDED));

    world.host("n0").node.allocatable.pods = 1;
    world.run(5);
    assert!(world.guards.pods.is_empty() && world.status().message.contains("as many pods as it may"));
    assert_eq!(world.outage, 0);
}

#[test]
fn an_upgrade_replaces_the_guards_with_no_gap_and_leaves_the_replicas_alone() {
    let mut world = World::serving(2, Some(1));
    world.policy.guard_image = "v2".into();
    world.restart_operator();
    for _ in 0..5 {
        world.run(1);
        assert!(!world.guards.working().is_empty() && world.holds(reason::GUARDED));
    }
    assert_eq!((world.guards.made, world.guards.pods.len(), world.pods_made), (2, 1, 1));
}

#[test]
fn a_guard_follows_the_spec_and_is_not_selected_as_a_replica() {
    let mut world = World::new(1, Some(1));
    world.server.metadata.uid = Some("uid".into());
    world.host("n0").node.labels.insert("node.kubernetes.io/instance-type".into(), "large".into());
    world.edit(|spec| {
        spec.pod = from_value(json!({"labels": {"cost-center": "42"}, "priorityClassName": "high"})).unwrap();
        let keys = [Some("gpu"), Some("karpenter.sh/disrupted"), None];
        spec.tolerations =
            from_value(keys.map(|key| json!({"key": key, "operator": "Exists"})).into()).unwrap();
        spec.node_expressions = from_value(json!([{"key": "name", "operator": "Exists"}])).unwrap();
    });
    let world = world.started();
    let (guard, settings) = &world.guards.pods[0];
    let pod: Pod = from_value(settings.pod(&world.server, &guard.name, &guard.node)).unwrap();
    let (all_labels, spec) = (pod.metadata.labels.unwrap(), pod.spec.unwrap());
    assert!(all_labels["cost-center"] == "42" && !all_labels.contains_key(labels::SERVER));
    assert_eq!(spec.priority_class_name.as_deref(), Some("high"));
    assert_eq!(
        json!(spec.tolerations),
        json!([{"key": "gpu", "operator": "Exists"}, {"operator": "Exists", "effect": "NoExecute"}])
    );
    assert_eq!(json!(spec.node_selector), json!({"node.kubernetes.io/instance-type": "large"}));
    assert!(spec.affinity.unwrap().node_affinity.is_some());
    assert_eq!(world.status().selector, "modelet.dev/server=m,modelet.dev/traffic=on");
}
