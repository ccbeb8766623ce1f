"""A good revision that waits for a window and for a person, and is then undone."""

import pytest

from lab import eventually, rollouts
from lab.cluster import CommandFailed

SIGNATURE = "hunter2"


def test_a_revision_reaches_no_node_early_and_is_undone_without_its_source(cluster, either_mode, store):
    (namespace, mode), (first, *others) = either_mode, cluster.nodes
    old_model = store.model(1)
    signed = old_model | {"uri": f"{old_model['uri']}?signature={SIGNATURE}"}
    server = namespace.model_server(models=[signed], **mode)
    server.settle()
    old = rollouts.record(server)["settled"]
    with pytest.raises(CommandFailed, match="nothing to promote"):
        rollouts.command(server, "promote")

    with server.load() as load, rollouts.watching(server) as arrivals:
        opens = rollouts.hold_after_first_node(server, [store.model(2)])
        assert server.versions() == {first: 2} | dict.fromkeys(others, 1)
        assert [server.condition(kind)["status"] for kind in ("Stalled", "UpToDate")] == ["False", "False"]
        promoted = rollouts.promote(server)
        assert (rollouts.record(server)["phase"], set(server.versions().values())) == ("Probation", {2})
        eventually(lambda: sorted(arrivals.of(2)) == cluster.nodes, "every node's client to see the revision")

        history = rollouts.command(server, "history")
        assert f"{old['revision']}  Settled (previous)" in history and old["pins"][0]["sha256"] in history
        assert old_model["uri"] in history and SIGNATURE not in history + str(server.get()["status"])
        rollouts.undo_offline(server, store, version=1)
    assert rollouts.count_early(arrivals.of(2), first, opens, promoted) == 0
    assert (load.failures, load.versions) == ([], {1, 2})
    assert server.get()["spec"]["models"] == [signed]
    assert rollouts.record(server)["settled"]["pins"][0]["sha256"] == old["pins"][0]["sha256"]


def test_a_pod_that_starts_during_a_hold_gets_its_own_stages_revision(cluster, namespace, store):
    first, last = cluster.nodes[0], cluster.nodes[-1]
    stage = {"nodeSelector": {"kubernetes.io/hostname": first}, "hold": "Manual"}
    server = namespace.model_server(models=[store.model(1)], rollout={"stages": [stage]})
    server.settle()
    server.patch(models=[store.model(2)])
    server.wait("Reconciling", saying="^Holding: ")
    held = server.versions()
    assert (held[first], held[last]) == (2, 1)

    pods = server.pods()
    namespace.kubectl("delete", "pod", *(pods[node]["metadata"]["name"] for node in (first, last)))
    eventually(lambda: server.versions() == held, "the new pods to serve what the old ones did")
    server.wait("Reconciling", saying="^Holding: ")

    # With no revision named, undo gives up the one that is held.
    rollouts.command(server, "undo")
    server.settle()
    assert set(server.versions().values()) == {1}
