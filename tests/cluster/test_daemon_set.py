"""The main job: a ModelServer in mode DaemonSet, from `kubectl apply` to `kubectl delete`."""

import json
import re
import time
from contextlib import closing

import onnxruntime
import pytest

from lab import Address, Client, eventually, models, steadily
from lab.client import Refused
from lab.cluster import condition
from lab.installation import PULL_SECRET
from lab.waiting import LONGEST_WAIT

OWNED = ["daemonsets", "configmaps", "services", "modelreplicas", "pods"]


def placement_labels(cluster, namespace):
    labels = [key for node in cluster.items("nodes") for key in node["metadata"]["labels"]]
    return [key for key in labels if key.startswith(f"{namespace.name}.modelet.")]


def test_a_model_is_served_on_every_node_and_leaves_nothing_behind(cluster, namespace, store):
    server = namespace.model_server(models=[store.model(7)])
    namespace.kubectl("wait", "--for=condition=Ready", "modelserver/demo", f"--timeout={LONGEST_WAIT}s")
    server.settle()

    [[reference]] = onnxruntime.InferenceSession(models.adder(7)).run(None, {"x": [0.0]})
    assert server.versions() == dict.fromkeys(cluster.nodes, reference)
    for pod in server.pods().values():
        assert pod["spec"]["imagePullSecrets"] == [{"name": PULL_SECRET}]
        assert "serviceAccountToken" not in json.dumps(pod["spec"]["volumes"])
    assert re.search(
        r"^demo +True +3 +3 +3 +DaemonSet .* 3 of 3", namespace.kubectl("get", "msrv"), re.MULTILINE
    )
    eventually(
        lambda: len(re.findall(r" n\d +Serving +true ", namespace.kubectl("get", "modelreplicas"))) == 3
    )
    eventually(lambda: re.search(r"Events:(?s:.*)Normal", namespace.kubectl("describe", "modelserver")))

    check_that_clients_stay_on_their_node(cluster, server)
    check_that_nothing_is_written_or_logged_when_idle(cluster, server)
    check_that_hand_edits_are_repaired(server)

    assert server.get()["metadata"]["generation"] == 1, "the operator wrote the spec"
    assert len(placement_labels(cluster, namespace)) == 3
    server.delete()
    eventually(lambda: not any(map(server.owned, OWNED)), "the owned objects to go")
    eventually(lambda: not placement_labels(cluster, namespace), "the node labels to go")


def check_that_clients_stay_on_their_node(cluster, server):
    preference = server.namespace.get("services", "demo")["spec"].get("trafficDistribution")
    if cluster.minor_version() < 34:
        assert preference != "PreferSameNode"
        eventually(lambda: server.version_from("n1"), "the Service to answer")
        return

    def all_go_to_n2():
        before = server.requests_served("n2")
        return [server.version_from("n2") for _ in range(15)] and server.requests_served("n2") == before + 15

    eventually(all_go_to_n2, "a node's clients to reach its own pod")


def check_that_nothing_is_written_or_logged_when_idle(cluster, server):
    def activity():
        objects = [write["objectRef"] for write in cluster.writes()]
        writes = [found for found in objects if found.get("namespace") == server.namespace.name]
        log = server.namespace.kubectl("logs", "--selector=modelet.dev/server", "--tail=-1")
        return writes, sorted(log.splitlines())  # The pods come in any order.

    def has_its_last_config(node):
        """The canary's config changes once more when the revision is settled, and it logs that."""
        pod = server.pods()[node]["metadata"]
        annotations = pod.get("annotations", {})
        volume = f"/var/lib/kubelet/pods/{pod['uid']}/volumes/kubernetes.io~downward-api/live"
        return cluster.file(node, f"{volume}/config").read_text() == annotations.get("modelet.dev/config", "")

    eventually(lambda: all(map(has_its_last_config, cluster.nodes)), "the kubelets to pass the configs on")
    time.sleep(3)  # The last writes of the start.
    writes, log = activity()
    time.sleep(12)
    assert writes and activity() == (writes, log)
    assert all(json.loads(line)["level"] == "INFO" for line in log)


def check_that_hand_edits_are_repaired(server):
    namespace = server.namespace

    def parts():
        return (
            namespace.get("configmaps", "demo")["data"],
            namespace.get("services", "demo")["spec"]["selector"],
            namespace.get("services", "demo")["spec"]["ports"],
            namespace.get("daemonsets", "demo")["spec"]["updateStrategy"],
            sorted(server.replicas()),
        )

    before, containers = parts(), server.containers()
    strategy = {"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 3}}}}
    namespace.kubectl("patch", "daemonset", "demo", "--patch", json.dumps(strategy))
    renumber = [{"op": "replace", "path": "/spec/ports/0/port", "value": 80}]
    namespace.kubectl("patch", "service", "demo", "--type=json", "--patch", json.dumps(renumber))
    namespace.kubectl("patch", "configmap", "demo", "--patch", json.dumps({"data": {"config.json": "{}"}}))
    eventually(lambda: parts() == before, "the edits to be undone")
    namespace.kubectl("delete", "service/demo", "modelreplica/demo.n1")
    eventually(lambda: parts() == before, "the deletions to be undone")
    server.settle()
    assert server.containers() == containers


def test_each_failure_shows_in_the_message_with_its_node_and_cause(namespace, store):
    def says(pattern):
        def stalled():
            """One reading for all that follows, since a server that restarts is not Stalled for a moment."""
            server.wait("Stalled", saying=rf"(?s)(?=.*node n\d)(?=.*{pattern})", timeout=0)
            found = server.get()
            return condition(found, "Stalled")["status"] == "True" and found

        found = eventually(stalled, f"a stall that says {pattern}")
        assert condition(found, "Ready")["status"] == "False"
        assert re.search(pattern, found["status"]["message"] + condition(found, "Stalled")["reason"])

    server = namespace.model_server(models=[{"name": "m", "uri": store.url("absent.onnx")}], replicas=1)
    says("404")
    server.patch(models=[store.model(1) | {"sha256": "0" * 64}])
    says("DigestMismatch")
    server.patch(models=[{"name": "m", "uri": store.put("cut.onnx", models.adder(1)[:-30])}])
    says("InvalidModel")
    server.patch(models=[store.model(2, ballast=48 << 20)], resources={"limits": {"memory": "40Mi"}})
    says("OOMKilled")
    assert any(event["type"] == "Warning" for event in server.events())

    server.patch(models=[store.model(3)], resources=None)
    [node] = server.settle(1)
    assert server.version_on(node) == 3


def test_an_object_of_the_same_name_is_reported_and_left_alone(namespace, store):
    namespace.kubectl("create", "service", "clusterip", "demo", "--tcp=80")
    theirs = namespace.get("services", "demo")
    server = namespace.model_server(models=[store.model(1)], replicas=0)
    server.wait("Stalled", saying="NameTaken: .*Service")
    steadily(lambda: namespace.get("services", "demo") == theirs, 2, "their Service being untouched")
    namespace.kubectl("delete", "service", "demo")
    server.wait("Stalled", "False")
    eventually(lambda: server.owned("services"), "its own Service")


def test_a_node_port_asks_for_a_token_that_rotates_without_a_restart(cluster, namespace, store):
    namespace.secret("token", {"token": "old"})
    server = namespace.model_server(
        models=[store.model(1)],
        replicas=1,
        service={"type": "NodePort", "port": 80},
        access={"tokenSecretName": "token"},
    )
    [node] = server.settle(1)
    containers = server.containers()

    def version(token):
        port = namespace.get("services", "demo")["spec"]["ports"][0]["nodePort"]
        with closing(Client(cluster, Address(cluster.address("n2"), port), token=token)) as client:
            return client.version()

    assert eventually(lambda: version("old")) == 1
    with pytest.raises(Refused, match="401"):
        version(None)
    namespace.secret("token", {"token": "old\nnew\n"})

    def both_work():
        # The kubelet refreshes a pod's Secrets once a minute, or when the pod changes.
        pod = server.pods()[node]["metadata"]["name"]
        namespace.kubectl("annotate", "pod", pod, f"touched={time.time()}", "--overwrite")
        return version("old") == version("new")

    eventually(both_work, "the new token")
    assert server.containers() == containers

    server.patch(service={"type": "LoadBalancer", "annotations": {"example.com/pool": "a"}})
    eventually(lambda: namespace.get("services", "demo")["spec"]["type"] == "LoadBalancer")
    assert namespace.get("services", "demo")["metadata"]["annotations"]["example.com/pool"] == "a"


@pytest.mark.disruptive
def test_placement_follows_labels_taints_zones_and_room(cluster, namespace, store):
    # In this order, the operator knows of both zones even if it sees the server before the last label.
    for node, zone in ("n3", "b"), ("n1", "a"), ("n2", "a"):
        cluster.kubectl("label", "node", node, "site=plant", f"topology.kubernetes.io/zone={zone}")
    server = namespace.model_server(models=[store.model(1)], nodeSelector={"site": "plant"}, replicas=2)
    chosen, _ = server.settle(2)
    assert server.in_service() == [chosen, "n3"], "one replica in each zone"
    [spare] = {"n1", "n2"} - {chosen}
    first = server.containers()

    cluster.kubectl("taint", "node", spare, "dedicated=vision:NoSchedule")
    namespace.kubectl("scale", "modelserver", "demo", "--replicas=3")
    server.wait("Degraded", saying=f"NotEnoughNodes: .*{spare}.*dedicated")
    cluster.kubectl("taint", "node", spare, "dedicated-")
    server.settle(3)
    assert first.items() < server.containers().items()

    cluster.kubectl("label", "node", chosen, "site-")
    server.settle([spare, "n3"])
    assert server.containers()["n3"] == first["n3"]

    cluster.kubectl("taint", "node", chosen, "dedicated=vision:NoSchedule")
    pinned = {"models": [store.model(1)], "nodeSelector": {"kubernetes.io/hostname": chosen}}
    namespace.model_server("huge", models=[store.model(1)], resources={"requests": {"memory": "9Ti"}}).wait(
        "Stalled", saying="NoRoom: .*lower resources.requests"
    )
    namespace.model_server(
        "tolerant", **pinned, tolerations=[{"key": "dedicated", "operator": "Exists"}]
    ).settle([chosen])
