"""Usage: tools/venv client python tools/record_released.py "$(tools/released)"

Runs the last release in a new test cluster, and saves its resources in tests/released/resources.
"""

import sys
from pathlib import Path

import yaml

from lab import Cluster, ModelServer, Namespace, Store, eventually, models
from lab.cluster import PROJECT, in_network, run_in_network
from lab.installation import STATIC_NAMESPACES, install_released, running_cluster

SAMPLES = PROJECT / "tests/released/resources"


def save(name: str, server: ModelServer) -> None:
    objects = [server.get(), *server.replicas().values()]
    for found in objects:
        found["metadata"].pop("managedFields", None)
        found["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    SAMPLES.mkdir(parents=True, exist_ok=True)
    (SAMPLES / f"{name}.yaml").write_text(yaml.safe_dump_all(objects, width=200))


def record(cluster: Cluster, store: Store) -> None:
    namespace = Namespace(cluster, STATIC_NAMESPACES[0])
    namespace.secret("token", {"token": "a-token"})
    namespace.secret("login", {"HF_TOKEN": "another-token"})
    check = {"uri": store.put("check.npz", models.check(1)), "tolerance": 0.001}
    model = store.model(1) | {"check": check, "engine": "tract"}
    spec = {
        "replicas": 2,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "resources": {"limits": {"cpu": "250m", "memory": "512Mi"}},
        "access": {"tokenSecretName": "token"},
        "nodeProblems": {"recoverAfter": "1h", "conditions": [{"type": "GpuMissing", "status": "True"}]},
    }
    second = store.model(1) | {"name": "second", "credentialsSecretName": "login"}
    daemon = namespace.model_server("daemon", models=[model, second], **spec)
    static = namespace.model_server("static", models=[model], mode="StaticPod", hostPort=20000, **spec)
    namespace.kubectl("annotate", "modelserver", "daemon", "modelet.dev/reload=1")
    for server in daemon, static:
        server.settle(2, timeout=300)
        save(f"settled-{server.name}", server)

    store.bytes_per_second = 1000
    slow = store.model(2, ballast=1 << 20)
    static.patch(models=[slow])
    eventually(lambda: store.downloads[slow["uri"]], "the first node's download")
    save("mid-rollout", static)
    store.bytes_per_second = None

    static.patch(models=[store.model(3) | {"check": check}])
    static.wait("Stalled", saying="CheckFailed")
    save("stalled-model", static)
    daemon.patch(resources={"limits": None, "requests": {"memory": "9Ti"}})
    daemon.wait("Stalled", saying="NoRoom")
    save("stalled-pod", daemon)

    static.patch(models=[model])
    node, _ = static.settle(2, timeout=300)
    cluster.set_condition(node, "KernelDeadlock")
    static.settle(sorted(set(cluster.nodes) - {node}), timeout=300)
    cluster.set_condition(node, "KernelDeadlock", "False")
    eventually(lambda: static.replicas()[node]["status"]["quarantine"]["clearSince"], "the node to be clear")
    save("quarantined", static)


if __name__ == "__main__":
    if in_network():
        install_released(Cluster(), Path(sys.argv[1]))
        record(Cluster(), Store())
    else:
        with running_cluster():
            sys.exit(run_in_network(sys.executable, *sys.argv))
