use super::kubernetes::BAD_IMAGE;
use super::server::{BROKEN, HUGE, LARGE, MISSING, RESHAPED};
use super::world::World;
use crate::api::{Cause, Mode, Phase, reason};
use crate::operator::plan::observed::Crash;

fn nodes_that_tried(world: &World) -> usize {
    let revision = world.server.wanted_config().revision;
    world.pods.iter().filter(|pod| pod.process.tried.contains(&revision)).count()
}

fn all_serve(world: &World, revision: &str) -> bool {
    world
        .pods
        .iter()
        .all(|pod| pod.process.status.serving.as_ref().is_some_and(|serving| serving.revision == revision))
}

fn serving_revision(world: &World) -> String {
    world.status().serving_revision.clone().unwrap()
}

#[test]
fn a_new_model_goes_to_one_node_out_of_traffic_and_then_in_growing_waves_with_its_digest() {
    let mut world = World::serving(12, None);
    world.set_model("second");
    let mut reached = vec![0];
    while !world.holds(reason::RECONCILING) || reached.last() != Some(&12) {
        world.run(1);
        reached.push(nodes_that_tried(&world));
        if reached.ends_with(&[0, 1]) {
            assert_eq!(world.answering().len(), 11);
        }
        world.source_edition += u32::from(world.status().rollout.phase == Some(Phase::Spreading));
        assert!(reached.len() < 60);
    }
    reached.dedup();
    assert_eq!(reached, [0, 1, 2, 4, 7, 10, 12]);
    world.run(3);
    assert!(world.holds(reason::UP_TO_DATE));
    assert!(world.pods.iter().all(|pod| pod.process.status.serving == world.pods[0].process.status.serving));
    assert_eq!((world.pods_made, world.answering().len()), (12, 12));
}

#[test]
fn a_bad_model_stops_at_one_node_and_a_newer_spec_overtakes_it() {
    let cases = [
        (BROKEN, "InvalidModel"),
        (MISSING, "ModelNotFound"),
        (RESHAPED, "InterfaceChanged"),
        (HUGE, reason::OOM_KILLED),
    ];
    for (mode, (model, why)) in
        [Mode::DaemonSet, Mode::StaticPod].into_iter().flat_map(|mode| cases.map(|case| (mode, case)))
    {
        let mut world = World::new(3, None);
        world.set_mode(mode);
        let mut world = world.started();
        let good = serving_revision(&world);
        world.set_model(model);
        world.run(40);
        assert!(world.holds(reason::READY) && world.holds(reason::STALLED), "{model}: {:#?}", world.status());
        assert_eq!(world.condition(reason::STALLED).reason, why);
        assert!(nodes_that_tried(&world) <= 1 && all_serve(&world, &good), "{model}");
        assert_eq!((world.answering().len(), world.outage), (3, 0), "{model}");

        world.set_model("second");
        world.run(30);
        assert!(world.holds(reason::UP_TO_DATE) && !all_serve(&world, &good), "{model}");
    }
}

#[test]
fn a_pod_made_during_a_stall_gets_the_good_revision() {
    let mut world = World::serving(3, Some(2));
    world.set_model(BROKEN);
    world.run(15);
    world.config_map = None;
    world.set_condition("n1", "KernelDeadlock", "True");
    world.run(15);
    assert_eq!(world.answering(), ["n0", "n2"]);
    assert!(all_serve(&world, &serving_revision(&world)) && world.holds(reason::STALLED));
}

#[test]
fn an_interface_change_goes_ahead_once_it_is_allowed() {
    let mut world = World::serving(2, None);
    world.set_model(RESHAPED);
    world.run(15);
    assert!(world.status().message.contains("allowInterfaceChange"));
    world.edit(|spec| spec.rollout.allow_interface_change = true);
    world.run(20);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_model_that_fits_only_alone_rolls_by_unloading_one_replica_at_a_time() {
    let mut world = World::serving(3, None);
    world.set_model(LARGE);
    for _ in 0..60 {
        world.run(1);
        assert!(world.answering().len() >= 2);
    }
    assert!(world.holds(reason::UP_TO_DATE), "{:#?}", world.status());
    assert_eq!(world.pods.iter().filter(|pod| pod.view.crash.is_some()).count(), 1);
}

#[test]
fn a_lone_replica_is_not_unloaded_and_says_why() {
    let mut world = World::serving(1, None);
    world.set_model(LARGE);
    world.run(30);
    assert!(
        world.holds(reason::READY) && world.condition(reason::STALLED).message.contains("second replica")
    );
}

#[test]
fn a_full_disk_or_a_passing_fault_does_not_condemn_a_revision() {
    let mut world = World::serving(3, None);
    world.host("n0").disk_full = true;
    world.source_down = true;
    world.set_model("second");
    world.run(20);
    assert!(!world.holds(reason::STALLED) && world.answering().len() == 3, "{:#?}", world.status());
    world.source_down = false;
    world.run(20);
    assert_eq!(
        (world.status().updated_replicas, serving_revision(&world)),
        (2, world.server.wanted_config().revision)
    );
    world.host("n0").disk_full = false;
    world.run(5);
    assert!(world.holds(reason::UP_TO_DATE));
}

#[test]
fn a_first_model_that_fails_everywhere_blames_no_node() {
    let mut world = World::new(3, None);
    world.set_model(BROKEN);
    world.run(60);
    assert!(world.holds(reason::STALLED) && !world.holds(reason::READY));
    assert!(world.status().message.contains("node n0") && world.status().message.contains("the engine says"));
}

#[test]
fn a_pod_that_fails_is_tried_on_one_node_and_the_last_good_one_is_restored() {
    for mode in [Mode::DaemonSet, Mode::StaticPod] {
        let mut world = World::new(3, None);
        world.set_mode(mode);
        let mut world = world.started();
        world.policy.image = BAD_IMAGE.into();
        world.run(30);
        assert_eq!(world.condition(reason::STALLED).reason, reason::IMAGE_PULL_FAILED, "{mode:?}");
        assert!(world.pods.iter().all(|pod| pod.settings.image == "v1") && world.pods_made <= 5, "{mode:?}");
        assert_eq!((world.answering().len(), world.outage), (3, 0), "{mode:?}");
    }
}

#[test]
fn pods_get_a_new_secret_before_any_is_given_the_model_that_needs_it() {
    let mut world = World::serving(3, None);
    world.edit(|spec| spec.models[0].credentials_secret_name = Some("login".into()));
    let revision = world.server.wanted_config().revision;
    for _ in 0..60 {
        world.run(1);
        let mut given = world.pods.iter().filter(|pod| pod.process.tried.contains(&revision));
        assert!(given.all(|pod| pod.settings.credential_secrets.contains("login")));
    }
    assert!(world.holds(reason::UP_TO_DATE) && world.outage == 0);
}

#[test]
fn pods_ask_for_an_azure_identity_however_the_scheme_is_written() {
    let registries = [("oci://team.azurecr.io/m:v1", true), ("oci://gcr.io/team/m:v1", false)];
    let buckets = [("az://models/m", true), ("AZ://models/m", true), ("s3://models/m", false)];
    for (uri, asks) in buckets.into_iter().chain(registries) {
        let mut world = World::new(1, None);
        world.edit(|spec| (spec.models[0].uri, spec.models[0].workload_identity) = (uri.into(), true));
        world.run(1);
        assert_eq!(world.daemon_set.map(|pod| pod.azure_identity), Some(asks), "{uri}");
    }
}

#[test]
fn an_agent_that_cannot_write_the_config_holds_up_no_other_node() {
    let mut world = World::new(3, None);
    world.set_mode(Mode::StaticPod);
    let mut world = world.started();
    world.host("n0").disk_full = true;
    world.set_model("second");
    world.run(30);
    assert_eq!((world.status().updated_replicas, world.answering().len()), (2, 3));
    assert_eq!(world.condition(reason::RECONCILING).reason, "DiskFailure");
}

#[test]
fn retries_of_a_failed_pod_do_not_try_a_failed_model_again() {
    let mut world = World::serving(2, None);
    world.policy.image = BAD_IMAGE.into();
    world.run(10);
    world.set_model(BROKEN);
    world.run(400);
    assert_eq!(world.pods.iter().map(|pod| pod.process.tried.len()).sum::<usize>(), 2 + 1);
}

#[test]
fn a_replica_that_is_killed_once_while_loading_the_settled_revision_tries_again() {
    let mut world = World::serving(2, Some(1));
    world.edit(|spec| spec.replicas = Some(2));
    world.run_until(|world| world.pods.get(1).is_some_and(|pod| !pod.process.tried.is_empty()));
    world.pods[1].view.crash = Some(Crash { cause: Cause::new(reason::OOM_KILLED, ""), at: world.now });
    world.pods[1].process.restart();
    world.run(10);
    assert_eq!(world.answering(), ["n0"]);
    world.run(20);
    assert_eq!(world.answering(), ["n0", "n1"]);
}

#[test]
fn status_shows_each_phase_in_turn() {
    let mut world = World::serving(3, None);
    let mut phases = Vec::new();
    for model in ["second", BROKEN] {
        world.policy.image = format!("for-{model}");
        world.set_model(model);
        for _ in 0..60 {
            world.run(1);
            phases.extend(world.status().rollout.phase);
        }
    }
    phases.dedup();
    use Phase::*;
    assert_eq!(phases, [Pending, Canary, Spreading, Probation, Pending, Canary, Stalled]);
}

#[test]
fn a_fleet_too_large_for_one_batch_of_writes_starts() {
    let mut world = World::new(260, None);
    world.run(1);
    world.run_until(|world| world.holds(reason::UP_TO_DATE));
    assert_eq!(world.answering().len(), 260);
}

#[test]
fn a_node_that_refused_a_static_pod_has_its_old_one_back_before_another_goes_down() {
    let mut world = World::new(2, None);
    world.set_mode(Mode::StaticPod);
    let mut world = world.started();
    world.host("n1").disk_full = true;
    world.policy.image = "v2".into();
    world.run(30);
    assert!(world.pods.iter().all(|pod| pod.settings.image == "v1") && world.outage == 0);
}

#[test]
fn a_config_that_the_kubelet_misses_is_sent_again() {
    let mut world = World::serving(2, None);
    world.kubelet_misses_a_change = true;
    world.set_model("second");
    world.run(8);
    assert_eq!(nodes_that_tried(&world), 0);
    world.run(12);
    assert!(world.holds(reason::UP_TO_DATE));
}
