use serde_json::{Value, from_value, json};

use super::world::{NAME, World};
use crate::api::pod::daemon_template;
use crate::api::{Mode, PodSettings, labels, reason};

fn set_pod(world: &mut World, pod: Value) {
    world.edit(|spec| spec.pod = from_value(pod).unwrap());
}

fn all_options() -> Value {
    json!({"labels": {"cost-center": "42"}, "annotations": {"owner": "ann"}, "priorityClassName": "high"})
}

fn allow_all_options(world: &mut World) {
    let policy = &mut world.policy.static_pods;
    policy.label_keys = vec!["cost-center".into()];
    policy.annotation_keys = vec!["owner".into()];
    policy.priority_class_names = vec!["high".into()];
}

#[test]
fn options_replace_the_pods_with_no_outage_and_keep_the_revision() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        let mut world = World::new(2, None);
        world.set_mode(mode);
        if mode == Mode::StaticPod {
            allow_all_options(&mut world);
        }
        let mut world = world.started();
        let revision = world.wanted();
        set_pod(&mut world, all_options());
        world.run(60);
        assert!(world.holds(reason::UP_TO_DATE), "{:#?}", world.status());
        assert_eq!((world.pods.len(), world.outage, world.wanted()), (2, 0, revision));
        for pod in &world.pods {
            let template = json!(daemon_template("", NAME, &pod.settings));
            assert_eq!(template["metadata"]["labels"]["cost-center"], "42");
            assert_eq!(template["metadata"]["annotations"], json!({"owner": "ann"}));
            assert_eq!(template["spec"]["priorityClassName"], "high");
        }
    }
}

#[test]
fn empty_options_replace_no_pod() {
    let mut world = World::serving(2, None);
    set_pod(&mut world, json!({"labels": {}, "annotations": {}, "priorityClassName": ""}));
    world.run(20);
    assert_eq!(world.pods_made, 2);
}

#[test]
fn our_own_labels_and_annotations_win() {
    let settings = PodSettings {
        labels: [(labels::SERVER.into(), "other".into())].into(),
        annotations: [(labels::CONFIG.into(), "{}".into())].into(),
        ..Default::default()
    };
    let metadata = daemon_template("", NAME, &settings).metadata.unwrap();
    assert_eq!((metadata.labels.unwrap()[labels::SERVER].as_str(), metadata.annotations), (NAME, None));
}

#[test]
fn a_static_pod_gets_only_the_options_that_the_administrator_listed() {
    let mut world = World::new(2, None);
    world.set_mode(Mode::StaticPod);
    allow_all_options(&mut world);
    let mut world = world.started();
    for (pod, advice) in [
        (json!({"labels": {"owner": "ann"}}), "staticPods.labelKeys"),
        (json!({"annotations": {"cost-center": "42"}}), "staticPods.annotationKeys"),
        (json!({"priorityClassName": "system-node-critical"}), "staticPods.priorityClassNames"),
    ] {
        set_pod(&mut world, pod);
        world.run(20);
        let stalled = world.condition(reason::STALLED);
        assert_eq!(stalled.reason, reason::STATIC_PODS_NOT_ALLOWED);
        assert!(stalled.message.contains(advice), "{}", stalled.message);
        assert_eq!((world.pods_made, world.outage), (2, 0));
    }
}

#[test]
fn an_agent_that_would_ignore_the_options_is_not_given_the_pod() {
    let mut world = World::new(2, None);
    world.set_mode(Mode::StaticPod);
    allow_all_options(&mut world);
    set_pod(&mut world, all_options());
    world.agent_contract_version = 0;
    world.run(20);
    assert_eq!(world.pods_made, 0);
    assert!(json!(world.status()).to_string().contains(reason::WAITING_FOR_AGENT), "{:#?}", world.status());

    world.agent_contract_version = crate::contract::VERSION;
    world.run(60);
    assert_eq!(world.answering(), ["n0", "n1"]);
}

#[test]
fn expressions_select_nodes_as_node_affinity_does() {
    let expression =
        |operator, values: &[&str]| json!({"key": "line", "operator": operator, "values": values});
    for (expressions, nodes) in [
        (vec![expression("In", &["2", "test"])], vec!["n0", "n2"]),
        (vec![expression("NotIn", &["2", "test"])], vec!["n1", "n3"]),
        (vec![expression("Exists", &[])], vec!["n0", "n1", "n2"]),
        (vec![expression("DoesNotExist", &[])], vec!["n3"]),
        (vec![expression("Gt", &["2"])], vec!["n1"]),
        (vec![expression("Lt", &["10"])], vec!["n0"]),
        (vec![expression("Exists", &[]), expression("NotIn", &["2"])], vec!["n1", "n2"]),
    ] {
        let mut world = World::new(4, None);
        for (node, line) in [("n0", "2"), ("n1", "10"), ("n2", "test")] {
            world.host(node).node.labels.insert("line".into(), line.into());
        }
        world.edit(|spec| spec.node_expressions = from_value(json!(expressions)).unwrap());
        world.run(30);
        assert_eq!(world.answering(), nodes, "{expressions:?}");
    }
}
