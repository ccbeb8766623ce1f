//! Which replicas are introduced to which.

use std::collections::BTreeSet;

use super::world::World;
use crate::api::reason;
use crate::contract::Peers;

fn files(world: &World) -> Vec<Peers> {
    let texts = world.pods.iter().filter_map(|pod| pod.view.peers_annotation.as_deref());
    texts.map(|text| serde_json::from_str(text).unwrap()).collect()
}

#[test]
fn a_wave_draws_on_few_sources_and_each_knows_its_readers() {
    let mut world = World::serving(32, None);
    world.set_model("second");
    let readers = |world: &World| files(world).iter().filter(|file| !file.sources.is_empty()).count();
    world.run_until(|world| readers(world) == 8);
    let (sources, readers): (Vec<_>, Vec<_>) =
        files(&world).into_iter().partition(|file| file.sources.is_empty());
    let in_use = BTreeSet::from_iter(readers.iter().flat_map(|file| &file.sources).map(|peer| &peer.key));
    assert_eq!(in_use.len(), 3, "eight replicas have it, and one group of sources serves eight readers");
    assert!(sources.len() == 3 && sources.iter().all(|file| file.readers.len() == 8));
}

#[test]
fn a_canary_that_returns_to_the_previous_revision_is_introduced_to_replicas_that_have_it_cached() {
    let mut world = World::serving(3, None);
    world.set_model("second");
    world.run(30);
    assert!(world.holds(reason::UP_TO_DATE));
    world.set_model("first");
    let revision = world.server.wanted_config().revision;
    world.run_until(|world| files(world).iter().any(|file| file.revision == revision));
    assert!(files(&world).iter().any(|file| file.revision == revision && file.sources.len() == 2));
}

#[test]
fn an_introduction_that_a_kubelet_misses_is_sent_again_before_the_reader_gives_up() {
    let mut world = World::serving(3, None);
    world.kubelets_miss_readers = true;
    world.set_model("second");
    for served in [2, 3] {
        world.run_until(|world| world.pods.iter().any(|pod| pod.process.status.progress.is_some()));
        world.run(4);
        assert_eq!(world.nodes_with(&world.wanted()).len(), served, "{}", world.story);
    }
}

#[test]
fn a_reader_that_goes_on_waiting_causes_no_further_writes() {
    let mut world = World::serving(2, None);
    world.kubelets_miss_readers = true;
    world.set_model("second");
    world.run_until(|world| world.pods.iter().any(|pod| pod.process.status.progress.is_some()));
    world.writes = 0;
    for _ in 0..30 {
        world.pods.iter_mut().for_each(|pod| pod.refuses_readers = true);
        world.run(1);
    }
    assert_eq!(world.writes, 2, "one for the reader and one for its source\n{}", world.story);
}
