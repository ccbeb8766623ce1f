"""Stands in for the kubelets and the servers' status ports. All else in the cluster is real."""

import asyncio
import hashlib
import json
import ssl
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from ipaddress import ip_network

import aiohttp
import yaml

from lab import Cluster, Json
from lab.cluster import CONTROL_PLANE, LAB_DIR, is_ready

# This process answers for every address in these, on the cluster's own network.
NODE_RANGE = ip_network("10.80.0.0/16")
POD_RANGE = ip_network("10.81.0.0/16")
KUBELET_PORT = 10250
STATUS_PORT = 9090
# A kubelet renews every 10 s. This is as seldom as the node controller allows, to spare the machine.
LEASE_SECONDS = 25
PATCHES = {"merge": "application/merge-patch+json", "strategic": "application/strategic-merge-patch+json"}


def now(fraction: str = "") -> str:
    return datetime.now(UTC).strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z")


class Api:
    def __init__(self) -> None:
        token = yaml.safe_load((LAB_DIR / "pki/admin.kubeconfig").read_text())["users"][0]["user"]["token"]
        self.http = aiohttp.ClientSession(
            f"https://{Cluster.address(CONTROL_PLANE)}:6443",
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=LAB_DIR / "pki/ca.crt"), limit=16
            ),
            headers={"Authorization": f"Bearer {token}"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 20,
        )

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"Content-Type": PATCHES.get(method, "application/json")}
        verb = "PATCH" if method in PATCHES else method
        async with self.http.request(verb, path, data=body and json.dumps(body), headers=headers) as response:
            answer: Json = await response.json()
            assert response.ok, answer
            return answer

    async def watch(self, path: str, **selectors: str) -> AsyncIterator[Json]:
        """Each object as it is, and then as it changes."""
        while True:
            async with self.http.get(path, params={"watch": "1", **selectors}) as response:
                async for line in response.content:
                    if (event := json.loads(line))["type"] in ("ADDED", "MODIFIED"):
                        yield event["object"]


class Fleet:
    def __init__(self, api: Api, tasks: asyncio.TaskGroup) -> None:
        self.api = api
        # With connections of their own, so that no lease waits behind thousands of pods' reports.
        self._leases = Api()
        self.nodes: list[str] = []
        self._tasks = tasks
        self._addresses: dict[str, str] = {}  # by the pod's UID
        self._pods: dict[str, Json] = {}  # by address
        self._configs: dict[str, Json] = {}  # by ModelServer
        self._base_configs: dict[str, Json] = {}  # by the pod's UID
        self._reporting_ready: set[str] = set()

    async def run(self) -> None:
        await asyncio.start_server(self._answer, "0.0.0.0", STATUS_PORT, backlog=1024)
        async with self._leases.http:
            await asyncio.gather(self._follow_config_maps(), self._follow_nodes(), self._follow_pods())

    async def add_node(self) -> None:
        index = len(self.nodes)
        self.nodes.append(name := f"node-{index:04}")
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": f"zone-{index % 10}"}
        room = {"cpu": "8", "memory": "16Gi", "pods": "110"}
        status = {
            "capacity": room,
            "addresses": [{"type": "InternalIP", "address": str(NODE_RANGE[index + 1])}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            "conditions": [self._condition("Ready") | {"lastHeartbeatTime": now()}],
            # The bulk of a real Node.
            "images": [
                {"names": [f"example.com/image-{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(25)
            ],
        }
        await self.api.call(
            "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
        )
        self._tasks.create_task(self._renew_lease(name, index))

    async def set_condition(self, node: str, kind: str) -> None:
        await self._patch_conditions(node, self._condition(kind))

    async def heartbeat(self, node: str) -> None:
        await self._patch_conditions(node, {"type": "Ready", "lastHeartbeatTime": now()})

    def in_traffic(self, node: str) -> int:
        pods = (pod for pod in self._pods.values() if pod["node"] == node)
        return sum(pod["labels"]["modelet.dev/traffic"] == "on" for pod in pods)

    @staticmethod
    def _condition(kind: str) -> Json:
        return {"type": kind, "status": "True", "lastTransitionTime": now()}

    async def _patch_conditions(self, node: str, condition: Json) -> None:
        await self.api.call(
            "strategic", f"/api/v1/nodes/{node}/status", {"status": {"conditions": [condition]}}
        )

    async def _renew_lease(self, node: str, index: int) -> None:
        leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
        await self.api.call("POST", leases, {"metadata": {"name": node}, "spec": {"renewTime": now(".%f")}})
        await asyncio.sleep(index % LEASE_SECONDS)
        while True:
            await self._leases.call("merge", f"{leases}/{node}", {"spec": {"renewTime": now(".%f")}})
            await asyncio.sleep(LEASE_SECONDS)

    async def _follow_nodes(self) -> None:
        """A kubelet that was given up for lost says that it is back."""
        async for node in self.api.watch("/api/v1/nodes"):
            if not is_ready(node):
                print(f"{node['metadata']['name']} missed its lease", file=sys.stderr)
                self._tasks.create_task(self.set_condition(node["metadata"]["name"], "Ready"))

    async def _follow_config_maps(self) -> None:
        async for found in self.api.watch("/api/v1/configmaps", labelSelector="modelet.dev/server"):
            self._configs[found["metadata"]["name"]] = json.loads(found["data"]["config.json"])

    async def _follow_pods(self) -> None:
        async for pod in self.api.watch("/api/v1/pods", fieldSelector="spec.nodeName!="):
            metadata = pod["metadata"]
            metadata.pop("managedFields")
            uid, is_new = metadata["uid"], metadata["uid"] not in self._addresses
            address = self._addresses.setdefault(uid, str(POD_RANGE[len(self._addresses) + 1]))
            self._pods[address] = metadata | {"node": pod["spec"]["nodeName"]}
            self._base_configs.setdefault(uid, self._configs[metadata["labels"]["modelet.dev/server"]])
            ready = bool(self._config(metadata)["models"])
            if is_ready(pod):
                self._reporting_ready.discard(uid)
            elif is_new or (ready and uid not in self._reporting_ready):
                self._reporting_ready |= {uid} if ready else set()
                self._tasks.create_task(self._report(metadata, address, ready))

    async def _report(self, metadata: Json, address: str, ready: bool) -> None:
        container = {
            "name": "server",
            "image": "-",
            "ready": ready,
            "state": {"running": {"startedAt": now()}},
        }
        status = {
            "phase": "Running",
            "podIP": address,
            "conditions": [self._condition("Ready")] if ready else [],
            "containerStatuses": [container],
        }
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
        await self.api.call("strategic", path, {"status": status})

    def _config(self, metadata: Json) -> Json:
        override = metadata.get("annotations", {}).get("modelet.dev/config")
        config: Json = json.loads(override) if override else self._base_configs[metadata["uid"]]
        return config

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """As a server that loads any model at once."""
        await reader.read(4096)
        metadata = self._pods[writer.get_extra_info("sockname")[0]]
        config = self._config(metadata)
        served = [
            {
                "name": model["name"],
                "digest": hashlib.sha256(model["uri"].encode()).hexdigest(),
                "engine": "tract",
            }
            for model in config["models"]
        ]
        status = {
            "identity": metadata["uid"],
            "baseRevision": self._base_configs[metadata["uid"]].get("revision"),
            "serving": {"revision": config["revision"], "models": served} if served else None,
            "inTraffic": metadata["labels"]["modelet.dev/traffic"] == "on",
            "peerKey": hashlib.sha256(metadata["uid"].encode()).hexdigest(),
        }
        body = json.dumps(status).encode()
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%b" % (len(body), body)
        )
        writer.close()
