"""How fast serving leaves a bad node or a bad revision. `make bench-failover` runs it.

Bad nodes are also tried on a plain Deployment. Every setting that a trial does not name is the default. Each
node that stays up has two clients that never retry: one keeps its connection, and one opens a new one each
time.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lab import Cluster, Load, ModelServer, Namespace, Store, eventually, models, rollouts
from lab.cluster import in_network, run_in_network
from lab.installation import (
    REPOSITORY,
    STATIC_NAMESPACES,
    install,
    leader,
    running_cluster,
    wait_until_running,
)
from lab.resources import SERVER_LABEL

POLL = 0.1
# Long enough for Kubernetes to notice a silent node. It evicts that node's pods five minutes later.
POWER_WATCH = 65
DEADLOCK_WATCH = 20
SWAPS = 20
MIB = 1 << 20
MODES = {"DaemonSet": {}, "StaticPod": rollouts.static_mode(20000)}


@dataclass
class Row:
    fault: str
    measure: str
    modelet: float | None
    most: float | None = None
    plain: str = ""

    def is_met(self) -> bool:
        return self.most is None or (self.modelet is not None and self.modelet <= self.most)

    def __str__(self) -> str:
        most = "" if self.most is None else f"{self.most:g}"
        cells = [self.fault, self.measure, figure(self.modelet), most, self.plain]
        return f"| {' | '.join(cells)} |" + ("" if self.is_met() else " MISSED")


def figure(value: float | None, watched: int | None = None) -> str:
    return f"not in {watched}" if value is None else f"{round(value, 1):g}"


class Timeline:
    """What becomes of one Service's replica on the victim, in seconds from the fault."""

    def __init__(self, server: ModelServer, victim: str, victim_stays_on: bool) -> None:
        self.server, self.victim, self.victim_stays_on = server, victim, victim_stays_on
        self.wanted = len(server.in_service())
        self.count = server.requests_served(victim)
        self.last_request = 0.0
        self.out: float | None = None
        self.replaced: float | None = None

    def look(self, start: float) -> None:
        serving = self.server.in_service()
        if self.victim not in serving:
            self.out = self.out or time.monotonic() - start
            if len(serving) == self.wanted:
                self.replaced = self.replaced or time.monotonic() - start
        if self.victim_stays_on and self.victim in self.server.pods():
            count = self.server.requests_served(self.victim)
            if count != self.count:
                self.count, self.last_request = count, time.monotonic() - start


def watch(fault: Callable[[], object], seconds: float, *timelines: Timeline) -> None:
    start = time.monotonic()
    fault()
    while time.monotonic() - start < seconds:
        for timeline in timelines:
            timeline.look(start)
        time.sleep(POLL)


class Bench:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.store = Store()
        self.trials = 0

    @contextmanager
    def server(self, **spec: object) -> Iterator[tuple[ModelServer, list[str]]]:
        self.cluster.restore()
        wait_until_running(self.cluster)
        self.trials += 1
        is_static = spec.get("mode") == "StaticPod"
        if is_static:
            namespace = Namespace(self.cluster, STATIC_NAMESPACES[0])
        else:
            namespace = Namespace(self.cluster, f"failover-{int(time.time())}-{self.trials}")
            namespace.create("baseline")
        server = namespace.model_server(**{"models": [self.store.model(1)], **spec})
        yield server, server.settle(2 if "replicas" in spec else None)
        server.delete()
        if is_static:
            eventually(lambda: not namespace.items("pods"), "the static pods to leave")
        else:
            self.cluster.kubectl("delete", "namespace", namespace.name, "--wait=false")

    def plain(self, namespace: Namespace, nodes: list[str]) -> ModelServer:
        """The same server and probe in a Deployment, on the same nodes and free to move."""
        labels, hostname = {SERVER_LABEL: "plain"}, "kubernetes.io/hostname"
        listen = ["--name=m", "--listen=:8080", "--status-listen=:9090", "--drain=5s", "--cache-dir=/cache"]
        container = {
            "name": "server",
            "image": f"{REPOSITORY}:dev",
            "args": ["serve", self.store.model(1)["uri"], *listen],
            "ports": [{"containerPort": 8080}, {"containerPort": 9090}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 9090}, "periodSeconds": 1},
            "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
        }
        there = {"matchExpressions": [{"key": hostname, "operator": "In", "values": nodes}]}
        apart = {"topologyKey": hostname, "labelSelector": {"matchLabels": labels}}
        affinity = {
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]
            },
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        }
        pod = {
            "containers": [container],
            "affinity": affinity,
            "volumes": [{"name": "cache", "emptyDir": {}}],
        }
        template = {"metadata": {"labels": labels}, "spec": pod}
        deployment = {"replicas": len(nodes), "selector": {"matchLabels": labels}, "template": template}
        service = {"selector": labels, "ports": [{"port": 8080}], "trafficDistribution": "PreferSameNode"}
        namespace.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "plain"},
                "spec": deployment,
            },
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "plain"}, "spec": service},
        )
        plain = ModelServer(namespace, "plain")
        eventually(lambda: plain.in_service() == nodes, "the plain Deployment")
        return plain

    def follower(self, nodes: list[str]) -> str:
        """One of the nodes that the leading operator is not on."""
        home = leader(self.cluster)["spec"]["nodeName"]
        return next(node for node in nodes if node != home)

    @contextmanager
    def loads(self, *servers: ModelServer, without: str | None = None) -> Iterator[list[Load]]:
        nodes = [node for node in self.cluster.nodes if node != without]
        with ExitStack() as stack:
            loads = [stack.enter_context(server.load(nodes)) for server in servers]
            time.sleep(2)
            yield loads

    def deadlock(self) -> Iterator[Row]:
        with self.server(replicas=2) as (server, nodes):
            plain, victim = self.plain(server.namespace, nodes), self.follower(nodes)
            with self.loads(server, plain) as (load, plain_load):
                ours, theirs = Timeline(server, victim, True), Timeline(plain, victim, True)
                watch(
                    lambda: self.cluster.set_condition(victim, "KernelDeadlock"), DEADLOCK_WATCH, ours, theirs
                )
        fault = "`KernelDeadlock` turns True"
        stopped = theirs.last_request if theirs.out else None
        yield Row(fault, "last request, s", ours.last_request, 3, figure(stopped, DEADLOCK_WATCH))
        yield Row("", "replaced, s", ours.replaced, 15, figure(theirs.replaced, DEADLOCK_WATCH))
        yield Row("", "failed requests", len(load.failures), 0, str(len(plain_load.failures)))

    def power(self) -> Iterator[Row]:
        with self.server(replicas=2) as (server, nodes):
            plain, victim = self.plain(server.namespace, nodes), self.follower(nodes)
            with self.loads(server, plain, without=victim) as (load, plain_load):
                ours, theirs = Timeline(server, victim, False), Timeline(plain, victim, False)
                watch(lambda: self.cluster.off(victim), POWER_WATCH, ours, theirs)
        yield Row("A node loses power", "out of the Service, s", ours.out, 6, figure(theirs.out, POWER_WATCH))
        yield Row("", "replaced, s", ours.replaced, 30, figure(theirs.replaced, POWER_WATCH))
        yield Row("", "failed requests", len(load.failures), None, str(len(plain_load.failures)))

    def leader(self) -> Iterator[Row]:
        with self.server() as (server, _):
            victim = leader(self.cluster)["spec"]["nodeName"]
            with self.loads(server, without=victim):
                ours = Timeline(server, victim, False)
                watch(lambda: self.cluster.off(victim), 27, ours)
        yield Row("The leading operator's node loses power", "out of the Service, s", ours.out, 25)

    def drain(self) -> Iterator[Row]:
        with self.server(replicas=2) as (server, nodes), self.loads(server, without=nodes[0]) as [load]:
            server.wait("Guarded")
            self.cluster.kubectl("drain", nodes[0], "--ignore-daemonsets", "--delete-emptydir-data")
            self.cluster.off(nodes[0])
            time.sleep(8)
        yield Row("`kubectl drain`, then power off", "failed requests", len(load.failures), 0)

    def swaps(self) -> Iterator[Row]:
        with self.server() as (server, _), self.loads(server) as [load]:
            containers, start = server.containers(), time.monotonic()
            for version in range(2, 2 + SWAPS):
                server.patch(models=[self.store.model(version)])
                server.settle()
                assert set(server.versions().values()) == {version}
            each = (time.monotonic() - start) / SWAPS
            restarted = len(set(server.containers().values()) - set(containers.values()))
        yield Row(f"{SWAPS} model swaps on three nodes", "failed requests", len(load.failures), 0)
        yield Row("", "restarts", restarted, 0)
        yield Row("", "one rollout, s", each)

    def bad_models(self) -> Iterator[Row]:
        store = self.store
        broken = {"name": "m", "uri": store.put("broken.onnx", models.adder(2)[:-9])}
        unchecked = store.model(2) | {"check": {"uri": store.put("check.npz", models.check(3))}}
        cases = [
            (broken, "InvalidModel"),
            (unchecked, "CheckFailed"),
            (store.model(4, 150 * MIB), "OOMKilled"),
        ]
        limit = {"limits": {"memory": "128Mi"}}
        with self.server(replicas=2, resources=limit) as (server, nodes), self.loads(server) as [load]:
            for model, reason in cases:
                server.patch(models=[model])
                server.wait("Stalled", saying=reason)
                eventually(lambda: server.in_service() == nodes, "the first node to return")
            touched = len(server.failed_loads().union(server.restarts()))
        assert load.versions == {1}
        yield Row(
            "A model is broken, fails its check, or exceeds memory", "failed requests", len(load.failures), 0
        )
        yield Row("", "nodes touched", touched, 1)

    def replay(self) -> Iterator[Row]:
        kinds = {
            "NaN, an error, a hang or a crash, on real inputs": rollouts.BROKEN,
            "Less accurate, or slower, than its gate": rollouts.BELOW_GATES,
        }
        for mode, spec in MODES.items():
            with self.server(models=rollouts.good_models(self.store, 1), replicas=2, **spec) as (server, _):
                good = server.get()["status"]["servingRevision"]
                for fault, revisions in kinds.items():
                    with self.loads(server) as [load]:
                        for bad in revisions:
                            rollouts.stall(server, self.store, bad)
                    answers = [outcome for outcome in load.outcomes if not outcome.error]
                    wrong = sum((answer.version, answer.revision) != (1, good) for answer in answers)
                    yield Row(f"{fault} ({mode})", "bad answers", wrong, 0)
                    yield Row("", "failed requests", len(load.failures), 0)

    def probation(self) -> Iterator[Row]:
        for mode, spec in MODES.items():
            with self.server(models=rollouts.good_models(self.store, 1), **spec) as (server, _):
                with self.loads(server) as [load]:
                    seconds = rollouts.fail_in_probation(server, self.store)
                yield Row(
                    f"Fails on inputs that come after activation ({mode})", "off every node, s", seconds, 15
                )
                yield Row("", "failed requests with other inputs", len(load.failures), 0)
                with self.loads(server) as [load]:
                    rollouts.settle_despite_rubbish(server, self.store)
                fault = f"Good, and settles while one caller sends rubbish ({mode})"
                yield Row(fault, "others' failed requests", len(load.failures), 0)

    def stages(self) -> Iterator[Row]:
        for mode, spec in MODES.items():
            with (
                self.server(**spec) as (server, nodes),
                self.loads(server) as [load],
                rollouts.watching(server) as arrivals,
            ):
                opens = rollouts.hold_after_first_node(server, [self.store.model(2)])
                promoted = rollouts.promote(server)
                seconds = rollouts.undo_offline(server, self.store, version=1)
            early = rollouts.count_early(arrivals.of(2), nodes[0], opens, promoted)
            yield Row(f"Good, with a manual stage and a window ({mode})", "nodes reached early", early, 0)
            yield Row("", "undone with the source down, s", seconds, 10)
            yield Row("", "failed requests", len(load.failures), 0)


def main(names: list[str]) -> None:
    cluster = Cluster()
    install(cluster)
    bench = Bench(cluster)
    trials = [bench.deadlock, bench.swaps, bench.bad_models, bench.replay, bench.probation, bench.stages]
    trials += [bench.power, bench.drain, bench.leader]
    print("| Fault | | modelet | Target | Deployment |\n|---|---|---|---|---|")
    missed = 0
    for row in (row for trial in trials if not names or trial.__name__ in names for row in trial()):
        print(row, flush=True)
        missed += not row.is_met()
    cluster.restore()
    sys.exit(f"{missed} targets were missed" if missed else 0)


if __name__ == "__main__":
    if not in_network():
        with running_cluster():
            sys.exit(run_in_network(sys.executable, *sys.argv))
    main(sys.argv[1:])
