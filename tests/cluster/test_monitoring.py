"""The dashboard, the alerts and Argo CD's health check, against what a real cluster reports."""

import json
import re

import pytest
import yaml

from lab import eventually
from lab.cluster import PROJECT, run
from lab.installation import CHART
from lab.prometheus import scraping
from support.programs import program


def dashboard_queries(namespace):
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series})")
    values = {"__rate_interval": "2m", "namespace": namespace, "server": ".*", "model": ".*", "node": ".*"}
    return [re.sub(r"\$([a-z_]+)", lambda name: values[name[1]], query) for query in queries]


def lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{lua(key)}]={lua(item)}" for key, item in value.items()) + "}"
        case list():
            return "{" + ",".join(map(lua, value)) + "}"
    return json.dumps(value, ensure_ascii=False)


def argo_health(resource):
    script = (PROJECT / "manifests/argocd-health.lua").read_text()
    return run(
        program("luajit"), "-", stdin=f"obj = {lua(resource)}\nio.write((function()\n{script}\nend)().status)"
    )


@pytest.mark.disruptive
def test_prometheus_counts_requests_and_answers_every_dashboard_query(cluster, namespace, store):
    with store.paused():
        server = namespace.model_server(models=[store.model(1)])
        # A new namespace refuses pods for a moment, until it has its service account.
        eventually(lambda: argo_health(server.get()) == "Progressing", "Argo CD to wait for the model")
    with scraping(cluster) as prometheus:
        server.settle()
        assert argo_health(server.get()) == "Healthy"
        sent = {"n1": 1, "n2": 2, "n3": 3}
        for node, count in sent.items():
            for _ in range(count):
                server.version_on(node)
        requests = f'modelet_requests_total{{namespace="{namespace.name}", server="demo", code="200"}}'
        eventually(lambda: prometheus.by("node", requests) == sent, "the requests to be scraped")

        # So that every panel has something to show.
        server.patch(models=[{"name": "m", "uri": store.put("broken.onnx", b"broken")}])
        server.wait("Stalled")
        assert argo_health(server.get()) == "Degraded"
        cluster.set_condition("n1", "KernelDeadlock")

        rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
        alerting_series = set(re.findall(r"modelet_\w+", " ".join(rule["expr"] for rule in rules)))

        def all_have_data():
            empty = [
                query
                for query in [*dashboard_queries(namespace.name), *alerting_series]
                if not prometheus.query(query)
            ]
            assert not empty, empty
            return True

        eventually(all_have_data, "every query to find data")
