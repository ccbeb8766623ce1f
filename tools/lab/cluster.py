"""The cluster's hosts, and its API server."""

import ctypes
import json
import os
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml

from lab.waiting import eventually

Json = dict[str, Any]

PROJECT = Path(__file__).parents[2]
LABCLUSTER = PROJECT / "tools/labcluster"
LAB_DIR = Path(os.environ.get("LAB_DIR", "/tmp/modelet-lab"))
CLIENT_IP = "10.77.0.1"
CONTROL_PLANE = "cp"
CLONE_NEWNET = 0x40000000

API_GROUPS = {
    "apiservices": "apiregistration.k8s.io/v1",
    "daemonsets": "apps/v1",
    "deployments": "apps/v1",
    "endpointslices": "discovery.k8s.io/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "leases": "coordination.k8s.io/v1",
    "modelreplicas": "modelet.dev/v1alpha1",
    "modelservers": "modelet.dev/v1alpha1",
}
KUBELET_CONDITIONS = {"Ready", "MemoryPressure", "DiskPressure", "PIDPressure"}
# The labels that a node keeps between tests.
BUILT_IN_LABELS = ("kubernetes.io/", "beta.kubernetes.io/")


class CommandFailed(AssertionError):
    def __init__(self, done: subprocess.CompletedProcess[str]) -> None:
        super().__init__(f"{' '.join(map(str, done.args))}: {done.stdout[-2000:]}{done.stderr[-4000:]}")
        self.stderr = done.stderr


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CommandFailed(done)
    return done.stdout


def host_pid(host: str) -> int | None:
    """The id of the host's first process, while it has power."""
    done = subprocess.run([LABCLUSTER, "pid", host], capture_output=True, text=True)
    return None if done.returncode else int(done.stdout)


def in_network() -> bool:
    pid = host_pid("switch")
    return pid is not None and os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")


def run_in_network(*command: str) -> int:
    """Run `command` on the cluster's network, with its output shown, and return its exit code."""
    with subprocess.Popen([LABCLUSTER, "exec", *command]) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:  # It got the signal too, and needs time to clean up.
            return process.wait()


def join(network: Any) -> None:
    """Move this thread into an open network namespace."""
    if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


def api_path(resource: str, namespace: str | None) -> str:
    root = f"/apis/{API_GROUPS[resource]}" if resource in API_GROUPS else "/api/v1"
    return f"{root}/namespaces/{namespace}/{resource}" if namespace else f"{root}/{resource}"


class Cluster:
    def __init__(self) -> None:
        # Anywhere else, these addresses would be somebody else's.
        assert in_network(), "not on the test cluster's network; run this through `tools/labcluster exec`"
        self.nodes = [f"n{number + 1}" for number in range(int((LAB_DIR / "node-count").read_text()))]
        self._pids: dict[str, int | None] = {}

    @staticmethod
    def address(host: str) -> str:
        return "10.77.0.2" if host == CONTROL_PLANE else f"10.77.0.{10 + int(host[1:])}"

    # The API server. Reads go straight to it, since polling with kubectl would starve the nodes.

    @cached_property
    def _credentials(self) -> tuple[ssl.SSLContext, str]:
        config = yaml.safe_load((LAB_DIR / "pki/admin.kubeconfig").read_text())
        return ssl.create_default_context(cafile=LAB_DIR / "pki/ca.crt"), config["users"][0]["user"]["token"]

    def _call(
        self, method: str, path: str, body: Json | None = None, headers: Json | None = None
    ) -> tuple[int, Json]:
        context, token = self._credentials
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        with closing(HTTPSConnection(self.address(CONTROL_PLANE), 6443, context=context, timeout=10)) as api:
            api.request(method, path, json.dumps(body) if body else None, headers)
            response = api.getresponse()
            return response.status, json.load(response)

    def _read(self, resource: str, namespace: str | None, suffix: str) -> Json | None:
        status, body = self._call("GET", api_path(resource, namespace) + suffix)
        assert status in (200, 404), body
        return body if status == 200 else None

    def try_patch(
        self, resource: str, name: str, namespace: str | None = None, *, change: Json, headers: Json
    ) -> str | None:
        """Why a dry run of that merge patch is refused, if it is."""
        headers = {"Content-Type": "application/merge-patch+json", **headers}
        status, body = self._call(
            "PATCH", f"{api_path(resource, namespace)}/{name}?dryRun=All", change, headers
        )
        return None if status == 200 else str(body["message"])

    def patch(
        self, resource: str, name: str, namespace: str | None = None, *, change: Json, kind: str = "merge"
    ) -> None:
        """For a change that must be made in time. On a busy machine, kubectl takes seconds to start."""
        headers = {"Content-Type": f"application/{kind}-patch+json"}
        status, body = self._call("PATCH", f"{api_path(resource, namespace)}/{name}", change, headers)
        assert status == 200, body

    def find(self, resource: str, name: str, namespace: str | None = None) -> Json | None:
        return self._read(resource, namespace, f"/{name}")

    def get(self, resource: str, name: str, namespace: str | None = None) -> Json:
        if (found := self.find(resource, name, namespace)) is None:
            raise LookupError(f"no {resource}/{name}")
        return found

    def items(self, resource: str, namespace: str | None = None, labels: str = "") -> list[Json]:
        found = self._read(resource, namespace, "?" + urlencode({"labelSelector": labels}))
        assert found, f"the API server has no {resource}"
        return list(found["items"])

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return run("kubectl", f"--cache-dir={LAB_DIR}/kubectl", *arguments, stdin=stdin)

    def minor_version(self) -> int:
        return int(self._call("GET", "/version")[1]["minor"])

    def writes(self) -> list[Json]:
        """Every write by a service account outside kube-system, from the audit log."""
        log = (LAB_DIR / CONTROL_PLANE / "log/audit.json").read_text()
        return [json.loads(line) for line in log.split("\n")[:-1]]

    def set_condition(self, node: str, kind: str, status: str = "True") -> None:
        """Report a condition, as node-problem-detector does."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
        self._patch_conditions(node, [{"type": kind, "status": status, "reason": "Test", **times}])

    def _patch_conditions(self, node: str, conditions: list[Json]) -> None:
        self.patch(
            "nodes", f"{node}/status", change={"status": {"conditions": conditions}}, kind="strategic-merge"
        )

    # The hosts: "cp" and the nodes.

    def on(self, host: str, *command: str | Path, stdin: str = "") -> str:
        return run(LABCLUSTER, "on", host, *command, stdin=stdin)

    def off(self, host: str) -> None:
        run(LABCLUSTER, "off", host)

    def boot(self, host: str) -> None:
        run(LABCLUSTER, "boot", host)

    def cut(self, host: str) -> None:
        run(LABCLUSTER, "cut", host)

    def mend(self, host: str) -> None:
        run(LABCLUSTER, "mend", host)

    @contextmanager
    def blocking(self, node: str, *match: str, verdict: str = "DROP") -> Iterator[None]:
        """Stop the pods' packets that match, as a NetworkPolicy would."""
        rule = ["FORWARD", *match, "-j", verdict]
        self.on(node, "iptables", "--wait", "--insert", *rule)
        try:
            yield
        finally:
            self.on(node, "iptables", "--wait", "--delete", *rule)

    def proc(self, host: str) -> Path:
        """The /proc folder of the host's first process. Its `root` is the host's file system."""
        if not os.path.exists(f"/proc/{self._pids.get(host)}"):
            self._pids[host] = host_pid(host)
        return Path(f"/proc/{self._pids[host]}")

    def file(self, host: str, path: str) -> Path:
        return self.proc(host) / "root" / path.lstrip("/")

    def socket_on(self, node: str) -> socket.socket:
        """A socket that uses the node's address and Service rules, as a client there would."""
        with open("/proc/self/ns/net") as home, open(self.proc(node) / "ns/net") as away:
            join(away)
            try:
                return socket.socket()
            finally:
                join(home)

    def restore(self) -> None:
        """Undo whatever was done to the hosts and to their Node objects."""
        for host in [CONTROL_PLANE, *self.nodes]:
            if host_pid(host):
                self.mend(host)
            else:
                self.boot(host)
        for node in eventually(lambda: self.items("nodes"), "the API server"):
            self._restore_node(node)
        eventually(self._nodes_are_ready, "every node to be Ready and untainted")

    def _restore_node(self, node: Json) -> None:
        name = node["metadata"]["name"]
        if added := {condition["type"] for condition in node["status"]["conditions"]} - KUBELET_CONDITIONS:
            self._patch_conditions(name, [{"type": kind, "$patch": "delete"} for kind in added])
        labels = {
            key: None
            for key in node["metadata"]["labels"]
            if not key.startswith(BUILT_IN_LABELS) and ".modelet." not in key
        }
        if labels or node["spec"].get("taints"):
            patch = {"metadata": {"labels": labels}, "spec": {"unschedulable": None, "taints": None}}
            self.kubectl("patch", "node", name, "--type=merge", "--patch", json.dumps(patch))

    def _nodes_are_ready(self) -> bool:
        nodes = self.items("nodes")
        return len(nodes) == len(self.nodes) and all(
            is_ready(node) and not node["spec"].get("taints") for node in nodes
        )


def condition(resource: Json, kind: str) -> Json:
    """The condition of that type, or an empty one."""
    conditions: list[Json] = resource.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def is_ready(resource: Json) -> bool:
    return condition(resource, "Ready").get("status") == "True"
