//! Random histories of faults, edits and operator restarts. `PROPTEST_CASES` sets how many.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::kubernetes::BAD_IMAGE;
use super::server::{BRITTLE, BROKEN, CRASHES, HANGS, HUGE, LARGE, MISSING, NAN, RESHAPED};
use super::world::{RECOVER_AFTER, World};
use crate::api::{Mode, Period, Phase, labels, reason};

const MOST_NODES: usize = 5;
const STAGES: &[&[&str]] = &[&[], &["Manual"], &["5s"], &["5s", "Manual"]];
const LONGEST_QUARANTINE: i64 = 32 * RECOVER_AFTER;

#[derive(Clone, Debug)]
enum Event {
    Deadlock(usize, bool),
    NetworkDown(usize, bool),
    Power(usize, bool),
    Cordon(usize, bool),
    Drain(usize),
    DeleteGuard(usize),
    RefuseGuards(bool),
    DiskFull(usize, bool),
    DeletePods(usize),
    BlockProbes(bool),
    SourceDown(bool),
    ReplaceSource,
    Model(&'static str),
    SecondModel(bool),
    CallSecondModel(usize, bool),
    Reload,
    Stages(&'static [&'static str]),
    Window(bool),
    Promote,
    Undo,
    RareInputs(usize, bool),
    Image(&'static str),
    Mode(Mode),
    Replicas(Option<i32>),
    RestartOperator,
    KillOperatorAfterWrites(usize),
    FailWrites(u16),
}

fn event() -> impl Strategy<Value = Event> {
    let switch = || (0..MOST_NODES, any::<bool>());
    prop_oneof![
        3 => switch().prop_map(|(node, on)| Event::Deadlock(node, on)),
        3 => switch().prop_map(|(node, on)| Event::Power(node, on)),
        1 => switch().prop_map(|(node, on)| Event::Cordon(node, on)),
        3 => (0..MOST_NODES).prop_map(Event::Drain),
        1 => (0..MOST_NODES).prop_map(Event::DeleteGuard),
        1 => any::<bool>().prop_map(Event::RefuseGuards),
        1 => switch().prop_map(|(node, on)| Event::DiskFull(node, on)),
        1 => (0..MOST_NODES).prop_map(Event::DeletePods),
        1 => any::<bool>().prop_map(Event::BlockProbes),
        1 => any::<bool>().prop_map(Event::SourceDown),
        2 => Just(Event::ReplaceSource),
        5 => select(&["first", "second", "third", BROKEN, MISSING, RESHAPED, LARGE, HUGE, HANGS]).prop_map(Event::Model),
        4 => select(&["second", "third", NAN, BRITTLE, CRASHES]).prop_map(Event::Model),
        3 => select(STAGES).prop_map(Event::Stages),
        2 => any::<bool>().prop_map(Event::Window),
        1 => Just(Event::Promote),
        1 => Just(Event::Undo),
        2 => switch().prop_map(|(node, on)| Event::RareInputs(node, on)),
        2 => any::<bool>().prop_map(Event::SecondModel),
        1 => switch().prop_map(|(node, on)| Event::CallSecondModel(node, on)),
        1 => Just(Event::Reload),
        1 => switch().prop_map(|(node, on)| Event::NetworkDown(node, on)),
        2 => any::<u16>().prop_map(Event::FailWrites),
        2 => select(&["v1", "v2", BAD_IMAGE]).prop_map(Event::Image),
        1 => select(&[Mode::DaemonSet, Mode::StaticPod]).prop_map(Event::Mode),
        2 => proptest::option::of(0..4).prop_map(Event::Replicas),
        1 => Just(Event::RestartOperator),
        2 => (0..12usize).prop_map(Event::KillOperatorAfterWrites),
    ]
}

fn happen(world: &mut World, event: &Event) {
    let count = world.hosts.len();
    let name = |node: usize| format!("n{}", node % count);
    match *event {
        Event::Deadlock(node, on) => {
            world.set_condition(&name(node), "KernelDeadlock", if on { "True" } else { "False" })
        }
        Event::NetworkDown(node, on) => {
            world.set_condition(&name(node), "NetworkUnavailable", if on { "True" } else { "False" })
        }
        Event::Power(node, on) => world.set_power(&name(node), on),
        Event::Cordon(node, on) => world.host(&name(node)).node.cordoned = on,
        Event::Drain(node) => world.drain(&name(node)),
        Event::DeleteGuard(node) => world.guards.evict(&name(node), world.now),
        Event::RefuseGuards(on) => world.guards.refused_with = on.then_some("no guards here"),
        Event::DiskFull(node, on) => world.host(&name(node)).disk_full = on,
        Event::DeletePods(node) => {
            let doomed = world
                .pods
                .iter_mut()
                .filter(|pod| pod.view.node == name(node) && pod.view.mode == Mode::DaemonSet);
            doomed.for_each(|pod| pod.terminate(world.now));
        }
        Event::BlockProbes(on) => world.probes_blocked = on,
        Event::SourceDown(on) => world.source_down = on,
        Event::ReplaceSource => world.source_edition += 1,
        Event::Model(model) => world.set_model(model),
        Event::SecondModel(true) => world.add_model("extra"),
        Event::SecondModel(false) => world.remove_model("extra"),
        Event::CallSecondModel(node, on) => {
            world.host(&name(node)).called = Vec::from_iter(on.then(|| "extra".to_owned()))
        }
        Event::Stages(holds) => world.set_stages(holds),
        Event::Window(on) => world.set_window(on),
        Event::Promote => world.annotate(labels::PROMOTE, world.server.wanted_config().revision),
        Event::Undo => world.undo(),
        Event::RareInputs(node, on) => world.host(&name(node)).rare_inputs = on,
        Event::Reload => world.touch(labels::RELOAD),
        Event::FailWrites(pattern) => world.failing_writes = pattern,
        Event::Image(image) => world.policy.image = image.into(),
        Event::Mode(mode) => world.set_mode(mode),
        Event::Replicas(replicas) => world.edit(|spec| spec.replicas = replicas),
        Event::RestartOperator => world.restart_operator(),
        Event::KillOperatorAfterWrites(writes) => world.writes_left = Some(writes),
    }
}

fn heal(world: &mut World) {
    for node in 0..world.hosts.len() {
        let cures = [
            Event::Deadlock(node, false),
            Event::NetworkDown(node, false),
            Event::CallSecondModel(node, false),
            Event::Power(node, true),
            Event::Cordon(node, false),
            Event::DiskFull(node, false),
        ];
        cures.iter().for_each(|cure| happen(world, cure));
    }
    let cures =
        [Event::BlockProbes(false), Event::SourceDown(false), Event::Image("v2"), Event::Model("last")];
    cures.iter().for_each(|cure| happen(world, cure));
    happen(world, &Event::RefuseGuards(false));
    happen(world, &Event::Promote);
    let most = world.hosts.len() as i32;
    world.edit(|spec| spec.replicas = spec.replicas.map(|count| count.clamp(1, most)));
}

fn live_through(world: &mut World, history: &[(Event, i64)]) {
    for (event, pause) in history {
        world.story += &format!("{event:?}\n");
        happen(world, event);
        world.run(*pause);
    }

    world.story += "All is healed\n";
    heal(world);
    let is_quiet = |world: &World| {
        let is_clear = world.hosts.iter().all(|host| world.quarantine(&host.node.name).is_none());
        is_clear
            && world.phase() == Phase::Settled
            && world.holds(reason::UP_TO_DATE)
            && !world.holds(reason::DEGRADED)
            && (world.server.spec.replicas.is_none() || world.holds(reason::GUARDED))
    };
    for _ in 0..LONGEST_QUARANTINE / 10 {
        world.run(10);
        if is_quiet(world) {
            break;
        }
    }
    world.run(15);
    assert!(is_quiet(world), "it did not converge: {}", world.status().message);
    let wanted = world.server.spec.replicas.map_or(world.hosts.len(), |count| count as usize);
    assert_eq!((world.answering().len(), world.pods.len()), (wanted, wanted));
    let guarded = if world.server.spec.replicas.is_some() { world.answering() } else { Vec::new() };
    assert_eq!((world.guards.working(), world.guards.pods.len()), (guarded.clone(), guarded.len()));
    let revision = world.server.wanted_config().revision;
    for pod in &world.pods {
        assert_eq!(pod.process.status.serving.as_ref().map(|serving| &serving.revision), Some(&revision));
    }

    (world.writes, world.writes_left) = (0, None);
    world.restart_operator();
    world.run(20);
    assert_eq!(world.writes, 0, "a quiet cluster was written to");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_history_keeps_the_rules_and_then_converges_and_falls_silent(
        nodes in 1..=MOST_NODES,
        replicas in proptest::option::of(1..3),
        mode in select(&[Mode::DaemonSet, Mode::DaemonSet, Mode::StaticPod]),
        history in proptest::collection::vec((event(), select(&[1, 1, 2, 3, 5, 12, 45])), 0..12),
    ) {
        let mut world = World::new(nodes, replicas);
        world.set_mode(mode);
        world.edit(|spec| spec.rollout.deadline = Some(Period("40s".into())));
        world.edit(|spec| spec.rollout.probation = Some(Period("60s".into())));
        let mut world = world.started();
        let outcome = catch_unwind(AssertUnwindSafe(|| live_through(&mut world, &history)));
        prop_assert!(outcome.is_ok(), "\n{}", world.story);
    }
}
