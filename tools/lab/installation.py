"""modelet's own installation in the test cluster."""

import hashlib
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.cluster import LAB_DIR, LABCLUSTER, PROJECT, Cluster, Json, host_pid, is_ready, run
from lab.resources import Namespace
from lab.waiting import eventually

CHART = PROJECT / "charts/modelet"
IMAGE_ARCHIVE = PROJECT / "target/image.tar"
IMAGE = "localhost/modelet:dev"
RELEASE = "modelet"
SYSTEM_NAMESPACE = "modelet-system"
STATIC_NAMESPACES = [f"edge-{number}" for number in range(6)]
STATIC_SECRETS = ["token", "login"]
PULL_SECRET = "pull-secret"
VALUES: Json = {
    "image": dict(zip(["repository", "tag"], IMAGE.split(":"), strict=True)),
    "imagePullSecrets": [{"name": PULL_SECRET}],
    "staticPods": {"namespaces": STATIC_NAMESPACES, "secretNames": STATIC_SECRETS},
}


def why_no_cluster() -> str | None:
    done = subprocess.run([LABCLUSTER, "check"], capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None


@contextmanager
def running_cluster() -> Iterator[None]:
    """A cluster that is already up in LAB_DIR is used, and left up."""
    if host_pid("switch"):
        yield
        return
    try:
        subprocess.run([LABCLUSTER, "up"], check=True)
        yield
    finally:
        subprocess.run([LABCLUSTER, "down"], check=True)


def helm_upgrade(*arguments: str, chart: Path = CHART) -> str:
    """Install or upgrade with the tests' values, and whatever `arguments` set on top of them."""
    command = ["helm", "upgrade", "--install", RELEASE, str(chart), "--namespace", SYSTEM_NAMESPACE]
    return run(*command, "--values=-", *arguments, stdin=json.dumps(VALUES))


def own_pods(cluster: Cluster, component: str) -> list[Json]:
    """The operator's or the agent's."""
    return cluster.items("pods", SYSTEM_NAMESPACE, f"app.kubernetes.io/component={component}")


def leader(cluster: Cluster) -> Json:
    """The pod of the operator that holds the lease."""
    [lease] = cluster.items("leases", SYSTEM_NAMESPACE)
    return cluster.get("pods", lease["spec"]["holderIdentity"], SYSTEM_NAMESPACE)


def wait_until_running(cluster: Cluster) -> None:
    def running() -> bool:
        for workload in cluster.items("deployments", SYSTEM_NAMESPACE):
            assert workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
            assert workload["status"]["updatedReplicas"] == workload["spec"]["replicas"]
        for component, count in ("operator", 2), ("agent", len(cluster.nodes)):
            ready = [is_ready(pod) for pod in own_pods(cluster, component)]
            assert ready == [True] * count, f"{component} pods ready: {ready}"
        return is_ready(leader(cluster))

    eventually(running, "the operator and the agents", timeout=120)


def install(cluster: Cluster) -> None:
    """Bring the cluster up to date with target/image.tar and the chart."""
    assert IMAGE_ARCHIVE.exists(), "there is no image; run `make image`"
    digest = hashlib.sha256(json.dumps(VALUES).encode())
    for file in [IMAGE_ARCHIVE, *sorted(path for path in CHART.rglob("*") if path.is_file())]:
        digest.update(file.read_bytes())
    stamp = LAB_DIR / "installed"
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        run(LABCLUSTER, "load", IMAGE_ARCHIVE)
        Namespace(cluster, SYSTEM_NAMESPACE).create("privileged")
        for name in STATIC_NAMESPACES:
            Namespace(cluster, name).create("privileged")
        helm_upgrade()
        if stamp.exists():  # The image keeps its name, so only new pods run the new one.
            cluster.kubectl("delete", "pods", "--all", "--namespace", SYSTEM_NAMESPACE)
        stamp.write_text(digest.hexdigest())
    wait_until_running(cluster)
