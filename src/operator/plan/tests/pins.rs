//! Which bytes each model has, and what its callers may rely on.

use super::kubernetes::OLD_IMAGE;
use super::server::{BROKEN, NUMBERED, RESHAPED};
use super::world::World;
use crate::api::{Phase, labels, reason};

/// The digest of a model, on which all replicas must agree.
fn digest(world: &World, name: &str) -> String {
    let models = world.pods.iter().flat_map(|pod| &pod.process.status.serving.as_ref().unwrap().models);
    let mut digests: Vec<_> = models.filter(|model| model.name == name).map(|model| &model.digest).collect();
    assert_eq!(digests.len(), world.pods.len());
    digests.dedup();
    assert_eq!(digests.len(), 1);
    digests[0].clone()
}

fn roll_out(world: &mut World) {
    world.run(1);
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_model_whose_entry_did_not_change_keeps_its_bytes_until_a_reload() {
    let mut world = World::serving(3, None);
    let first = digest(&world, "model");
    world.source_edition += 1;
    world.add_model("extra");
    roll_out(&mut world);
    assert_eq!(digest(&world, "model"), first);
    world.touch(labels::RELOAD);
    roll_out(&mut world);
    assert_ne!(digest(&world, "model"), first);
}

#[test]
fn a_layout_is_pinned_with_its_model() {
    let layouts = |world: &World| -> Vec<_> {
        let served = world.pods.iter().map(|pod| &pod.process.status.serving.as_ref().unwrap().models);
        served.map(|models| models.iter().find_map(|model| model.layout_digest.clone()).unwrap()).collect()
    };
    let mut world = World::serving(3, None);
    world.set_model(NUMBERED);
    roll_out(&mut world);
    let first = layouts(&world);
    world.source_edition += 1;
    world.add_model("extra");
    roll_out(&mut world);
    assert_eq!(layouts(&world), first);
    world.touch(labels::RELOAD);
    roll_out(&mut world);
    assert_ne!(layouts(&world), first);
}

#[test]
fn a_return_to_the_previous_spec_needs_no_source_and_gives_the_same_bytes() {
    let mut world = World::serving(3, None);
    let first = digest(&world, "model");
    for model in ["second", BROKEN] {
        world.set_model(model);
        world.run(30);
    }
    (world.source_edition, world.source_down) = (1, true);
    world.set_model("first");
    roll_out(&mut world);
    assert_eq!(digest(&world, "model"), first);
}

#[test]
fn the_interface_is_guarded_after_scaling_to_zero() {
    let mut world = World::serving(2, Some(1));
    world.edit(|spec| spec.replicas = Some(0));
    world.run(10);
    world.set_model(RESHAPED);
    world.edit(|spec| spec.replicas = Some(1));
    world.run(20);
    assert_eq!(
        (world.condition(reason::STALLED).reason.as_str(), world.answering().len()),
        ("InterfaceChanged", 1)
    );
}

#[test]
fn an_old_server_is_sent_no_field_that_it_lacks_and_baselines_are_learned_once_it_is_upgraded() {
    let mut world = World::new(1, None);
    world.policy.image = OLD_IMAGE.into();
    let mut world = world.started();
    let has_baseline =
        |world: &World| world.status().rollout.settled.as_ref().unwrap().pins[0].baseline.is_some();
    assert!(!has_baseline(&world));
    world.policy.image = "v1".into();
    roll_out(&mut world);
    assert!(has_baseline(&world));

    world.policy.image = OLD_IMAGE.into();
    roll_out(&mut world);
    world.set_model("second");
    world.run(1);
    let config = &world.replicas.values().next().unwrap().spec.config;
    assert!(config.keep_interface && config.baselines.is_empty());
}

#[test]
fn a_model_that_is_called_on_any_node_is_removed_only_once_it_is_idle_or_that_is_allowed() {
    let ways_on: [fn(&mut World); 2] = [
        |world| world.host("n2").called.clear(),
        |world| world.edit(|spec| spec.rollout.allow_interface_change = true),
    ];
    for go_on in ways_on {
        let mut world = World::new(3, None);
        world.add_model("extra");
        let mut world = world.started();
        world.host("n2").called.push("extra".into());
        world.remove_model("extra");
        world.run(30);
        assert_eq!(world.condition(reason::STALLED).reason, "ModelInUse");
        assert_eq!((digest(&world, "extra").is_empty(), world.answering().len()), (false, 3));
        go_on(&mut world);
        roll_out(&mut world);
    }
}

/// Removes from the status the fields that release 0.1.0 did not store.
fn as_released(world: &mut World) {
    let record = &mut world.server.status.as_mut().unwrap().rollout;
    (record.phase, record.previous, record.history) = (None, None, Vec::new());
    let settled = record.settled.iter_mut().flat_map(|settled| &mut settled.pins);
    for pin in settled.chain(record.candidate.iter_mut().flat_map(|candidate| &mut candidate.pins)) {
        (pin.entry, pin.baseline) = (None, None);
    }
    if let Some(candidate) = &mut record.candidate {
        (candidate.canary, candidate.progress, candidate.canary_passed) = (None, None, false);
        candidate.stall.iter_mut().for_each(|stall| stall.settings = "another fingerprint".into());
    }
    world.restart_operator();
}

#[test]
fn a_released_status_goes_on_from_each_phase_with_nothing_tried_twice() {
    for (model, phase) in [("second", Phase::Canary), ("second", Phase::Spreading), (BROKEN, Phase::Stalled)]
    {
        let mut world = World::new(4, None);
        world.add_model("extra");
        let mut world = world.started();
        let extra = digest(&world, "extra");
        world.set_model(model);
        world.run_until(|world| world.status().rollout.phase == Some(phase));
        as_released(&mut world);
        assert_eq!(world.status().rollout.phase, Some(phase));
        world.run(30);
        let loads: usize = world.pods.iter().map(|pod| pod.process.tried.len()).sum();
        assert_eq!(loads, if phase == Phase::Stalled { 4 + 1 } else { 4 + 4 }, "{phase:?}");

        world.source_edition += 1;
        world.set_model("third");
        roll_out(&mut world);
        assert_eq!(digest(&world, "extra"), extra, "{phase:?}");
    }
}
