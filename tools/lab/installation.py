"""modelet's own installation in the test cluster."""

import hashlib
import io
import json
import secrets
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from lab.cluster import LAB_DIR, LABCLUSTER, PROJECT, Cluster, Json, is_ready, run
from lab.resources import Namespace
from lab.waiting import eventually

CHART = PROJECT / "charts/modelet"
IMAGE_ARCHIVE = PROJECT / "target/image.tar"
REPOSITORY = "localhost/modelet"
RELEASED_TAG = "released"
RELEASE = "modelet"
SYSTEM_NAMESPACE = "modelet-system"
STATIC_NAMESPACES = [f"edge-{number}" for number in range(6)]
STATIC_SECRETS = ["token", "login"]
PULL_SECRET = "pull-secret"
RELEASED_VALUES: Json = {
    "image": {"repository": REPOSITORY, "tag": "dev"},
    "imagePullSecrets": [{"name": PULL_SECRET}],
    "staticPods": {"namespaces": STATIC_NAMESPACES, "secretNames": STATIC_SECRETS},
}
# The released chart refuses the values that were added since.
VALUES: Json = RELEASED_VALUES | {
    "staticPods": RELEASED_VALUES["staticPods"] | {"labelKeys": ["cost-center"]}
}


def why_no_cluster() -> str | None:
    done = subprocess.run([LABCLUSTER, "check"], capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None


@contextmanager
def running_cluster(folder: Path = LAB_DIR, nodes: int = 3) -> Iterator[list[str]]:
    """A cluster that is already up in the folder is used, and left up.

    Yields the prefix that runs a command on its network.
    """
    labcluster = ["env", f"LAB_DIR={folder}", str(LABCLUSTER)]
    if subprocess.run([*labcluster, "pid", "switch"], capture_output=True).returncode == 0:
        yield [*labcluster, "exec"]
        return
    try:
        subprocess.run([*labcluster, "up", str(nodes)], check=True)
        yield [*labcluster, "exec"]
    finally:
        subprocess.run([*labcluster, "down"], check=True)


def helm_upgrade(*arguments: str, chart: Path = CHART, values: Json = VALUES) -> str:
    """Install or upgrade with the tests' values, and whatever `arguments` set on top of them."""
    command = ["helm", "upgrade", "--install", RELEASE, str(chart), "--namespace", SYSTEM_NAMESPACE]
    return run(*command, "--values=-", *arguments, stdin=json.dumps(values))


def helm() -> str:
    """The path of Helm, in the major version that $LAB_HELM names, if it names one."""
    return run(PROJECT / "tools/install", "helm").strip()


def render(*settings: str) -> list[Json]:
    """The chart's objects, with values such as "monitoring.podMonitor=true"."""
    command = [
        helm(),
        "template",
        RELEASE,
        str(CHART),
        "--namespace",
        SYSTEM_NAMESPACE,
        "--kube-version=1.31.0",
    ]
    return [found for found in yaml.safe_load_all(run(*command, *(f"--set={s}" for s in settings))) if found]


def write_variant(tag: str, *environment: str) -> Path:
    """An archive of the image under another tag, with more variables such as "A=b".

    No other image has any of its layers. A node keeps the layers that it has pulled, so a shared
    one would be downloaded or not according to which tests ran there before.
    """
    with tarfile.open(IMAGE_ARCHIVE) as source:
        files = {member.name: file.read() for member in source if (file := source.extractfile(member))}
    [manifest] = json.loads(files["manifest.json"])
    config = json.loads(files[manifest["Config"]])
    layers = {f"{number}.tar": made_unique(files[name]) for number, name in enumerate(manifest["Layers"])}
    config["config"]["Env"] += environment
    config["rootfs"]["diff_ids"] = [
        f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers.values()
    ]
    manifest = {"Config": "config.json", "RepoTags": [f"{REPOSITORY}:{tag}"], "Layers": list(layers)}
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps([manifest]).encode()}
    (path := LAB_DIR / "variant.tar").write_bytes(archived(layers | documents))
    return path


def made_unique(layer: bytes) -> bytes:
    """The layer with one more file, of random bytes. It is not compressed, even if Docker saved it so."""
    own = archived({"variant": secrets.token_bytes()})
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as target:
        for archive in layer, own:
            with tarfile.open(fileobj=io.BytesIO(archive)) as source:
                for member in source:
                    target.addfile(member, source.extractfile(member) if member.isfile() else None)
    return content.getvalue()


def archived(files: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def load_variant(tag: str, *environment: str) -> None:
    run(LABCLUSTER, "load", write_variant(tag, *environment))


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
        for workload in cluster.items("daemonsets", SYSTEM_NAMESPACE):
            assert workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
            assert workload["status"]["updatedNumberScheduled"] == len(cluster.nodes)
        for component, count in ("operator", 2), ("agent", len(cluster.nodes)):
            # A pod that is being deleted stays Ready until its kubelet has stopped it.
            pods = own_pods(cluster, component)
            ready = [is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods]
            assert ready == [True] * count, f"{component} pods ready: {ready}"
        return is_ready(leader(cluster))

    eventually(running, "the operator and the agents")


def create_namespaces(cluster: Cluster) -> None:
    for name in SYSTEM_NAMESPACE, *STATIC_NAMESPACES:
        Namespace(cluster, name).create("privileged")


def install_released(cluster: Cluster, folder: Path) -> None:
    """Install the last release in a new cluster, from the folder that tools/released prints."""
    run(LABCLUSTER, "load", folder / "target/image.tar")
    create_namespaces(cluster)
    helm_upgrade(f"--set=image.tag={RELEASED_TAG}", chart=folder / "charts/modelet", values=RELEASED_VALUES)
    wait_until_running(cluster)


def install(cluster: Cluster) -> None:
    """Bring the cluster up to date with target/image.tar and the chart, without waiting for its pods."""
    assert IMAGE_ARCHIVE.exists(), "there is no image; run `make image`"
    digest = hashlib.sha256(json.dumps(VALUES).encode())
    for file in [IMAGE_ARCHIVE, *sorted(path for path in CHART.rglob("*") if path.is_file())]:
        digest.update(file.read_bytes())
    stamp = LAB_DIR / "installed"
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        run(LABCLUSTER, "load", IMAGE_ARCHIVE)
        create_namespaces(cluster)
        helm_upgrade()
        if stamp.exists():  # The image keeps its name, so only new pods run the new one.
            cluster.kubectl("delete", "pods", "--all", "--namespace", SYSTEM_NAMESPACE)
        stamp.write_text(digest.hexdigest())
