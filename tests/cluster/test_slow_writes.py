"""A slow admission webhook delays only the writes that it is called for."""

import pytest

from lab import eventually
from lab.webhook import webhook

# Just under the time after which the operator gives a request up.
DELAY = 8


@pytest.mark.disruptive
def test_a_slow_write_delays_no_failover_of_its_own_server_or_another(
    cluster, namespace, static_namespace, store
):
    slow, other = (place.model_server(models=[store.model(1)]) for place in (namespace, static_namespace))
    slow.settle()
    other.settle()

    def traffic(server):
        return server.pods()["n1"]["metadata"]["labels"]["modelet.dev/traffic"]

    with webhook(namespace, ["modelservers/status"], DELAY) as calls:
        slow.patch(service={"annotations": {"example.com/pool": "a"}})
        eventually(lambda: calls.received, "a write of the status")
        cluster.set_condition("n1", "KernelDeadlock")
        eventually(lambda: traffic(slow) == traffic(other) == "off", "n1 to leave traffic")
        eventually(lambda: other.replicas()["n1"]["status"]["quarantine"], "the other server's quarantine")
        assert not calls.answered, "the failovers waited for the slow write"

        eventually(lambda: slow.replicas()["n1"]["status"]["quarantine"], "the slow server's quarantine")
        assert namespace.get("services", "demo")["metadata"]["annotations"]["example.com/pool"] == "a"
    assert slow.in_service() == other.in_service() == ["n2", "n3"]


def test_a_port_is_taken_from_the_moment_that_it_is_planned(cluster, static_namespace, host_port, store):
    spec = {
        "mode": "StaticPod",
        "hostPort": host_port,
        "access": {"anonymous": True},
        "nodeSelector": {"kubernetes.io/hostname": "n1"},
        "models": [store.model(1)],
    }
    second = static_namespace.model_server("second", **spec, replicas=0)
    second.wait("UpToDate")
    earlier_writes = len(cluster.writes())
    with webhook(static_namespace, ["modelreplicas"], DELAY, labels={"modelet.dev/server": "first"}) as calls:
        first = static_namespace.model_server("first", **spec)
        eventually(lambda: calls.received, "the first server's ModelReplica to be sent")
        cluster.patch("modelservers", second.name, static_namespace.name, change={"spec": {"replicas": None}})
        second.wait("Stalled", saying="PortTaken")
        assert not calls.answered, "the second server waited for the first"
    first.settle(["n1"])
    objects = [write["objectRef"] for write in cluster.writes()[earlier_writes:]]
    written = [found.get("name") for found in objects if found.get("namespace") == static_namespace.name]
    assert "first.n1" in written and "second.n1" not in written
