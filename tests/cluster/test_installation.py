"""Upgrading and uninstalling, with the real Helm."""

import io
from functools import partial

import numpy as np
import pytest
from onnx import helper

from lab import eventually
from lab.cluster import PROJECT, CommandFailed, is_ready, run
from lab.installation import (
    CHART,
    RELEASE,
    REPOSITORY,
    SYSTEM_NAMESPACE,
    helm_upgrade,
    leader,
    load_variant,
    own_pods,
    wait_until_running,
)
from lab.resources import Namespace
from support.graphs import build, floats

pytestmark = pytest.mark.disruptive


@pytest.fixture(autouse=True)
def installed_again(cluster):
    yield
    Namespace(cluster, SYSTEM_NAMESPACE).create("privileged")
    helm_upgrade()


def images(server):
    return {
        pod["spec"]["containers"][0]["image"].removeprefix(f"{REPOSITORY}:") for pod in server.owned("pods")
    }


def nodes_that_tried(namespace, tag):
    events = [event for event in namespace.items("events") if f"{REPOSITORY}:{tag}" in event["message"]]
    return {event["source"]["host"] for event in events if "host" in event["source"]}


def model_whose_check_tract_fails(store):
    """An adder with a second output, the largest x. tract rejects the check, which holds only infinities."""
    nodes = [helper.make_node("Add", ["x", "one"], ["y"]), helper.make_node("ReduceMax", ["x"], ["z"])]
    x, y = (floats(name, "batch") for name in "xy")
    model = build(nodes, [x], [y, floats("z", 1)], {"one": np.float32(1)})
    np.savez(check := io.BytesIO(), **{"in/x": np.float32([-np.inf] * 2), "out/z": np.float32([-np.inf])})
    uri = store.put("m.onnx", model.SerializeToString())
    return {"name": "m", "uri": uri, "check": {"uri": store.put("check.npz", check.getvalue())}}


def test_upgrades_drop_no_request_and_a_bad_image_stops_at_one_node(
    cluster, namespace, static_namespace, host_port, store
):
    model = model_whose_check_tract_fails(store)
    server = namespace.model_server(models=[model], replicas=2)
    static = static_namespace.model_server(
        models=[model], replicas=1, mode="StaticPod", hostPort=host_port, access={"anonymous": True}
    )
    load_variant("next")
    load_variant("broken", "ORT_DYLIB_PATH=/absent")
    nodes = server.settle(2)
    static.settle(1)
    assert len({pod["spec"]["nodeName"] for pod in own_pods(cluster, "operator")}) == 2
    containers, first_leader = (server.containers(), static.containers()), leader(cluster)["metadata"]["name"]

    with server.load() as load:
        helm_upgrade("--set=image.tag=next,serverImage.tag=dev")
        eventually(lambda: leader(cluster)["metadata"]["name"] != first_leader, "a new leader")
        wait_until_running(cluster)
        server.settle(nodes)
        assert (server.containers(), static.containers()) == containers, (
            "the servers' image was not held back"
        )

        helm_upgrade("--set=image.tag=next")
        assert server.get()["status"]["wantedImage"].endswith(":next"), "helm returned before status was true"
        eventually(lambda: images(server) == images(static) == {"next"}, "the new image")
        server.settle(nodes)
        static.settle(1)
        static.delete()
        containers = server.containers()

        for tag, cause in ("broken", "CheckFailed"), ("absent", "ImagePullFailed"):
            helm_upgrade(f"--set=image.tag=next,serverImage.tag={tag}")
            server.wait("Stalled", saying=f"(?=.*node n.)(?=.*({cause}))")
            assert len(eventually(partial(nodes_that_tried, namespace, tag), "the kubelet's events")) == 1
        eventually(lambda: server.containers() == containers, "the good pods to be left alone")
    assert not load.failures and load.versions == {1}


def test_uninstalling_and_the_other_ways_to_install(
    cluster, namespace, static_namespace, host_port, store, tmp_path
):
    uninstall = ["helm", "uninstall", RELEASE, "--namespace", SYSTEM_NAMESPACE]
    helm_upgrade("--set=staticPods.manifestDir=/etc/unwatched,staticPods.startTimeout=3s")
    wait_until_running(cluster)
    static = static_namespace.model_server(
        models=[store.model(1)], replicas=1, mode="StaticPod", hostPort=host_port, access={"anonymous": True}
    )
    static.wait("Stalled", saying=r"the kubelet watches /etc/unwatched .*staticPods\.manifestDir")

    with pytest.raises(CommandFailed, match="orphan the static pods"):
        helm_upgrade("--set-json=staticPods.namespaces=[]")
    with pytest.raises(CommandFailed, match="delete-modelservers-first"):
        run(*uninstall)
    assert is_ready(leader(cluster))
    static.delete()
    eventually(lambda: not any(any(cluster.file(node, "/etc/unwatched").iterdir()) for node in cluster.nodes))
    run(*uninstall)
    assert cluster.items("modelservers") == [], "the CRDs stay"
    eventually(lambda: not cluster.items("pods", SYSTEM_NAMESPACE), "modelet's pods to go")

    # Its namespace is `restricted`, and there is no agent.
    cluster.kubectl("apply", "-f", PROJECT / "manifests/install.yaml")
    try:
        server = namespace.model_server(models=[store.model(1)], replicas=1)
        [node] = server.settle(1)
        assert server.version_on(node) == 1
    finally:
        names = cluster.kubectl("get", "-f", PROJECT / "manifests/install.yaml", "--output=name").split()
        temporary = [
            name for name in names if not name.startswith(("namespace/", "customresourcedefinition"))
        ]
        cluster.kubectl("delete", "--namespace", SYSTEM_NAMESPACE, *temporary)

    Namespace(cluster, SYSTEM_NAMESPACE).create("privileged")
    run("helm", "package", CHART, "--destination", tmp_path)
    helm_upgrade(chart=next(tmp_path.glob("modelet-*.tgz")))
    server.patch(models=[store.model(2)])
    server.settle([node])
    assert server.version_on(node) == 2
