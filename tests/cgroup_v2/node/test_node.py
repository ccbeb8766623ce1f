"""A real kubelet on cgroup v2. It takes minutes to boot, so one test does everything."""

from contextlib import closing

import pytest

from lab import Client, eventually, models
from lab.client import Refused

LIMIT = 96 << 20
# The pairwise model needs 400 MB for a request of this many numbers.
OVERSIZED = 10_000
PATIENCE = 600


@pytest.mark.timeout(3600)
def test_a_server_follows_its_limits_and_survives_an_oom_kill_in_a_rollout(
    cluster, emulated_node, kernel_log, namespace, store
):
    node = emulated_node
    metrics = cluster.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/metrics")
    assert "\nkubelet_cgroup_version 2\n" in metrics
    assert cluster.get("nodes", node)["status"]["capacity"]["cpu"] == "2"

    def version():
        return eventually(lambda: server.version_on(node), "an answer", PATIENCE)

    pairwise = {"name": "pairwise", "uri": store.put("pairwise.onnx", models.pairwise())}
    server = namespace.model_server(
        models=[store.model(1), pairwise],
        nodeSelector={"kubernetes.io/hostname": node},
        resources={"requests": {"cpu": "1"}, "limits": {"cpu": "1", "memory": str(LIMIT)}},
    )
    server.settle([node], PATIENCE)
    assert version() == 1

    log = namespace.kubectl("logs", server.pods()[node]["metadata"]["name"])
    assert '"threads":1,' in log and f'"max_request_bytes":{LIMIT // 16}' in log
    with closing(Client(cluster, server.pod_address(node), timeout=PATIENCE)) as client:
        with pytest.raises(Refused, match="limit of 96 MiB"):
            client.infer("pairwise", [1] * OVERSIZED, [1, OVERSIZED])
        assert client.infer("pairwise", [2, 3], [1, 2]) == [9]
    assert not server.restarts()

    server.patch(models=[store.model(2, ballast=LIMIT // 2), pairwise])
    server.wait("Stalled", saying="^OOMKilled: ", timeout=PATIENCE)
    assert "are going to be killed due to memory.oom.group set" in kernel_log.read_text()
    eventually(lambda: server.restarts() and server.in_service() == [node], "the server to return", PATIENCE)
    assert version() == 1

    server.patch(models=[store.model(3), pairwise])
    server.settle([node], PATIENCE)
    assert version() == 3
