//! The world in one line, for whoever has to understand a failed history.

use super::world::{Pod, World};

pub fn line(world: &World) -> String {
    let flag = |on, word| if on { word } else { "" };
    let pod = |Pod { view, settings, process, ends, .. }: &Pod| {
        let serving = process.status.serving.as_ref().map_or("-", |serving| &serving.revision[..3]);
        let flags =
            [flag(view.ready, " ready"), flag(view.in_traffic, " in"), flag(ends.is_some(), " ending")]
                .concat();
        format!(" ({:.1} {} {serving}{flags})", view.mode.name(), settings.image)
    };
    let nodes = world.replicas.values().map(|replica| {
        let (spec, state) = (&replica.spec, replica.status.as_ref().and_then(|status| status.state));
        let pods: String = world.pods.iter().filter(|pod| pod.view.node == spec.node).map(pod).collect();
        let flags = [
            flag(spec.daemon_pod, " daemon"),
            flag(spec.static_pod.is_some(), " static"),
            flag(spec.traffic, " in"),
        ]
        .concat();
        let state = state.map(|state| format!("{state:?}")).unwrap_or_default();
        format!("{} {state} {:.3}{flags}{pods} | ", spec.node, spec.config.revision)
    });
    let message = world.server.status.as_ref().map_or("", |status| &status.message);
    format!("{:>4} s: {}{message:.70}\n", world.now.as_second() % 10_000, nodes.collect::<String>())
}
