"""A real Prometheus that scrapes the test cluster as the chart's PodMonitors say."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

import yaml

from lab.client import Address, Client
from lab.cluster import LAB_DIR, PROJECT, Cluster, Json, run
from lab.installation import SYSTEM_NAMESPACE, render
from lab.waiting import eventually

POD = "__meta_kubernetes_pod"


class Prometheus:
    def __init__(self, cluster: Cluster, address: Address) -> None:
        self._cluster = cluster
        self._address = address

    def query(self, expression: str) -> list[Json]:
        with closing(Client(self._cluster, self._address)) as client:
            answer = json.loads(client.call("/api/v1/query?" + urlencode({"query": expression})))
        return list(answer["data"]["result"])

    def by(self, label: str, expression: str) -> dict[str, float]:
        found = self.query(f"sum by ({label}) ({expression})")
        return {series["metric"][label]: float(series["value"][1]) for series in found}


def scrape_config(monitor: Json) -> Json:
    """What the Prometheus Operator makes of a PodMonitor, for the fields that the chart uses."""

    def keep(source: str, regex: str) -> Json:
        return {"action": "keep", "source_labels": [source], "regex": regex}

    def copy(sources: list[str], target: str) -> Json:
        return {"source_labels": sources, "target_label": target}

    spec = monitor["spec"]
    [endpoint] = spec["podMetricsEndpoints"]
    labels = [f"{key}={value}" for key, value in spec["selector"].get("matchLabels", {}).items()]
    labels += [
        {"Exists": term["key"]}[term["operator"]] for term in spec["selector"].get("matchExpressions", [])
    ]
    discovery = {
        "role": "pod",
        "kubeconfig_file": str(LAB_DIR / "pki/admin.kubeconfig"),
        "selectors": [{"role": "pod", "label": ",".join(labels)}],
        "namespaces": {"names": [] if spec.get("namespaceSelector", {}).get("any") else [SYSTEM_NAMESPACE]},
    }
    return {
        "job_name": f"{SYSTEM_NAMESPACE}/{monitor['metadata']['name']}",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": [
            keep(f"{POD}_container_port_name", endpoint["port"]),
            copy(["__meta_kubernetes_namespace"], "namespace"),
            copy([f"{POD}_name"], "pod"),
            *(copy(rule["sourceLabels"], rule["targetLabel"]) for rule in endpoint.get("relabelings", [])),
        ],
    }


@contextmanager
def scraping(cluster: Cluster) -> Iterator[Prometheus]:
    monitors = [found for found in render("monitoring.podMonitor=true") if found["kind"] == "PodMonitor"]
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [scrape_config(each) for each in monitors],
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = Address(*free.getsockname())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prometheus.yml").write_text(yaml.safe_dump(config))
        program = run(PROJECT / "tools/install", "prometheus").strip()
        command = [program, "--log.level=error", f"--web.listen-address={address.ip}:{address.port}"]
        with subprocess.Popen(command, cwd=folder) as process:
            try:
                prometheus = Prometheus(cluster, address)
                eventually(lambda: prometheus.query("up"), "Prometheus to find a target")
                yield prometheus
            finally:
                process.kill()
