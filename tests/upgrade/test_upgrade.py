"""From the last release to the working tree, with the real Helm and under load."""

import json
from contextlib import closing

import pytest

from lab import Address, Client, Namespace, eventually, models, steadily
from lab.cluster import CONTROL_PLANE, LABCLUSTER, run
from lab.installation import (
    IMAGE_ARCHIVE,
    RELEASED_TAG,
    STATIC_NAMESPACES,
    helm_upgrade,
    own_pods,
    wait_until_running,
)
from lab.node import NodeFiles

NEW_TAG = "dev"
TOKEN = "a-token"
HOST_PORT = 20000
HEALTHY, QUARANTINED = ["n1", "n2"], "n3"
SLOW = 300


def tags(pods):
    return {pod["spec"]["containers"][0]["image"].rsplit(":", 1)[1] for pod in pods}


def served(server, node):
    """The revision and the digests, as that node's process reports them."""
    serving = json.loads(server.read(node, "/status"))["serving"]
    return serving["revision"], [(m["name"], m["digest"], m["checkDigest"]) for m in serving["models"]]


def lasting_facts(server):
    """What no upgrade may change."""
    status = server.get()["status"]
    quarantine = server.replicas()[QUARANTINED]["status"]["quarantine"]
    assert not quarantine.get("released")
    return {
        "revisions": (status["servingRevision"], status["wantedRevision"]),
        "served": [served(server, node) for node in HEALTHY],
        "quarantine": (quarantine["cause"]["reason"], quarantine["since"], quarantine["clearSince"]),
        "nodes": server.in_service(),
    }


@pytest.mark.timeout(1800)
def test_an_upgrade_fails_no_request_and_keeps_all_that_was_stored(cluster, store, tmp_path):
    namespace = Namespace(cluster, STATIC_NAMESPACES[0])
    namespace.secret("token", {"token": TOKEN})
    model = store.model(1) | {"check": {"uri": store.put("check.npz", models.check(1))}}
    spec = {"models": [model], "replicas": 2, "nodeProblems": {"recoverAfter": "2h"}}
    daemon = namespace.model_server("daemon", **spec)
    static = namespace.model_server(
        "static", **spec, mode="StaticPod", hostPort=HOST_PORT, access={"tokenSecretName": "token"}
    )
    servers = [daemon, static]
    quarantine_and_clear(cluster, servers)
    facts = [lasting_facts(server) for server in servers]
    containers = [server.containers() for server in servers]
    run("cp", "--archive", NodeFiles(static, "n1").state, released_files := tmp_path / "state")
    run(LABCLUSTER, "load", IMAGE_ARCHIVE)

    def is_unchanged():
        assert [lasting_facts(server) for server in servers] == facts
        return True

    with daemon.load() as daemon_load, static.load(token=TOKEN) as static_load:
        helm_upgrade(f"--set=serverImage.tag={RELEASED_TAG}")
        eventually(
            lambda: tags(own_pods(cluster, "operator") + own_pods(cluster, "agent")) == {NEW_TAG},
            "the new operator and agents",
            timeout=SLOW,
        )
        wait_until_running(cluster)
        check_that_released_servers_take_a_new_model(namespace, store)
        for server in servers:
            server.settle(HEALTHY)
            server.wait("Guarded", timeout=SLOW)
            assert tags(server.guards()) == {NEW_TAG}
        steadily(is_unchanged, 3)
        assert [server.containers() for server in servers] == containers, "a held server was restarted"

        helm_upgrade()
        for server in servers:
            eventually(lambda s=server: tags(s.owned("pods")) == {NEW_TAG}, "the new servers", timeout=SLOW)
            server.settle(HEALTHY, timeout=SLOW)
        steadily(is_unchanged, 3)
    for load in daemon_load, static_load:
        print(f"{len(load.outcomes)} requests")
        assert not load.failures and load.versions == {1}

    check_that_the_new_server_boots_offline(static, "n1", released_files, store)


def quarantine_and_clear(cluster, servers):
    """Afterwards, only the operator's own record keeps the node out."""
    for server in servers:
        server.settle(2, timeout=SLOW)

    def quarantines():
        return [server.replicas()[QUARANTINED]["status"]["quarantine"] for server in servers]

    cluster.set_condition(QUARANTINED, "KernelDeadlock")
    eventually(quarantines, "the quarantines")
    for server in servers:
        server.settle(HEALTHY, timeout=SLOW)
    cluster.set_condition(QUARANTINED, "KernelDeadlock", "False")
    eventually(lambda: all(found["clearSince"] for found in quarantines()), "the node to be clear")


def check_that_released_servers_take_a_new_model(namespace, store):
    """A released server refuses a config with a field that it does not know."""
    static = {"mode": "StaticPod", "hostPort": HOST_PORT + 10, "access": {"anonymous": True}}
    for name, mode in ("held-daemon", {}), ("held-static", static):
        server = namespace.model_server(name, models=[store.model(2)], replicas=2, **mode)
        server.settle(2, timeout=SLOW)
        server.patch(models=[store.model(3)])
        server.settle(2, timeout=SLOW)
        assert set(server.versions().values()) == {3} and tags(server.owned("pods")) == {RELEASED_TAG}
        server.delete()


def check_that_the_new_server_boots_offline(server, node, released_files, store):
    """The node gets back every file that the release wrote, but for the manifest, which names the image."""
    cluster, files = server.cluster, NodeFiles(server, node)
    store.off()
    for host in CONTROL_PLANE, *cluster.nodes:
        cluster.off(host)
    run("rm", "--recursive", files.state)
    run("cp", "--archive", released_files, files.state)
    cluster.boot(node)
    with closing(Client(cluster, Address(cluster.address(node), HOST_PORT), token=TOKEN)) as client:
        assert eventually(client.version, "the static pod to answer", timeout=SLOW) == 1
    assert tags([json.loads(files.manifest.read_text())]) == {NEW_TAG}
