"""A site whose only link is to one registry, and then not even that."""

import json

import pytest

from lab import Namespace, eventually, models
from lab.cluster import CLIENT_IP, run
from lab.installation import (
    PULL_SECRET,
    RELEASE,
    SYSTEM_NAMESPACE,
    helm_upgrade,
    wait_until_running,
    write_variant,
)
from support.registry import PASSWORD, Registry

DOCKER_CONFIG = "kubernetes.io/dockerconfigjson"
MODEL = models.adder(7, ballast=1_000_000)
CHECK = models.check(7)


@pytest.fixture
def registry(cluster, tmp_path):
    with Registry(tmp_path, CLIENT_IP) as registry:
        yield registry


@pytest.fixture
def model(registry, tmp_path):
    """An entry for `spec.models`, whose Secret is `login`."""
    (tmp_path / "m.onnx").write_bytes(MODEL)
    (tmp_path / "check.npz").write_bytes(CHECK)
    uri = registry.push("defects:v1", tmp_path, "m.onnx", "check.npz")
    return {"name": "m", "uri": uri, "credentialsSecretName": "login", "check": {"path": "check.npz"}}


@pytest.fixture
def bare_cluster(cluster):
    """Without modelet, which is put back afterwards."""
    run("helm", "uninstall", RELEASE, "--namespace", SYSTEM_NAMESPACE, "--no-hooks")
    cluster.kubectl("delete", "pods", "--all", "--namespace", SYSTEM_NAMESPACE)
    yield cluster
    Namespace(cluster, SYSTEM_NAMESPACE).kubectl("delete", "secret", PULL_SECRET, "--ignore-not-found")
    helm_upgrade()


@pytest.mark.disruptive
def test_one_registry_gives_the_image_and_one_download_and_is_then_not_needed(
    namespace, bare_cluster, registry, model
):
    cluster = bare_cluster
    registry.copy(f"docker-archive:{write_variant('v1')}", "modelet:v1")
    manifest = json.loads(registry.oras("manifest", "fetch", f"{registry.address}/modelet:v1"))
    for node in cluster.nodes:
        authority = cluster.file(node, f"/etc/containerd/certs.d/{registry.address}/ca.crt")
        authority.parent.mkdir(parents=True)
        authority.write_bytes(registry.authority.crt.read_bytes())
    for place in Namespace(cluster, SYSTEM_NAMESPACE), namespace:
        place.secret(PULL_SECRET, {".dockerconfigjson": registry.login()}, DOCKER_CONFIG)
    helm_upgrade(f"--set=image.repository={registry.address}/modelet,image.tag=v1")
    wait_until_running(cluster)

    namespace.secret("login", registry.secret(), DOCKER_CONFIG)
    server = namespace.model_server(models=[model])
    server.settle()
    assert server.versions() == dict.fromkeys(cluster.nodes, 7)
    assert min(registry.downloads(layer["digest"]) for layer in manifest["layers"]) >= len(cluster.nodes)
    assert (registry.downloads(MODEL), registry.downloads(CHECK)) == (1, 1)

    registry.off()
    server.patch(replicas=2)
    sick, _ = server.settle(2)
    cluster.set_condition(sick, "KernelDeadlock")
    healthy = sorted(set(cluster.nodes) - {sick})
    eventually(lambda: server.in_service() == healthy, "the replacement to serve")
    assert [server.version_on(node) for node in healthy] == [7, 7]
    assert PASSWORD not in json.dumps([server.get(), server.replicas(), server.events(), server.pods()])


def test_static_pods_log_in_and_share_one_download(static_namespace, host_port, registry, model):
    static_namespace.secret("login", registry.secret(), DOCKER_CONFIG)
    static = {"mode": "StaticPod", "hostPort": host_port, "access": {"anonymous": True}}
    server = static_namespace.model_server(models=[model], replicas=2, **static)
    server.settle(2)
    assert (registry.downloads(MODEL), registry.downloads(CHECK)) == (1, 1)

    registry.off()
    server.patch(replicas=3)
    server.settle()
    assert set(server.versions().values()) == {7}
