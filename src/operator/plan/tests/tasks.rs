//! Models with a task: images that do not know tasks, and pinned labels.

use serde_json::json;

use super::kubernetes::IMAGE_BEFORE_TASKS;
use super::world::World;
use crate::api::reason;
use crate::contract::TaskName;

fn give_a_task(world: &mut World) {
    world.edit(|spec| {
        spec.models[0].task = Some(TaskName::ImageClassification);
        spec.models[0].labels = serde_json::from_value(json!({"path": "labels.txt"})).unwrap();
    });
}

#[test]
fn an_image_that_knows_no_tasks_neither_loads_nor_prefetches_one() {
    let mut world = World::new(2, None);
    world.policy.image = IMAGE_BEFORE_TASKS.into();
    let mut world = world.started();
    world.set_window(true);
    give_a_task(&mut world);
    world.run(20);
    assert_eq!(world.condition(reason::STALLED).reason, "ImageTooOld");
    let mut configs = world.replicas.values().map(|replica| &replica.spec.config).chain(&world.config_map);
    assert!(configs.all(|config| config.revision != world.wanted() && config.prefetch.is_none()));
    world.policy.image = "v1".into();
    world.run(300);
    assert!(world.holds(reason::UP_TO_DATE));
    assert!(world.replicas.values().all(|replica| replica.spec.config.min_contract_version == 2));
}

#[test]
fn every_replica_is_held_to_the_labels_that_the_canary_found() {
    let mut world = World::serving(3, None);
    give_a_task(&mut world);
    world.run(1);
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
    let pin = world.status().rollout.settled.as_ref().unwrap().pins[0].labels_sha256.clone();
    let mut labels = world.replicas.values().map(|replica| replica.spec.config.models[0].labels.as_ref());
    assert!(pin.is_some() && labels.all(|labels| labels.unwrap().sha256 == pin));
}
