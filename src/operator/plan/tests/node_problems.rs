use jiff::SignedDuration;

use super::world::{RECOVER_AFTER, World};
use crate::api::{labels, reason};
use crate::operator::plan::NoticeKind;
use crate::operator::plan::observed::{Contact, Warning};

#[test]
fn a_sick_nodes_replica_leaves_traffic_at_once_and_its_node_only_after_the_replacement_serves() {
    let mut world = World::serving(3, Some(2));
    world.set_condition("n0", "KernelDeadlock", "True");
    world.run(1);
    assert_eq!(world.answering(), ["n1"]);
    world.run_until(|world| {
        let is_replaced = world.answering() == ["n1", "n2"];
        assert!(is_replaced || world.pods.iter().any(|pod| pod.view.node == "n0" && !pod.view.terminating));
        is_replaced
    });
    world.set_condition("n0", "KernelDeadlock", "False");
    world.run(2 * RECOVER_AFTER);
    assert_eq!((world.answering(), world.pods.len()), (vec!["n1", "n2"], 2), "nothing moves back");
    let moves: Vec<_> = world.notices.iter().filter(|notice| notice.kind == NoticeKind::Move).collect();
    assert!(matches!(moves[..], [only] if only.cause.reason == "KernelDeadlock"), "{moves:?}");
}

#[test]
fn a_condition_counts_once_it_has_lasted_and_an_unknown_one_never() {
    let mut world = World::serving(3, None);
    world.set_condition("n0", "MemoryPressure", "True");
    world.set_condition("n1", "SysctlChanged", "True");
    world.run(59);
    assert_eq!(world.answering(), ["n0", "n1", "n2"]);
    world.run(1);
    assert_eq!((world.answering(), world.pods_made), (vec!["n1", "n2"], 3));
}

#[test]
fn a_user_can_add_a_condition_and_ignore_a_default() {
    let mut world = World::serving(3, None);
    let rules = r#"[{"type": "GpuMissing", "status": "True", "unhealthyAfter": "5s"}, {"type": "KernelDeadlock", "ignore": true}]"#;
    world.edit(|spec| spec.node_problems.conditions = serde_json::from_str(rules).unwrap());
    world.set_condition("n0", "GpuMissing", "True");
    world.set_condition("n1", "KernelDeadlock", "True");
    world.run(5);
    assert_eq!(world.answering(), ["n1", "n2"]);
}

#[test]
fn kernel_events_count_when_they_repeat_and_are_forgotten_when_they_stop() {
    let mut world = World::serving(3, None);
    let warn = |world: &mut World, count| {
        let (first, last) = (world.now - SignedDuration::from_secs(5), world.now);
        world.host("n0").warnings.push(Warning {
            reason: "IOError".into(),
            message: String::new(),
            count,
            first,
            last,
        });
        world.run(1);
    };
    warn(&mut world, 2);
    assert_eq!(world.answering().len(), 3);
    warn(&mut world, 1);
    assert_eq!(world.answering(), ["n1", "n2"]);
    world.run(600 + RECOVER_AFTER);
    assert_eq!(world.answering().len(), 3);
}

#[test]
fn a_quarantine_outlasts_the_operator_and_doubles_with_a_relapse() {
    let mut world = World::serving(3, None);
    for term in [RECOVER_AFTER, 2 * RECOVER_AFTER] {
        world.set_condition("n0", "KernelDeadlock", "True");
        world.run(2);
        world.set_condition("n0", "KernelDeadlock", "False");
        world.run(5);
        world.restart_operator();
        world.run(term - 5);
        assert_eq!(world.answering(), ["n1", "n2"]);
        world.run(1);
        assert_eq!(world.answering().len(), 3);
    }
}

#[test]
fn a_new_pod_on_a_quarantined_node_never_enters_traffic() {
    let mut world = World::serving(3, None);
    world.set_condition("n0", "KernelDeadlock", "True");
    world.run(1);
    let now = world.now;
    world.pods.iter_mut().filter(|pod| pod.view.node == "n0").for_each(|pod| pod.terminate(now));
    for _ in 0..10 {
        world.run(1);
        assert_eq!(world.answering(), ["n1", "n2"]);
    }
    assert_eq!(world.pods.iter().filter(|pod| pod.view.ready).count(), 3);
}

#[test]
fn a_dead_node_is_replaced_long_before_kubernetes_notices_and_its_stuck_pod_blocks_no_rollout() {
    let mut world = World::serving(3, Some(2));
    world.set_power("n0", false);
    world.run(4);
    assert_eq!(world.quarantine("n0").unwrap().cause.reason, reason::UNREACHABLE);
    world.policy.image = "v2".into();
    world.set_model("second");
    world.run(30);
    assert!(world.holds(reason::UP_TO_DATE), "{:#?}", world.status());
    assert_eq!((world.answering(), world.outage), (vec!["n1", "n2"], 0));
}

#[test]
fn two_of_three_nodes_may_be_bad_but_not_all() {
    let mut world = World::serving(3, None);
    world.set_condition("n0", "KernelDeadlock", "True");
    world.set_condition("n1", "KernelDeadlock", "True");
    world.run(2);
    assert_eq!(world.answering(), ["n2"]);
    world.set_condition("n2", "KernelDeadlock", "True");
    world.run(2);
    assert_eq!(world.answering(), ["n2"]);
    assert_eq!(world.condition(reason::DEGRADED).reason, reason::TOO_MANY_BAD_NODES);
}

#[test]
fn a_fault_that_strikes_most_of_a_fleet_moves_nothing() {
    let mut world = World::serving(9, None);
    (0..4).for_each(|node| world.set_condition(&format!("n{node}"), "KernelDeadlock", "True"));
    world.run(5);
    assert_eq!(
        (world.answering().len(), world.condition(reason::DEGRADED).reason.as_str()),
        (9, reason::TOO_MANY_BAD_NODES)
    );
}

#[test]
fn the_last_replica_serves_on_its_sick_node_until_another_can() {
    let mut world = World::serving(2, Some(1));
    world.set_condition("n0", "KernelDeadlock", "True");
    world.run(15);
    assert_eq!((world.answering(), world.outage), (vec!["n1"], 0));
}

#[test]
fn blocked_probes_evict_nothing_and_hold_a_rollout_with_the_reason() {
    let mut world = World::serving(3, Some(2));
    world.probes_blocked = true;
    world.run(2);
    world.set_model("second");
    world.run(120);
    assert_eq!((world.answering(), world.pods_made), (vec!["n0", "n1"], 2));
    assert_eq!(world.condition(reason::RECONCILING).reason, reason::PROBES_BLOCKED);
    let (first_heard, now) = (&mut world.pods[0].probe, world.now);
    (first_heard.contact, first_heard.contact_since) = (Contact::Answering, now);
    assert!(world.make_plan().changes.replicas.iter().all(|change| change.notice.is_none()));
    world.probes_blocked = false;
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn with_no_replica_left_a_node_in_quarantine_is_better_than_none() {
    let mut world = World::serving(2, Some(1));
    world.edit(|spec| spec.node_problems.recover_after = None);
    world.set_condition("n0", "KernelDeadlock", "True");
    world.run(15);
    world.set_condition("n0", "KernelDeadlock", "False");
    world.set_power("n1", false);
    world.run(15);
    assert_eq!(world.answering(), ["n0"]);
}

#[test]
fn the_only_replica_is_replaced_however_many_nodes_look_bad() {
    let mut world = World::serving(6, Some(1));
    ["n4", "n5"].into_iter().for_each(|node| world.set_condition(node, "KernelDeadlock", "True"));
    world.set_power("n0", false);
    world.run(15);
    assert_eq!(world.answering(), ["n1"]);
}

#[test]
fn a_fault_that_visits_each_node_in_turn_never_leaves_one_replica_with_all_the_traffic() {
    for nodes in [3, 9] {
        let mut world = World::serving(nodes, None);
        world.edit(|spec| spec.node_problems.recover_after = None);
        for node in (0..nodes).map(|index| format!("n{index}")) {
            world.set_condition(&node, "NetworkUnavailable", "True");
            world.run(25);
            assert!(!world.answering().contains(&node.as_str()), "{node} is bad now");
            world.set_condition(&node, "NetworkUnavailable", "False");
            world.run(1);
            assert!(world.answering().len() >= nodes * 2 / 3, "{:?}", world.answering());
        }
    }
}

#[test]
fn a_node_that_is_clear_returns_when_fewer_than_half_serve() {
    let mut world = World::serving(3, None);
    world.edit(|spec| spec.node_problems.recover_after = None);
    world.set_condition("n0", "KernelDeadlock", "True");
    world.run(1);
    world.set_condition("n0", "KernelDeadlock", "False");
    world.run(5);
    assert_eq!(world.answering(), ["n1", "n2"]);
    world.host("n1").node.cordoned = true;
    world.run(1);
    assert_eq!(world.answering(), ["n0", "n2"]);
}

#[test]
fn an_annotation_ends_a_quarantine_once_and_only_on_a_node_that_is_clear() {
    let mut world = World::serving(6, None);
    ["n0", "n1"].into_iter().for_each(|node| world.set_condition(node, "KernelDeadlock", "True"));
    world.run(1);
    world.set_condition("n0", "KernelDeadlock", "False");
    world.run(1);
    world.touch(labels::END_QUARANTINE);
    world.run(1);
    assert!(world.quarantine("n0").is_none() && world.quarantine("n1").is_some());
    world.set_condition("n1", "KernelDeadlock", "False");
    world.run(5);
    assert!(world.quarantine("n1").is_some());
}

#[test]
fn a_report_that_keeps_changing_does_not_put_off_finding_a_silent_replica() {
    let mut world = World::serving(3, None);
    let silent_since = world.now;
    for second in 0..11 {
        world.now += SignedDuration::from_secs(1);
        let report = world.pods[0].probe.report.clone();
        world.pods[0].probe.record(Contact::Silent { host_down: false }, report, silent_since);
        for pod in &mut world.pods[1..] {
            let mut report = pod.process.status.clone();
            report.in_traffic = second % 2 == 0;
            pod.probe.record(Contact::Answering, Some(report), world.now);
        }
    }
    assert_eq!(world.make_plan().changes.out_of_traffic.len(), 1);
}
