"""The example's HPA, run by Kubernetes' own controller on figures that the test sets."""

import pytest
import yaml

from lab import eventually
from lab.cluster import PROJECT, condition
from lab.metrics_api import QUEUE_METRIC, metrics_api


@pytest.mark.long
@pytest.mark.disruptive
def test_an_hpa_scales_on_cpu_and_on_the_queue_and_counts_only_replicas_in_traffic(cluster, namespace, store):
    example, hpa = yaml.safe_load_all((PROJECT / "manifests/examples/autoscaling.yaml").read_text())
    spec = example["spec"] | {"models": [store.model(1)], "replicas": None}
    spec["resources"]["requests"]["cpu"] = "100m"
    server = namespace.model_server(example["metadata"]["name"], **spec)
    hpa["spec"] |= {"maxReplicas": 3, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}

    def autoscaler():
        return namespace.get("horizontalpodautoscalers", hpa["metadata"]["name"])

    def scales_to(count):
        eventually(lambda: server.get()["spec"]["replicas"] == count, f"{count} replicas")
        server.settle(count)

    def averages():
        cpu, queue = autoscaler()["status"]["currentMetrics"]
        return cpu["resource"]["current"]["averageUtilization"], queue["pods"]["current"]["averageValue"]

    with metrics_api(namespace) as usage:
        server.settle()
        assert f"\n{QUEUE_METRIC}{{" in server.read("n1", "/metrics")
        namespace.apply(hpa)
        eventually(
            lambda: "replicas" in condition(autoscaler(), "AbleToScale")["message"],
            "the HPA to miss the field",
        )
        assert condition(autoscaler(), "AbleToScale")["reason"] == "FailedGetScale"

        server.patch(replicas=3)
        scales_to(2)
        usage.millicores = dict.fromkeys(cluster.nodes, 100)
        scales_to(3)
        usage.millicores = {}
        scales_to(2)
        usage.queue = dict.fromkeys(cluster.nodes, 9)
        scales_to(3)

        # With no spare node, the cordoned one keeps its idle pod.
        cluster.kubectl("cordon", "n1")
        eventually(lambda: server.in_service() == ["n2", "n3"], "the replica to leave traffic")
        usage.millicores, usage.queue = {"n2": 120, "n3": 120}, {"n2": 12, "n3": 12}
        eventually(lambda: averages() == (120, "12"), "the averages of those in traffic")
        assert "n1" in server.pods()
