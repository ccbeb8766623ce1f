"""Changes of model and of pod, good and bad."""

import os
import re
import subprocess

import pytest

from lab import eventually, models, rollouts
from lab.cluster import CommandFailed, run

MIB = 1 << 20


def test_one_node_tries_a_model_out_of_traffic_and_the_rest_get_the_same_bytes(namespace, store):
    server = namespace.model_server(models=[store.model(1)])
    server.settle()
    containers = server.containers()
    with server.load() as load:
        model = store.model(2, ballast=MIB)
        model["check"] = {"uri": store.put("check.npz", models.check(2))}
        store.bytes_per_second = MIB / 60
        server.patch(models=[model])
        eventually(lambda: store.downloads[model["uri"]], "the first download")
        eventually(lambda: len(server.in_service()) == 2, "the first node to be out of traffic")

        # The download is cut, and the first node is left to try again by itself.
        store.off()
        server.wait("Reconciling", saying="SourceUnavailable: node n")
        assert server.condition("Stalled")["status"] == "False"
        before = store.downloads[model["uri"]]
        store.on()
        eventually(lambda: store.downloads[model["uri"]] > before, "the second download")
        store.put("v2.onnx", models.adder(3))
        store.bytes_per_second = None
        server.settle()
    assert (load.failures, load.versions - {2}, server.containers()) == ([], {1}, containers)
    assert set(server.versions().values()) == {2}

    server.patch(models=[model | {"check": None}])
    server.settle()
    store.put("v2.onnx", models.adder(4))
    namespace.kubectl("annotate", "modelserver", server.name, "modelet.dev/reload=now")
    eventually(lambda: set(server.versions().values()) == {4}, "the source to be pinned afresh")


def test_a_bad_model_stalls_on_one_node_and_a_newer_spec_overtakes_it(namespace, store):
    server = namespace.model_server(models=[store.model(1)], replicas=2)
    server.settle(2)
    good = server.get()["status"]["servingRevision"]
    renamed = {"name": "m", "uri": store.put("renamed.onnx", models.adder(2, output="z"))}
    failures = [
        ({"name": "m", "uri": store.put("broken.onnx", models.adder(2)[:-9])}, "InvalidModel"),
        (store.model(2) | {"check": {"uri": store.put("check.npz", models.check(3))}}, "CheckFailed"),
        (renamed, r"InterfaceChanged: .*\by\b.*allowInterfaceChange"),
    ]
    with server.load() as load:
        for model, saying in failures:
            server.patch(models=[model])
            server.wait("Stalled", saying=saying)
            status = server.get()["status"]
            assert status["servingRevision"] == good != status["wantedRevision"]
            assert server.condition("Ready")["status"] == "True"

        namespace.kubectl("scale", "modelserver", server.name, "--replicas=3")
        eventually(lambda: len(server.in_service()) == 3, "a pod that is made during the stall")
        server.wait("Stalled")
    # Each revision has a canary of its own, which need not be the same node.
    for reason in "InvalidModel", "CheckFailed", "InterfaceChanged":
        assert len(server.failed_loads(reason)) == 1, reason
    assert (load.failures, load.versions, set(server.versions().values())) == ([], {1}, {1})

    server.patch(rollout={"allowInterfaceChange": True})
    server.settle()
    assert set(server.versions().values()) == {2}


def test_a_revision_that_fails_on_the_last_node_is_taken_back_from_the_others(cluster, namespace, store):
    # Any node may be the canary, so only stages make one of them the last.
    *others, last = cluster.nodes
    stages = [{"nodeSelector": {"kubernetes.io/hostname": node}} for node in others]
    server = namespace.model_server(models=[store.model(1)], rollout={"stages": stages})
    server.settle()
    del store.files["v1.onnx"]  # The way back must lie in the caches.
    to_peers = ["-s", server.pod_address(last).ip, "-p", "tcp", "--dport", "9090"]
    with cluster.blocking(last, *to_peers, verdict="REJECT"), server.load() as load:
        # The source changes after the first node has read it, and the last node has no other.
        model = store.model(2, ballast=MIB)
        store.bytes_per_second = MIB / 60
        server.patch(models=[model])
        eventually(lambda: store.downloads[model["uri"]], "the first download")
        store.put("v2.onnx", models.adder(3))
        store.bytes_per_second = None
        server.wait("Stalled", saying=f"SourceChanged: .*node {last}")
        eventually(lambda: set(server.versions().values()) == {1}, "the last good model to return")
    assert (load.failures, load.versions) == ([], {1, 2})


def test_a_model_whose_load_ends_the_process_is_not_tried_again(namespace, store):
    server = namespace.model_server(models=[store.model(1)], replicas=2)
    nodes = server.settle(2)
    endless = {"name": "m", "uri": store.put("endless.onnx", models.endless())}
    check = {"uri": store.put("check.npz", models.check(0))}
    with server.load() as load:
        loading = rollouts.kill_canary(server, store, models=[endless | {"check": check}])
        assert "OOMKilled" not in server.wait("Stalled", saying=f"Crashed: .*node {loading}")["message"]
        eventually(lambda: server.in_service() == nodes, "the first node to return")
    assert (load.failures, load.versions, server.restarts()) == ([], {1}, {loading: 1})


def test_a_node_that_cannot_store_the_model_does_not_condemn_it(cluster, namespace, store):
    server = namespace.model_server(models=[store.model(1)])
    first, *others = server.settle()
    volumes = f"/var/lib/kubelet/pods/{server.pods()[first]['metadata']['uid']}/volumes"
    cache = f"{volumes}/kubernetes.io~empty-dir/cache"
    cluster.on(first, "chmod", "-R", "a-w", cache)
    server.patch(models=[store.model(2)])
    server.wait("Reconciling", saying=f"DiskFailure: node {first}")
    eventually(lambda: [server.version_on(node) for node in others] == [2, 2], "the other nodes")
    assert (server.version_on(first), server.condition("Stalled")["status"]) == (1, "False")

    cluster.on(first, "chmod", "-R", "a+w", cache)
    server.settle()
    assert set(server.versions().values()) == {2}


def test_a_revision_that_fits_only_alone_is_rolled_by_unloading(namespace, store):
    def revision(version, count):
        """Many small models, since loading one takes a multiple of its size that differs by engine."""
        return [
            store.model(version + 100 * index, ballast=12 * MIB) | {"name": f"m{index or ''}"}
            for index in range(count)
        ]

    server = namespace.model_server(
        models=revision(1, 8), replicas=1, resources={"limits": {"memory": "200Mi"}}
    )
    server.settle(1)
    server.patch(models=revision(2, 8))
    server.wait("Stalled", saying="OOMKilled: .*200Mi.*second replica")
    eventually(lambda: set(server.versions().values()) == {1}, "the lone replica's last good model")

    server.patch(models=revision(1, 8), replicas=2)
    server.settle(2)
    earlier = server.restarts()
    with server.load() as load:
        server.patch(models=revision(3, 8))
        server.settle(2)
        assert len(server.restarts() - earlier) == 1, "only the first node may be killed"
        earlier = server.restarts()
        server.patch(models=revision(4, 18))
        server.wait("Stalled", saying="OOMKilled: .*even with the old model unloaded")
        eventually(lambda: len(server.in_service()) == 2, "the first node to return")
    assert (load.failures, load.versions, len(server.restarts() - earlier)) == ([], {1, 3}, 1)
    assert set(server.versions().values()) == {3}


def test_pods_roll_ahead_of_the_model_that_needs_them_and_a_bad_pod_is_taken_back(namespace, store):
    namespace.secret("former", {"token": "old"})
    server = namespace.model_server(models=[store.model(1) | {"credentialsSecretName": "former"}], replicas=2)
    server.settle(2)
    first_pods = server.containers()
    with server.load() as load:
        namespace.secret("login", {"token": "secret"})
        namespace.kubectl("delete", "secret", "former")
        model = store.model(2) | {"credentialsSecretName": "login"}
        # The former Secret stays in the pods until the probation is over.
        server.patch(models=[model], rollout={"probation": "5s"})
        eventually(lambda: store.downloads[model["uri"]], "the new model's download")
        assert not set(server.containers().values()) & set(first_pods.values())
        eventually(lambda: "formerSecrets" not in server.get()["status"]["rollout"]["settledPod"])
        server.settle(2)
        good_pods = server.containers()

        server.patch(access={"tlsSecretName": "absent"})
        server.wait("Stalled", saying='the last good one stays: node n.*"absent" not found')
        eventually(lambda: server.containers() == good_pods, "the failed pod to be removed")

        def container():
            return namespace.get("daemonsets", server.name)["spec"]["template"]["spec"]["containers"][0]

        planned = container()
        namespace.kubectl("set", "env", "daemonset", server.name, "ADDED=by-hand")
        eventually(lambda: container() == planned, "a field that was added by hand to go")
    assert (load.failures, load.versions) == ([], {1, 2})


def test_modelet_status_follows_a_rollout(namespace, store, tmp_path):
    server = namespace.model_server(models=[store.model(1)], replicas=1)
    [node] = server.settle(1)
    command = [os.environ["MODELET"], "status", "--namespace", namespace.name]
    revision = server.get()["status"]["servingRevision"]
    # A replica's status is written after its server's.
    report = rf"demo: Ready, UpToDate: .*\n.*\n +{node} +Serving +in +{revision} +\w+"
    eventually(lambda: re.search(report, run(*command)), "the replica's line")
    with pytest.raises(CommandFailed, match="there is no ModelServer other"):
        run(*command, "other")

    printed = tmp_path / "printed"
    with printed.open("w") as output, subprocess.Popen([*command, "demo", "--watch"], stdout=output) as watch:
        try:
            eventually(printed.read_text, "the first report")
            server.patch(models=[store.model(2)])
            revision = server.settle(1) and server.get()["status"]["servingRevision"]
            eventually(lambda: re.search(rf"{node} +Serving +in +{revision}", printed.read_text()))
        finally:
            watch.terminate()
