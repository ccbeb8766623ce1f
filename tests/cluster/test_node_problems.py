"""Serving through sick nodes, dead nodes, and an operator that cannot see."""

import json
import re
import secrets
import time
from contextlib import closing, contextmanager

import pytest

from lab import Address, Client, eventually, steadily
from lab.installation import SYSTEM_NAMESPACE, leader, wait_until_running


@pytest.fixture
def problem():
    """A condition that only this test's ModelServer knows, so that other tests can run beside it."""
    return f"Problem{secrets.token_hex(3)}"


def watching(problem):
    return {"conditions": [{"type": problem, "status": "True"}], "recoverAfter": "5s"}


def state(server, node):
    status = server.replicas()[node]["status"]
    return status["state"], status.get("reason")


def wait_for_service(server, *nodes):
    eventually(lambda: server.in_service() == sorted(nodes), f"the Service to lead to {nodes}")


def wait_for_quarantine(server, node):
    """Traffic moves first. A problem that clears before its quarantine is on record leaves none."""
    eventually(lambda: state(server, node)[0] == "Quarantined", f"the quarantine of {node}")


@contextmanager
def read_only_disk(cluster, node):
    """A mount with open files cannot be made read-only, so the kubelet's folder gets one of its own."""
    folder = "/var/lib/kubelet"
    cluster.on(node, "mount", "--rbind", "--make-rprivate", folder, folder)
    try:
        cluster.on(node, "mount", "-o", "remount,bind,ro", folder)
        yield
    finally:
        cluster.on(node, "umount", "--lazy", folder)


def test_a_replica_moves_off_a_sick_node_and_does_not_move_back(cluster, namespace, store, problem):
    server = namespace.model_server(models=[store.model(1)], replicas=2, nodeProblems=watching(problem))
    sick, healthy = server.settle(2)
    [spare] = set(cluster.nodes) - {sick, healthy}
    with server.load() as load:
        cluster.set_condition(sick, problem)
        eventually(lambda: sick not in server.pods(), "the old pod to go")
        assert server.pods()[spare]["status"]["containerStatuses"][0]["ready"], "it went before its successor"
        server.settle([healthy, spare])
    assert not load.failures

    assert re.search(rf"{sick} +Quarantined .*{problem}", namespace.kubectl("get", "modelreplicas"))
    assert any(event["reason"] == problem and sick in event["message"] for event in server.events())
    with closing(Client(cluster, Address(leader(cluster)["status"]["podIP"], 9090))) as operator:
        assert re.search(rf'moves_total{{reason="{problem}".*}} 1\n', operator.call("/metrics").decode())

    containers = server.containers()
    cluster.set_condition(sick, problem, "False")
    eventually(lambda: state(server, sick)[0] == "Recovered", "the quarantine to end")
    steadily(lambda: server.containers() == containers, 2, "the replicas staying where they are")


def test_with_every_node_selected_pods_stay_and_the_last_one_serves(cluster, namespace, store, problem):
    server = namespace.model_server(models=[store.model(1)], nodeProblems=watching(problem))
    first, second, last = server.settle()
    with server.load() as load:
        eventually(lambda: server.requests_served(first), "a keep-alive client on the first node")
        cluster.set_condition(first, problem)
        wait_for_service(server, second, last)
        server.wait_until_unused(first)

        old = server.pods()[first]["metadata"]["name"]
        namespace.kubectl("delete", "pod", old, "--wait=false")
        eventually(lambda: server.pods()[first]["metadata"]["name"] != old and server.version_on(first))
        assert server.pods()[first]["metadata"]["labels"]["modelet.dev/traffic"] == "off"

        cluster.set_condition(second, problem)
        wait_for_service(server, last)
        cluster.set_condition(last, problem)
        server.wait("Degraded", saying="TooManyBadNodes: 3 of 3")
        steadily(lambda: server.in_service() == [last], 2, "the last replica serving")

        for node in cluster.nodes:
            cluster.set_condition(node, problem, "False")
        server.settle()
    assert not load.failures


def test_blocked_probes_evict_nothing_and_status_says_what_waits(cluster, namespace, store):
    server = namespace.model_server(models=[store.model(1)])
    nodes = server.settle()
    containers = server.containers()
    pods = ",".join(server.pod_address(node).ip for node in nodes)
    with cluster.blocking(leader(cluster)["spec"]["nodeName"], "-d", pods, "-p", "tcp", "--dport", "9090"):
        server.wait("Degraded", saying="ProbesBlocked: .* and 2 more.*NetworkPolicies")
        server.patch(models=[store.model(2)])
        server.wait("Reconciling", saying="ProbesBlocked")
        steadily(lambda: server.in_service() == nodes, 6, "every replica serving")
        assert set(server.versions().values()) == {1}
    server.settle()
    assert (set(server.versions().values()), server.containers()) == ({2}, containers)


@pytest.mark.disruptive
def test_default_signals_and_a_quarantine_that_outlasts_the_operator(cluster, namespace, store):
    server = namespace.model_server(models=[store.model(1)])
    first, second, third = server.settle()
    with server.load() as load:
        cluster.set_condition(second, "SysctlChanged")
        eventually(lambda: server.requests_served(first), "a keep-alive client on the first node")
        with read_only_disk(cluster, first):
            cluster.set_condition(first, "ReadonlyFilesystem")
            wait_for_service(server, second, third)
            server.wait_until_unused(first)

        cluster.kubectl("cordon", second)
        wait_for_service(server, third)
        eventually(lambda: state(server, second) == ("Leaving", "Cordoned"))
        cluster.kubectl("uncordon", second)
        wait_for_service(server, second, third)

        # A restarted detector reports a healthy node, and no operator is there to see it happen.
        scale = ["--namespace", SYSTEM_NAMESPACE, "scale", "deployment", "modelet-operator"]
        cluster.kubectl(*scale, "--replicas=0")
        try:
            eventually(lambda: not cluster.items("leases", SYSTEM_NAMESPACE)[0]["spec"].get("holderIdentity"))
            cluster.set_condition(first, "ReadonlyFilesystem", "False")
            assert server.in_service() == [second, third]
        finally:
            cluster.kubectl(*scale, "--replicas=2")
        wait_until_running(cluster)
        eventually(lambda: "clear now" in server.replicas()[first]["status"]["message"], "the new leader")
        assert state(server, first) == ("Quarantined", "ReadonlyFilesystem")

        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": "disk-errors", "namespace": "default"},
            "involvedObject": {"kind": "Node", "name": second},
            "type": "Warning",
            "reason": "IOError",
            "count": 3,
        }
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(event))
        try:
            eventually(lambda: state(server, second) == ("Quarantined", "IOError"))
            # That leaves one replica of three, so the node whose problem has cleared is let back early.
            wait_for_service(server, first, third)
        finally:
            cluster.kubectl("delete", "event", "disk-errors")
    assert not load.failures


@pytest.mark.disruptive
def test_defaults_are_overridden_and_a_relapse_doubles_the_quarantine(cluster, namespace, store):
    restarts, delay, recovery = "FrequentDockerRestart", 4, 4
    rules = [
        {"type": "KernelDeadlock", "ignore": True},
        {"type": restarts, "status": "True", "unhealthyAfter": f"{delay}s"},
    ]
    server = namespace.model_server(
        models=[store.model(1)], nodeProblems={"conditions": rules, "recoverAfter": f"{recovery}s"}
    )
    ignored, sick, third = server.settle()
    cluster.set_condition(ignored, "KernelDeadlock")

    def seconds_until(status, *serving):
        """Counted from a whole second, as conditions are. The default delay would outlast the wait."""
        start = int(time.time())
        cluster.set_condition(sick, restarts, status)
        eventually(lambda: server.in_service() == list(serving), f"{serving} to serve", timeout=50)
        return time.time() - start

    for quarantine in recovery, 2 * recovery:
        assert seconds_until("True", ignored, third) >= delay
        wait_for_quarantine(server, sick)
        assert seconds_until("False", ignored, sick, third) >= quarantine
        # The operator restores traffic before it records the release. If the condition came back between
        # the two, the old quarantine would still hold, and the node would leave the Service with no delay.
        eventually(lambda: server.replicas()[sick]["status"]["quarantine"].get("released"), "the release")


@pytest.mark.disruptive
def test_a_cut_off_operator_evicts_nothing_and_a_dead_one_is_succeeded(cluster, namespace, store):
    server = namespace.model_server(models=[store.model(1)])
    nodes = server.settle()
    operator = leader(cluster)
    home = operator["spec"]["nodeName"]
    others = [node for node in nodes if node != home]
    far = ",".join(ip for node in others for ip in (cluster.address(node), server.pod_address(node).ip))
    with cluster.blocking(home, "-s", operator["status"]["podIP"], "-d", far):
        server.wait("Degraded", saying="ProbesBlocked")
        steadily(lambda: server.in_service() == nodes, 6, "every replica serving")
    server.wait("Degraded", "False")

    cluster.off(home)
    wait_for_quarantine(server, home)  # The standby has taken over.
    assert state(server, home)[1] == "Unreachable", "Kubernetes noticed first"
    wait_for_service(server, *others)

    # The dead node's pod can be neither swapped nor replaced, and holds up neither change.
    with server.load(others) as load:
        server.patch(models=[store.model(2)], resources={"requests": {"memory": "65Mi"}})
        server.wait("UpToDate")
    assert not load.failures
    assert [server.version_on(node) for node in others] == [2, 2]


def test_status_shows_when_a_quarantine_ends_and_an_annotation_ends_it(cluster, namespace, store, problem):
    server = namespace.model_server(
        models=[store.model(1)], nodeProblems=watching(problem) | {"recoverAfter": "1h"}
    )
    first, *others = server.settle()
    cluster.set_condition(first, problem, "True")
    wait_for_service(server, *others)
    wait_for_quarantine(server, first)
    cluster.set_condition(first, problem, "False")
    eventually(lambda: "in quarantine until" in server.replicas()[first]["status"]["message"], "its end")
    assert server.replicas()[first]["status"]["inTraffic"] is False
    namespace.kubectl("annotate", "modelserver", server.name, "modelet.dev/end-quarantine=now")
    wait_for_service(server, first, *others)
