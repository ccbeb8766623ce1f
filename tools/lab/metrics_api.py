"""Stands in for metrics-server and prometheus-adapter, and reports what a test sets."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from lab.cluster import CLIENT_IP, Json, condition
from lab.resources import Namespace
from lab.waiting import eventually
from lab.webhook import self_signed

RESOURCE_API = "metrics.k8s.io/v1beta1"
CUSTOM_API = "custom.metrics.k8s.io/v1beta2"
QUEUE_METRIC = "modelet_queue_depth"


@dataclass
class Usage:
    """By node, for the namespace's pods there. A node that is left out has 0."""

    millicores: dict[str, int] = field(default_factory=dict)
    queue: dict[str, int] = field(default_factory=dict)


def answer(namespace: Namespace, usage: Usage, url: str) -> Json | None:
    path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def pods() -> list[tuple[Json, str]]:
        found = namespace.items("pods", query["labelSelector"][0])
        return [
            ({"name": pod["metadata"]["name"], "namespace": namespace.name}, pod["spec"].get("nodeName", ""))
            for pod in found
        ]

    def cpu(pod: Json, node: str) -> Json:
        container = {"name": "server", "usage": {"cpu": f"{usage.millicores.get(node, 0)}m"}}
        return {"metadata": pod, "timestamp": now, "window": "1s", "containers": [container]}

    def queue(pod: Json, node: str) -> Json:
        return {
            "describedObject": pod | {"kind": "Pod", "apiVersion": "/v1"},
            "metric": {"name": QUEUE_METRIC},
            "timestamp": now,
            "value": str(usage.queue.get(node, 0)),
        }

    for api, resource, kind, route, item in (
        (RESOURCE_API, "pods", "PodMetrics", "pods", cpu),
        (CUSTOM_API, f"pods/{QUEUE_METRIC}", "MetricValue", f"pods/*/{QUEUE_METRIC}", queue),
    ):
        if path == f"/apis/{api}":
            resources = [{"name": resource, "namespaced": True, "kind": kind, "verbs": ["get"]}]
            return {
                "kind": "APIResourceList",
                "apiVersion": "v1",
                "groupVersion": api,
                "resources": resources,
            }
        if path.replace("%2A", "*") == f"/apis/{api}/namespaces/{namespace.name}/{route}":
            return {"kind": f"{kind}List", "apiVersion": api, "items": [item(*pod) for pod in pods()]}
    return None


@contextmanager
def metrics_api(namespace: Namespace) -> Iterator[Usage]:
    """Serve both metrics APIs for that namespace. Every client of the cluster discovers them."""
    usage = Usage()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            found = answer(namespace, usage, self.path)
            body = json.dumps(found or {}).encode()
            with suppress(OSError):  # The caller may have given up.
                self.send_response(200 if found else 404)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer((CLIENT_IP, 0), Handler)
    server.socket = self_signed()[0].wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "metrics"},
        "spec": {"type": "ExternalName", "externalName": CLIENT_IP},
    }
    apis = {
        f"{version}.{group}": {
            "group": group,
            "version": version,
            "service": {"namespace": namespace.name, "name": "metrics", "port": server.server_port},
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        for group, version in (api.split("/") for api in (RESOURCE_API, CUSTOM_API))
    }
    kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}

    def are_available() -> bool:
        found = [namespace.cluster.get("apiservices", name) for name in apis]
        return all(condition(api, "Available")["status"] == "True" for api in found)

    try:
        namespace.apply(
            service, *(kind | {"metadata": {"name": n}, "spec": spec} for n, spec in apis.items())
        )
        eventually(are_available, "the metrics APIs")
        yield usage
    finally:
        namespace.kubectl("delete", "apiservices", *apis, "--ignore-not-found")
        server.shutdown()
        server.server_close()
