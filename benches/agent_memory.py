"""The memory of an idle agent that holds one static replica and its Secret. `make bench-agent` runs it."""

import re
import sys
import time
from pathlib import Path

from lab import Cluster, Namespace, Store
from lab.cluster import in_network, run_in_network
from lab.installation import STATIC_NAMESPACES, install, running_cluster, wait_until_running
from lab.node import processes

# Anonymous memory is the agent's own. Its other pages are files that the node's server pods share.
MOST_MIB = 5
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
        print(f"{node}: {memory['Anonymous']:.1f} MiB of its own, {memory['Rss']:.1f} with shared files")
    return max(memory["Anonymous"] for memory in agents.values())


if __name__ == "__main__":
    if not in_network():
        with running_cluster():
            sys.exit(run_in_network(sys.executable, __file__))
    if measure(Cluster()) > MOST_MIB:
        sys.exit(f"an idle agent may hold {MOST_MIB} MiB of its own")
