"""The memory of an idle agent that holds one static replica and its Secret. `make bench-agent` runs it."""

import re
import sys
import time
from pathlib import Path

from lab import Cluster, Namespace, Store
from lab.cluster import in_network, run_in_network
from lab.installation import STATIC_NAMESPACES, install, running_cluster, wait_until_running
from lab.node import processes

MOST_MIB = 20
# Several idle passes, and two renewals of each watch.
IDLE_SECONDS = 70


def mebibytes(process: Path) -> dict[str, float]:
    fields = re.findall(r"^(\w+):\s+(\d+) kB", (process / "smaps_rollup").read_text(), re.MULTILINE)
    return {name: int(size) / 1024 for name, size in fields}


def measure(cluster: Cluster) -> float:
    install(cluster)
    wait_until_running(cluster)
    namespace = Namespace(cluster, STATIC_NAMESPACES[0])
    namespace.secret("token", {"token": "a-token"})
    server = namespace.model_server(
        mode="StaticPod", hostPort=8500, access={"tokenSecretName": "token"}, models=[Store().model(1)]
    )
    server.settle()
    time.sleep(IDLE_SECONDS)
    agents = {node: mebibytes(*processes(cluster, node, "agent")) for node in cluster.nodes}
    server.delete()
    for node, memory in agents.items():
        shares = f"{memory['Pss']:.1f} with shared pages divided, {memory['Anonymous']:.1f} anonymous"
        print(f"{node}: {memory['Rss']:.1f} MiB resident, {shares}")
    return max(memory["Rss"] for memory in agents.values())


if __name__ == "__main__":
    if not in_network():
        with running_cluster():
            sys.exit(run_in_network(sys.executable, __file__))
    if measure(Cluster()) > MOST_MIB:
        sys.exit(f"an idle agent may hold {MOST_MIB} MiB")
