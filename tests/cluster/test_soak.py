"""Both modes under load, through a seeded series of faults. `make soak` runs it for twenty minutes."""

import itertools
import math
import os
import random
import time
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_network

import pytest

from lab import Client, eventually, models
from lab.client import Refused
from lab.cluster import CommandFailed
from lab.installation import SYSTEM_NAMESPACE, leader, wait_until_running
from lab.node import NodeFiles, processes

SECONDS = int(os.environ.get("SOAK_SECONDS", "40"))
SEED = int(os.environ.get("LAB_SEED", "1"))
WRONG = 1_000_000
# A request that was under way when its node was lost fails too, and kube-proxy lags behind the Service.
MARGIN = 5
# Kubernetes' own components wait longer after each lost watch, up to a minute, until two minutes pass
# without one. A node controller that waits so long marks healthy nodes lost, emptying every Service.
API_SERVER_RESTART_GAP = 140
MEMORY_LIMIT = "512Mi"
# The pairwise model needs 3.6 GB for a request of this many numbers.
OVERSIZED = 30_000


class Soak:
    def __init__(self, cluster, store, specs):
        """`specs` has each server's namespace, and its spec but for the models."""
        self.cluster, self.store, self.specs = cluster, store, specs
        self.chance = random.Random(SEED)
        self.version = 1
        self.excused = []  # (from, until, the clients' node or None for all)
        self.history = []
        self.api_server_restarted = -math.inf
        self.marker_addresses = itertools.cycle(ip_network("10.78.200.0/24").hosts())
        self.costly_models = [
            {"name": "counter", "uri": store.put("counter.onnx", models.counter())},
            {"name": "pairwise", "uri": store.put("pairwise.onnx", models.pairwise())},
        ]
        self.loads = {spec["mode"]: [] for _, spec in specs}
        self.running_loads = ExitStack()
        self.apply_servers()

    def apply_servers(self):
        entries = [self.store.model(self.version), *self.costly_models]
        self.servers = [namespace.model_server(models=entries, **spec) for namespace, spec in self.specs]

    def note(self, event):
        """For the report of a failure, on the same clock as the requests."""
        self.history.append(f"{time.monotonic():.1f}: {event}")

    def start_loads(self):
        for server, loads in zip(self.servers, self.loads.values(), strict=True):
            loads.append(self.running_loads.enter_context(server.load()))

    def roll_good_model(self):
        self.version += 1
        for server in self.servers:
            server.patch(models=[self.store.model(self.version), *self.costly_models])

    def roll_bad_model(self):
        wrong = self.store.model(WRONG) | {"check": {"uri": self.store.put("check.npz", models.check(1))}}
        broken = {"name": "m", "uri": self.store.put("broken.onnx", models.adder(WRONG)[:-9])}
        for server in self.servers:
            server.patch(models=[self.chance.choice([wrong, broken]), *self.costly_models])
        for server in self.servers:
            server.wait("Stalled", saying="CheckFailed|InvalidModel")
        self.roll_good_model()

    def delete_pods(self):
        for server in self.servers:
            pod = server.pods()[self.chance.choice(sorted(server.pods()))]
            server.namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")

    def delete_and_apply(self):
        """The new Services have new addresses, so the clients start again too."""
        self.running_loads.close()
        for server in self.servers:
            server.delete()
        time.sleep(self.chance.uniform(0, 3))
        self.apply_servers()
        self.converge()
        self.start_loads()

    def send_oversized_requests(self):
        def is_refused_for_good(client):
            """During a swap, the server cannot yet tell whether the request will fit."""
            with pytest.raises(Refused, match=r"^413|^503.*while models are swapped") as refusal:
                client.infer("pairwise", [1] * OVERSIZED, [1, OVERSIZED])
            return str(refusal.value).startswith("413")

        def send(client):
            eventually(lambda: is_refused_for_good(client), "a refusal that is final")
            assert client.infer("pairwise", [2, 3], [1, 2]) == [9]

        self.send_to_every_pod(send)

    def send_endless_requests(self):
        def send(client):
            with closing(Client(self.cluster, (client.host, client.port), timeout=1)) as impatient:
                for _ in range(3):
                    with pytest.raises(TimeoutError):
                        impatient.infer("counter", [1e15], [1])
            assert client.infer("counter", [3], [1]) == [3]

        self.send_to_every_pod(send)

    def send_to_every_pod(self, send):
        for server in self.servers:
            containers = server.containers()
            for node in containers:
                with closing(Client(self.cluster, server.pod_address(node), timeout=30)) as client:
                    send(client)
            assert server.containers() == containers, "a request restarted a server"

    def kill_leader(self):
        self.kill(leader(self.cluster)["spec"]["nodeName"], "operator")

    def kill_agents(self):
        for node in self.cluster.nodes:
            self.kill(node, "agent")

    def kill(self, node, subcommand):
        for process in processes(self.cluster, node, subcommand):
            self.cluster.on(node, "kill", "-KILL", process.name)
        # The kubelet would wait longer before each restart, in the end for five minutes.
        its_pod = [
            f"--selector=app.kubernetes.io/component={subcommand}",
            f"--field-selector=spec.nodeName={node}",
        ]
        self.cluster.kubectl("--namespace", SYSTEM_NAMESPACE, "delete", "pods", *its_pod)

    def restart_api_server(self):
        pid = self.cluster.on("cp", "pgrep", "--exact", "kube-apiserver")
        self.cluster.on("cp", "kill", "-KILL", pid.strip())
        eventually(lambda: self.cluster.kubectl("get", "--raw=/readyz"), "the API server")
        self.api_server_restarted = time.monotonic()

    def cut_power(self):
        self.lose_node(self.cluster.off, self.cluster.boot)

    def cut_cable(self):
        self.lose_node(self.cluster.cut, self.cluster.mend)

    def lose_node(self, lose, bring_back):
        node, lost = self.chance.choice(self.cluster.nodes), time.monotonic()
        addresses = [server.pod_address(node).ip for server in self.servers if node in server.pods()]
        lose(node)
        eventually(
            lambda: all(node not in server.in_service() and server.in_service() for server in self.servers),
            f"{node} to leave the Services",
        )
        self.note(f"{node}, with the pods {addresses}, has left the Services")
        time.sleep(MARGIN)
        self.excused.append((lost - MARGIN, time.monotonic(), None))
        self.forget_connections(addresses, set(self.cluster.nodes) - {node})
        time.sleep(self.chance.uniform(0, 5))
        self.note(f"{node} comes back")
        bring_back(node)
        self.converge()
        eventually(lambda: [server.version_from(node) for server in self.servers], f"{node}'s own clients")
        # Until a booted node's kube-proxy had written its rules, connections went to no pod at all.
        self.forget_connections([server.service_address().ip for server in self.servers], [node])
        self.excused.append((lost - MARGIN, time.monotonic() + MARGIN, node))

    def forget_connections(self, addresses, nodes):
        """Delete the nodes' records of their own connections that were sent to those addresses.

        kube-proxy leaves dead TCP entries for two minutes, and a client that reuses a port follows one.
        """
        for node, address in itertools.product(nodes, addresses):
            entries = [f"--reply-src={address}", f"--orig-src={self.cluster.address(node)}"]
            with suppress(CommandFailed):  # It fails when there is none.
                self.cluster.on(node, "conntrack", "--delete", *entries)

    def converge(self):
        wait_until_running(self.cluster)
        self.wait_for_proxies()
        for server, replicas in zip(self.servers, [2, None], strict=True):
            server.settle(replicas, timeout=400)
            eventually(lambda server=server: set(server.versions().values()) == {self.version})

    def wait_for_proxies(self):
        """Publish a new endpoint, and wait until every kube-proxy has it.

        A kube-proxy that is behind would send requests to the pods that the next fault removes.
        """
        address = str(next(self.marker_addresses))
        service = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}}
        endpoints = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "addressType": "IPv4",
            "ports": [{"name": "", "port": 80}],
            "endpoints": [{"addresses": [address]}],
        }
        metadata = {"metadata": {"name": "marker", "labels": {"kubernetes.io/service-name": "marker"}}}
        self.servers[0].namespace.apply(service | metadata, endpoints | metadata)
        eventually(
            lambda: all(
                f"{address}:80" in self.cluster.on(node, "iptables-save") for node in self.cluster.nodes
            ),
            "every kube-proxy to be up to date",
        )

    def is_excused(self, failure):
        return any(
            start <= failure.sent <= end and node in (None, failure.node) for start, end, node in self.excused
        )

    def run(self):
        faults = [self.roll_bad_model, self.delete_pods, self.kill_leader, self.kill_agents]
        faults += [self.restart_api_server, self.cut_power, self.cut_cable, self.delete_and_apply]
        faults += [self.send_oversized_requests, self.send_endless_requests]
        start = time.monotonic()
        while True:
            for fault in self.chance.sample(faults, len(faults)):
                if time.monotonic() - start > SECONDS:
                    return
                may_restart = time.monotonic() - self.api_server_restarted > API_SERVER_RESTART_GAP
                if fault == self.restart_api_server and not may_restart:
                    continue
                during_rollout = self.chance.random() < 0.5
                self.note(f"{fault.__name__}, during a rollout: {during_rollout}")
                if during_rollout:
                    self.roll_good_model()
                    time.sleep(self.chance.uniform(0, 4))
                fault()
                self.converge()


@pytest.mark.disruptive
@pytest.mark.timeout(SECONDS + 600)
def test_no_answer_is_wrong_and_only_a_lost_node_fails_requests(
    cluster, namespace, static_namespace, host_port, store
):
    shared = {"nodeProblems": {"recoverAfter": "1s"}, "resources": {"limits": {"memory": MEMORY_LIMIT}}}
    daemon_spec = shared | {"mode": "DaemonSet", "replicas": 2}
    static_spec = shared | {"mode": "StaticPod", "hostPort": host_port, "access": {"anonymous": True}}
    soak = Soak(cluster, store, [(namespace, daemon_spec), (static_namespace, static_spec)])
    soak.converge()
    with soak.running_loads:
        soak.start_loads()
        soak.run()

    unexcused = []
    for name, loads in soak.loads.items():
        failures = [failure for load in loads for failure in load.failures]
        print(
            f"{name}: {sum(len(load.outcomes) for load in loads)} requests, of which {len(failures)} failed"
        )
        assert all(load.versions <= set(range(1, soak.version + 1)) for load in loads)
        unexcused += [f"{name}: {failure}" for failure in failures if not soak.is_excused(failure)]
    assert not unexcused, "\n".join(unexcused + soak.history)

    daemon, static = soak.servers
    daemon.delete()
    static.delete()
    kinds = ["pods", "modelreplicas", "daemonsets", "services", "configmaps"]
    eventually(
        lambda: not any(server.owned(kind) for server in soak.servers for kind in kinds), "objects to go"
    )
    eventually(lambda: not daemon.guards(), "the guards to go")
    eventually(lambda: not any(NodeFiles(static, node).present() for node in cluster.nodes), "files to go")
    eventually(
        lambda: (
            not any(
                ".modelet." in key for node in cluster.items("nodes") for key in node["metadata"]["labels"]
            )
        ),
        "node labels to go",
    )
