use serde_json::json;

use super::world::{NAME, World};
use crate::api::pod::daemon_template;
use crate::api::{Mode, PodSettings, ServiceTraffic, reason};

fn label(world: &mut World, node: &str, os: &str, architecture: &str) {
    let labels = [("kubernetes.io/os", os), ("kubernetes.io/arch", architecture)];
    world.host(node).node.labels.extend(labels.map(|(key, value)| (key.into(), value.into())));
}

fn mixed_cluster(replicas: Option<i32>) -> World {
    let mut world = World::new(4, replicas);
    world.policy.architectures = vec!["amd64".into(), "arm64".into()];
    label(&mut world, "n0", "windows", "amd64");
    label(&mut world, "n1", "linux", "s390x");
    label(&mut world, "n2", "linux", "amd64");
    label(&mut world, "n3", "linux", "arm64");
    world
}

#[test]
fn a_node_that_cannot_run_the_image_is_not_selected() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        for replicas in [None, Some(2)] {
            let mut world = mixed_cluster(replicas);
            world.set_mode(mode);
            let world = world.started();
            assert_eq!((world.answering(), world.pods_made, world.replicas.len()), (vec!["n2", "n3"], 2, 2));
            assert!(!world.holds(reason::DEGRADED), "{:#?}", world.status());
        }
    }
}

#[test]
fn a_selector_that_fits_only_such_a_node_says_why() {
    for (node, why) in [("n0", "runs windows"), ("n1", "image.architectures has only amd64, arm64")] {
        let mut world = mixed_cluster(None);
        world.edit(|spec| spec.node_selector = [("name".into(), node.into())].into());
        world.run(10);
        let stalled = world.condition(reason::STALLED);
        assert_eq!(stalled.reason, reason::NO_MATCHING_NODES);
        assert!(stalled.message.contains(why), "{}", stalled.message);
    }
}

fn user(pod: &PodSettings) -> Option<i64> {
    json!(daemon_template("", NAME, pod))["spec"]["securityContext"]["runAsUser"].as_i64()
}

#[test]
fn a_pod_with_a_fixed_user_keeps_it_until_something_else_replaces_the_pod() {
    let mut world = World::serving(2, None);
    assert!(world.pods.iter().all(|pod| user(&pod.settings).is_none()));

    // As release 0.1.0 left things.
    let fixed = PodSettings { any_user: false, ..world.daemon_set.clone().unwrap() };
    for pod in &mut world.pods {
        (pod.settings, pod.view.hash) = (fixed.clone(), fixed.hash());
    }
    let record = &mut world.server.status.as_mut().unwrap().rollout;
    record.pod_target.as_mut().unwrap().hash = fixed.hash();
    record.settled_pod = Some(fixed.clone());
    world.daemon_set = Some(fixed);

    world.set_model("second");
    world.run(60);
    assert!(world.holds(reason::UP_TO_DATE), "{:#?}", world.status());
    assert_eq!((world.pods_made, world.daemon_set.as_ref().and_then(user)), (2, Some(65532)));

    world.policy.image = "v2".into();
    world.run(60);
    assert_eq!((world.pods_made, world.outage), (4, 0));
    assert!(world.pods.iter().all(|pod| user(&pod.settings).is_none()));
}

fn set_plugin_down(world: &mut World, node: &str, is_down: bool) {
    world.host(node).node.network_plugin_down = is_down;
    world.set_condition(node, "NetworkUnavailable", if is_down { "True" } else { "False" });
}

#[test]
fn an_upgrade_of_the_network_plugin_moves_nothing() {
    let mut world = World::serving(3, Some(2));
    let before = world.answering().join(" ");
    for node in ["n0", "n1", "n2"] {
        set_plugin_down(&mut world, node, true);
        world.run(90);
        assert_eq!((world.answering().join(" "), world.quarantine(node)), (before.clone(), None));
        set_plugin_down(&mut world, node, false);
    }
    assert_eq!(world.pods_made, 2);
}

#[test]
fn a_network_plugin_that_stays_down_makes_its_node_bad() {
    let mut world = World::serving(3, None);
    set_plugin_down(&mut world, "n0", true);
    world.run(125);
    assert_eq!(world.answering(), ["n1", "n2"]);
}

#[test]
fn a_swap_cuts_off_no_node_whose_clients_can_use_no_other() {
    let mut world = World::serving(3, None);
    world.edit(|spec| spec.service.traffic = ServiceTraffic::OnlySameNode);
    world.set_model("second");
    for _ in 0..40 {
        world.run(1);
        assert_eq!(world.answering(), ["n0", "n1", "n2"]);
    }
    assert_eq!(world.nodes_with(&world.wanted()), ["n0", "n1", "n2"]);
}
