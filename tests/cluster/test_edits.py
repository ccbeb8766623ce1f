"""Routine edits of a ModelServer, none of which may change an answer or take serving down."""

from contextlib import closing

from lab import eventually, models
from lab.client import Client


def phase(server):
    return server.get()["status"]["rollout"]["phase"]


def test_an_untouched_model_keeps_its_bytes_and_a_return_needs_no_source(namespace, store):
    first = store.model(1)
    other = {"name": "other", "uri": store.put("other.onnx", models.adder(7))}
    server = namespace.model_server(models=[first], replicas=2)
    server.settle(2)

    store.put("v1.onnx", models.adder(5))
    server.patch(models=[first, other])
    server.settle(2)
    assert set(server.versions().values()) == {1}

    del store.files["v1.onnx"]
    server.patch(models=[first])  # Nobody calls the other model, so it may go.
    server.settle(2)
    server.patch(models=[store.model(2)])
    server.settle(2)

    store.off()
    server.patch(models=[first])
    server.settle(2)
    assert (set(server.versions().values()), phase(server)) == ({1}, "Settled")


def test_callers_are_guarded_after_scaling_to_zero_and_from_a_renamed_model(namespace, store):
    model = store.model(1)
    server = namespace.model_server(models=[model], replicas=1)
    server.settle(1)
    server.patch(replicas=0)
    eventually(lambda: not server.owned("pods"), "the pod to go, and its journal with it")
    reshaped = {"name": "m", "uri": store.put("reshaped.onnx", models.adder(2, output="z"))}
    server.patch(models=[reshaped], replicas=1)
    server.wait("Stalled", saying="InterfaceChanged")
    eventually(lambda: set(server.versions().values()) == {1}, "the settled revision to serve")

    with server.load() as load:
        server.patch(models=[model | {"name": "renamed"}])
        server.wait("Stalled", saying="ModelInUse: .*model m .*still being called")
    assert (load.failures, load.versions) == ([], {1})

    server.patch(rollout={"allowInterfaceChange": True})
    [node] = server.settle(1)
    with closing(Client(server.cluster, server.pod_address(node))) as client:
        assert b"renamed" in client.call("/v2/models/renamed")


def test_a_check_that_never_ends_stalls_at_the_deadline_and_its_replica_returns(namespace, store):
    server = namespace.model_server(models=[store.model(1)], replicas=2, rollout={"deadline": "10s"})
    nodes = server.settle(2)
    endless = {"name": "m", "uri": store.put("endless.onnx", models.endless())}
    with server.load() as load:
        server.patch(models=[endless | {"check": {"uri": store.put("check.npz", models.check(0))}}])
        server.wait("Stalled", saying="DeadlineExceeded: .*no progress for 10s")
        eventually(lambda: server.in_service() == nodes, "the canary to return")
        server.patch(models=[store.model(2)], rollout=None)
        server.settle(2)
    assert (load.failures, server.restarts()) == ([], {})
