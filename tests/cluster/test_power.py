"""Static pods through power cuts, damaged files and the loss of the control plane."""

import base64
import json
import os
import random
import time
from contextlib import closing
from pathlib import Path

import pytest

from lab import Address, Client, eventually, steadily
from lab.client import Refused
from lab.cluster import CONTROL_PLANE, is_ready
from lab.installation import helm_upgrade, own_pods
from lab.node import NodeFiles, processes
from support import pictures, texts

pytestmark = pytest.mark.disruptive
TOKEN = "a-token"
BALLAST = 2 << 20
# The shortest that a server waits for a source or for the operator, in seconds.
NETWORK_WAIT = 10
SEED = int(os.environ.get("LAB_SEED", "1"))


class Edge:
    """A static replica on a node that holds no operator, so that cutting it disturbs nothing else."""

    def __init__(self, namespace, port, store, more_models=()):
        self.cluster = namespace.cluster
        operators = {pod["spec"]["nodeName"] for pod in own_pods(self.cluster, "operator")}
        self.node = min(set(self.cluster.nodes) - operators)
        self.address = Address(self.cluster.address(self.node), port)
        namespace.secret("token", {"token": TOKEN})
        self.server = namespace.model_server(
            mode="StaticPod",
            hostPort=port,
            access={"tokenSecretName": "token"},
            nodeSelector={"kubernetes.io/hostname": self.node},
            nodeProblems={"recoverAfter": "1s"},
            models=[store.model(1, BALLAST), *more_models],
        )
        self.files = NodeFiles(self.server, self.node)
        self.server.settle([self.node])

    def version(self, token=TOKEN, timeout=30):
        with closing(Client(self.cluster, self.address, token=token, timeout=timeout)) as client:
            return client.version()

    def boot(self):
        """Returns the first version that answers."""
        self.cluster.boot(self.node)
        return eventually(lambda: self.version(timeout=2), f"{self.node} to answer")

    def boot_alone(self):
        """Boot with no way to the control plane, and then give it back."""
        rule = ["INPUT", "--source", self.address.ip, "--protocol", "tcp", "--jump", "REJECT"]
        self.cluster.on(CONTROL_PLANE, "iptables", "--insert", *rule)
        try:
            return self.boot()
        finally:
            self.cluster.on(CONTROL_PLANE, "iptables", "--delete", *rule)


@pytest.fixture
def edge(static_namespace, host_port, store):
    return Edge(static_namespace, host_port, store)


def age(process):
    started = int((process / "stat").read_text().rsplit(")", 1)[1].split()[19]) / os.sysconf("SC_CLK_TCK")
    return float(Path("/proc/uptime").read_text().split()[0]) - started


def models_with_tasks(store, folder):
    text = store.put_folder(texts.write_model(folder / "text"), "model.onnx")
    picture = store.put_folder(pictures.classifier(folder / "picture").parent, "model.onnx")
    labels = {"uri": store.put("labels.txt", b"rust\nmoss\nfrost\n")}
    return [
        {"name": "text", "uri": text, "task": "text-embedding", "text": {"pooling": "max"}},
        {"name": "picture", "uri": picture, "task": "image-classification", "labels": labels},
    ]


def task_answers(cluster, address):
    """A text's embedding, and a green picture's label."""
    picture = base64.b64encode(pictures.encoded("lime")).decode()
    with closing(Client(cluster, address, token=TOKEN)) as client:
        embedding = json.loads(client.call("/models/text", {"inputs": "hello world"}))
        return embedding, json.loads(client.call("/models/picture", {"inputs": picture}))[0]["label"]


def test_a_node_boots_and_serves_with_no_control_plane_and_no_store(
    cluster, static_namespace, host_port, store, tmp_path
):
    edge = Edge(static_namespace, host_port, store, models_with_tasks(store, tmp_path))
    embedding, label = answers = task_answers(cluster, edge.address)
    assert (len(embedding), label) == (texts.DIMENSIONS, "moss")
    store.off()
    cluster.off(CONTROL_PLANE)
    cluster.off(edge.node)
    assert edge.boot() == 1
    process = edge.files.process()
    assert age(process) < NETWORK_WAIT
    assert task_answers(cluster, edge.address) == answers
    with pytest.raises(Refused, match="401"):
        edge.version(token=None)

    cluster.boot(CONTROL_PLANE)
    eventually(lambda: processes(cluster, edge.node, "agent"), "the agent to return")
    eventually(lambda: all(map(is_ready, own_pods(cluster, "agent"))))
    edge.server.settle([edge.node])
    steadily(lambda: edge.version() == 1 and edge.files.process() == process, 3, "the same process serving")

    # As after an I/O error, the cache stops taking writes. A restart must still find the model.
    cache = f"/var/lib/modelet/{edge.files.key}/cache"
    cluster.on(edge.node, "mount", "--bind", "--read-only", cache, cache)
    cluster.on(edge.node, "kill", "-KILL", process.name)
    eventually(
        lambda: edge.files.process() != process and edge.version() == 1, "a restart on a read-only disk"
    )
    mounts = (edge.files.process() / "mountinfo").read_text()
    assert " /var/cache/modelet ro," in mounts
    cluster.on(edge.node, "umount", cache)

    # The store is still off, so new replicas can get the tokenizer and the labels only from their peer.
    edge.server.patch(nodeSelector=None)
    for node in edge.server.settle(cluster.nodes):
        assert task_answers(cluster, edge.server.pod_address(node)) == answers


def test_power_cuts_leave_the_old_model_or_the_new(cluster, edge, store):
    chance = random.Random(SEED)

    def cut_when(reached, within):
        eventually(reached, "the moment to cut the power")
        time.sleep(chance.uniform(0, within))
        cluster.off(edge.node)

    def boot_without_store():
        store.off()
        version = edge.boot_alone()
        store.on()
        return version

    # During a download.
    store.bytes_per_second = BALLAST / 60
    second = store.model(2, BALLAST)
    edge.server.patch(models=[second])
    cut_when(lambda: store.downloads[second["uri"]], within=3)
    assert boot_without_store() == 1
    store.bytes_per_second = None
    eventually(lambda: edge.version() == 2, "the download to be finished")
    edge.server.settle([edge.node])

    # During a swap.
    third = store.model(3, BALLAST)
    edge.server.patch(models=[third])
    cut_when(lambda: store.downloads[third["uri"]], within=0.2)
    assert boot_without_store() in (2, 3)
    # Status may still tell of the time before the cut, so the node itself is asked first.
    eventually(lambda: edge.version() == 3, "the new model")
    edge.server.settle([edge.node])

    # During a change of manifest. Then the disk loses the end of every file that serving can do without.
    before = edge.files.manifest.read_text()
    edge.server.patch(resources={"limits": {"memory": "256Mi"}})
    eventually(lambda: edge.files.manifest.read_text() != before, "the new manifest")
    cut_when(lambda: True, within=2)
    damaged = [edge.files.state / "config/config.json", edge.files.state / "record.json"]
    for path in damaged:
        os.truncate(path, chance.randrange(1, 40))
    assert boot_without_store() == 3
    eventually(lambda: all(path.stat().st_size > 40 for path in damaged))
    edge.server.settle([edge.node])
    # With its record lost, the agent replaces the pod, and the mirror is slow to show that.
    assert eventually(edge.version, "the pod to answer") == 3


def test_a_node_that_was_off_cleans_up_when_it_returns(cluster, edge, static_namespace, namespace, store):
    others = namespace.model_server(models=[store.model(1)])
    others.settle()
    untouched = {node: container for node, container in others.containers().items() if node != edge.node}

    cluster.off(edge.node)
    cluster.kubectl("delete", "node", edge.node)
    cluster.kubectl("delete", "namespace", static_namespace.name, "--wait=false")
    eventually(lambda: not static_namespace.items("modelreplicas") and edge.node not in others.replicas())

    cluster.boot(edge.node)
    eventually(lambda: processes(cluster, edge.node, "agent") and not edge.files.present())
    others.settle(timeout=120)
    assert untouched.items() < others.containers().items()

    eventually(lambda: not cluster.find("namespaces", static_namespace.name), "the namespace to go")
    static_namespace.create("privileged")
    helm_upgrade()
