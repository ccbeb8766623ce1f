"""`kubectl drain`, and the guard pods that make it wait."""

import json
import time

import pytest

from lab import eventually
from lab.cluster import CommandFailed
from lab.installation import SYSTEM_NAMESPACE, wait_until_running
from lab.resources import GUARD_LABEL
from lab.rollouts import static_mode

OPERATOR = f"system:serviceaccount:{SYSTEM_NAMESPACE}:modelet-operator"
# Less than the default drainTimeout, so a drain that returns was let go by the operator.
PATIENCE = "--timeout=200s"
DRAIN_TIMEOUT = 5


def drain_guard(server, node):
    """Drain the node of that server's guard alone, and return how many seconds it took."""
    began = time.monotonic()
    server.cluster.kubectl("drain", node, f"--pod-selector={GUARD_LABEL}={server.name}", PATIENCE)
    return time.monotonic() - began


def wait_for_guards(server, nodes):
    def are_running():
        guards = server.guards()
        assert not any("deletionTimestamp" in guard["metadata"] for guard in guards)
        assert sorted(guard["spec"]["nodeName"] for guard in guards) == nodes
        return all(guard["status"]["containerStatuses"][0]["ready"] for guard in guards)

    eventually(are_running, f"guards on {nodes}")
    server.wait("Guarded")


@pytest.mark.disruptive
def test_a_drain_and_a_power_off_fail_no_request_in_either_mode(
    cluster, namespace, static_namespace, host_port, store
):
    drained, *others = cluster.nodes
    cluster.kubectl("label", "node", drained, "pool=models")
    spec = {"models": [store.model(1)], "replicas": 1, "nodeSelector": {"pool": "models"}}
    servers = [
        namespace.model_server(**spec),
        static_namespace.model_server(**spec, **static_mode(host_port)),
    ]
    for server in servers:
        server.settle([drained])
        wait_for_guards(server, [drained])
    cluster.kubectl("label", "node", *others, "pool=models")

    with servers[0].load(others) as daemon_load, servers[1].load(others) as static_load:
        # An earlier test's pods may still be leaving, and only --force takes a pod whose DaemonSet is gone.
        cluster.kubectl(
            "drain", drained, "--ignore-daemonsets", "--delete-emptydir-data", "--force", PATIENCE
        )
        in_service = [server.in_service() for server in servers]
        cluster.off(drained)
        off = time.monotonic()
        for load in daemon_load, static_load:
            eventually(lambda load=load: sum(outcome.sent > off for outcome in load.outcomes) > 100)
    assert all(nodes and drained not in nodes for nodes in in_service), in_service
    assert not daemon_load.failures and not static_load.failures


@pytest.mark.disruptive
def test_a_drain_returns_with_no_spare_node_and_with_no_operator(cluster, namespace, store):
    drained, *others = cluster.nodes
    pinned = {"nodeSelector": {"kubernetes.io/hostname": drained}, "drainTimeout": f"{DRAIN_TIMEOUT}s"}
    alone = namespace.model_server("alone", models=[store.model(1)], replicas=1, **pinned)
    several = namespace.model_server("several", models=[store.model(1)], replicas=len(cluster.nodes))
    for server, nodes in (alone, [drained]), (several, cluster.nodes):
        server.settle(nodes)
        wait_for_guards(server, nodes)

    assert drain_guard(alone, drained) >= DRAIN_TIMEOUT
    assert alone.in_service() == [drained]
    drain_guard(several, drained)
    assert several.in_service() == others
    cluster.kubectl("uncordon", drained)
    wait_for_guards(alone, [drained])

    scale = ["--namespace", SYSTEM_NAMESPACE, "scale", "deployment", "modelet-operator"]
    cluster.kubectl(*scale, "--replicas=0")
    try:
        eventually(
            lambda: not cluster.items("pods", SYSTEM_NAMESPACE, "app.kubernetes.io/component=operator")
        )
        assert drain_guard(alone, drained) >= DRAIN_TIMEOUT
        assert not alone.guards()
        cluster.kubectl("uncordon", drained)
    finally:
        cluster.kubectl(*scale, "--replicas=2")
    wait_until_running(cluster)


def test_a_guard_is_all_that_the_operator_may_create_and_it_goes_with_its_server(cluster, namespace, store):
    server = namespace.model_server(
        models=[store.model(1)], replicas=1, pod={"labels": {"cost-center": "42"}}
    )
    wait_for_guards(server, server.settle(1))
    [guard], [replica] = server.guards(), server.owned("pods")
    assert guard["metadata"]["labels"]["cost-center"] == "42"
    selector = namespace.get("modelservers", f"{server.name}/scale")["status"]["selector"]
    assert [pod["metadata"]["uid"] for pod in namespace.items("pods", selector)] == [
        replica["metadata"]["uid"]
    ]

    def refusal(*arguments, stdin=""):
        with pytest.raises(CommandFailed) as refused:
            namespace.kubectl("--as", OPERATOR, *arguments, stdin=stdin)
        return refused.value.stderr

    assert "no pod but a guard" in refusal("delete", "pod", replica["metadata"]["name"])
    [container] = guard["spec"]["containers"]
    for change in (
        {"automountServiceAccountToken": True},
        {"volumes": [{"name": "login", "secret": {"secretName": "login"}}]},
        {"containers": [container | {"args": ["serve"]}]},
        {"containers": [container | {"envFrom": [{"secretRef": {"name": "login"}}]}]},
        {"containers": [container, container | {"name": "second"}]},
    ):
        metadata = {"name": "other", "labels": {GUARD_LABEL: "other"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": guard["spec"] | change}
        assert "a guard has one" in refusal("create", "-f", "-", stdin=json.dumps(pod)), change

    server.delete()
    eventually(lambda: not server.guards(), "the guard to go before its grace period ends")


@pytest.mark.long
def test_guards_give_way_to_replicas_under_a_quota(either_mode, store):
    namespace, mode = either_mode

    def allow(pods):
        metadata, spec = {"name": "pods"}, {"hard": {"pods": str(pods)}}
        namespace.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})
        eventually(lambda: namespace.get("resourcequotas", "pods")["status"]["hard"] == spec["hard"])

    allow(1)
    server = namespace.model_server(models=[store.model(1)], replicas=1, **mode)
    nodes = server.settle(1)
    server.wait("Guarded", "False", saying="GuardMissing: .*exceeded quota")
    allow(2)
    wait_for_guards(server, nodes)

    server.patch(replicas=2)
    server.settle(2)
    server.wait("Guarded", "False", saying="GuardMissing: .*exceeded quota")


@pytest.mark.long
def test_guards_cause_no_write_when_idle_and_do_not_hold_up_their_namespace(cluster, namespace, store):
    def writes():
        return [write for write in cluster.writes() if write["objectRef"].get("namespace") == namespace.name]

    server = namespace.model_server(models=[store.model(1)], replicas=2)
    wait_for_guards(server, server.settle(2))
    time.sleep(3)  # The last status of the start.
    before = writes()
    time.sleep(35)
    assert before and writes() == before
    # The namespace controller may look again only after half of the guards' grace period.
    cluster.kubectl("delete", "namespace", namespace.name, "--timeout=240s")
