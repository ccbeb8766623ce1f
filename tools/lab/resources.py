"""A namespace, and a ModelServer with what the operator makes of it."""

import json
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lab.client import USUAL_INPUTS, Address, Client, Load
from lab.cluster import Cluster, Json, condition
from lab.waiting import LONGEST_WAIT, eventually

SERVER_LABEL = "modelet.dev/server"
GUARD_LABEL = "modelet.dev/guard"


class Namespace:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name

    def create(self, pod_security: str = "restricted") -> None:
        labels = {"pod-security.kubernetes.io/enforce": pod_security}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}}
        )

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, *objects: Json) -> None:
        self.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def get(self, resource: str, name: str) -> Json:
        return self.cluster.get(resource, name, self.name)

    def items(self, resource: str, labels: str = "") -> list[Json]:
        return self.cluster.items(resource, self.name, labels)

    def secret(self, name: str, values: dict[str, str], kind: str = "Opaque") -> None:
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name},
                "type": kind,
                "stringData": values,
            }
        )

    def model_server(self, name: str = "demo", /, **spec: Any) -> "ModelServer":
        """Apply a ModelServer, without waiting for it."""
        self.apply(
            {
                "apiVersion": "modelet.dev/v1alpha1",
                "kind": "ModelServer",
                "metadata": {"name": name},
                "spec": spec,
            }
        )
        return ModelServer(self, name)


class ModelServer:
    def __init__(self, namespace: Namespace, name: str) -> None:
        self.cluster = namespace.cluster
        self.namespace = namespace
        self.name = name

    def get(self) -> Json:
        return self.namespace.get("modelservers", self.name)

    def patch(self, **spec: Any) -> None:
        """Merge fields into the spec. None removes a field."""
        self.namespace.kubectl(
            "patch", "modelserver", self.name, "--type=merge", "-p", json.dumps({"spec": spec})
        )

    def delete(self) -> None:
        self.namespace.kubectl("delete", "modelserver", self.name)

    def condition(self, kind: str) -> Json:
        return condition(self.get(), kind)

    def wait(self, kind: str, status: str = "True", saying: str = "", timeout: float = LONGEST_WAIT) -> Json:
        """Wait for a condition of the current spec whose "reason: message" matches `saying`."""

        def reached() -> Json:
            server = self.get()
            found = condition(server, kind)
            assert server["status"]["observedGeneration"] == server["metadata"]["generation"], "an old status"
            assert found["status"] == status, found
            assert re.search(saying, f"{found.get('reason')}: {found.get('message')}"), found
            return found

        return eventually(reached, f"{self.name} to be {kind}={status} {saying}", timeout)

    def settle(self, nodes: int | Sequence[str] | None = None, timeout: float = LONGEST_WAIT) -> list[str]:
        """Wait until the spec is served, on those nodes or that many (all, by default). Returns them."""
        wanted = self.cluster.nodes if nodes is None else nodes

        def settled() -> list[str]:
            for kind, status in ("Ready", "True"), ("UpToDate", "True"), ("Reconciling", "False"):
                self.wait(kind, status, timeout=0)
            serving = self.in_service()
            assert len(serving) == wanted if isinstance(wanted, int) else serving == sorted(wanted), serving
            assert sorted(self.pods()) == serving, "pods outside the Service"
            return serving

        return eventually(settled, f"{self.name} to settle on {wanted}", timeout)

    def owned(self, resource: str) -> list[Json]:
        return self.namespace.items(resource, f"{SERVER_LABEL}={self.name}")

    def pods(self) -> dict[str, Json]:
        """By node, the newest pod that is not on its way out."""
        pods = sorted(self.owned("pods"), key=lambda pod: pod["metadata"]["creationTimestamp"])
        return {
            pod["spec"]["nodeName"]: pod
            for pod in pods
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        }

    def guards(self) -> list[Json]:
        """The guard pods, which `owned` and `pods` leave out."""
        return self.namespace.items("pods", f"{GUARD_LABEL}={self.name}")

    def replicas(self) -> dict[str, Json]:
        return {replica["spec"]["node"]: replica for replica in self.owned("modelreplicas")}

    def containers(self) -> dict[str, str]:
        """By node, the id of the running container, which any restart or replacement changes."""
        return {
            node: pod["status"]["containerStatuses"][0]["containerID"] for node, pod in self.pods().items()
        }

    def process_id(self, node: str) -> int:
        """The id of that node's server process, as this machine knows it."""
        container = self.containers()[node].removeprefix("containerd://")
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # It has just ended.
                if container in (folder / "cgroup").read_text():
                    return int(folder.name)
        raise LookupError(f"no process in the container on {node}")

    def restarts(self) -> Counter[str]:
        """By node, leaving out those with none."""
        counts = {
            node: pod["status"]["containerStatuses"][0]["restartCount"] for node, pod in self.pods().items()
        }
        return +Counter(counts)

    def failed_loads(self, reason: str = r"\w+") -> set[str]:
        """The nodes whose process has failed to load a model, for that reason or for any."""
        pattern = rf'^modelet_model_load_failures_total\{{.*reason="{reason}".*\}} [1-9]'
        return {node for node in self.pods() if re.search(pattern, self.read(node, "/metrics"), re.MULTILINE)}

    def in_service(self) -> list[str]:
        """The nodes that the Service sends traffic to."""
        slices = self.namespace.items("endpointslices", f"kubernetes.io/service-name={self.name}")
        endpoints = [endpoint for found in slices for endpoint in found.get("endpoints") or []]
        return sorted({endpoint["nodeName"] for endpoint in endpoints if endpoint["conditions"].get("ready")})

    def events(self) -> list[Json]:
        return [
            event
            for event in self.namespace.items("events")
            if (event["involvedObject"]["kind"], event["involvedObject"]["name"])
            == ("ModelServer", self.name)
        ]

    def service_address(self) -> Address:
        spec = self.namespace.get("services", self.name)["spec"]
        return Address(spec["clusterIP"], spec["ports"][0]["port"])

    def pod_address(self, node: str, status_port: bool = False) -> Address:
        pod = self.pods()[node]
        serving, status = sorted(port["containerPort"] for port in pod["spec"]["containers"][0]["ports"])
        return Address(pod["status"]["podIP"], status if status_port else serving)

    def version_on(self, node: str, token: str | None = None) -> float:
        """Which adder that node's pod answers with."""
        with closing(Client(self.cluster, self.pod_address(node), token=token)) as client:
            return client.version()

    def versions(self, token: str | None = None) -> dict[str, float]:
        return {node: self.version_on(node, token) for node in self.pods()}

    def version_from(self, node: str, token: str | None = None) -> float:
        """Which adder answers a client on that node, through the Service."""
        with closing(Client(self.cluster, self.service_address(), node, token)) as client:
            return client.version()

    def read(self, node: str, path: str) -> str:
        """A page of that pod's status port."""
        with closing(Client(self.cluster, self.pod_address(node, status_port=True))) as client:
            return client.call(path).decode()

    def requests_served(self, node: str) -> int:
        counts = re.findall(
            r"^modelet_requests_total\{.*\} (\S+)$", self.read(node, "/metrics"), re.MULTILINE
        )
        return int(sum(map(float, counts)))

    def wait_until_unused(self, node: str) -> None:
        """Under load, a count that stands still shows that kube-proxy and open connections have left too."""

        def unused() -> bool:
            assert node not in self.in_service(), "it is in the Service"
            before = self.requests_served(node)
            time.sleep(1)
            return self.requests_served(node) == before

        eventually(unused, f"the replica on {node} to get no more requests")

    def load(
        self,
        nodes: Sequence[str] | None = None,
        token: str | None = None,
        inputs: Sequence[Any] = USUAL_INPUTS,
    ) -> Load:
        """Load through the Service from those nodes (all, by default), once their rules reach it."""
        nodes = nodes or self.cluster.nodes
        eventually(lambda: [self.version_from(node, token) for node in nodes], "the Service to answer")
        return Load(self.cluster, self.service_address(), nodes, token, inputs=inputs)
