"""Usage: python -m benches.scale BINARY [NODES...]

Grows one cluster through each number of simulated nodes, with five ModelServers on all of them, and
measures one operator process at each size.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.request import urlopen

from lab import Cluster, Json
from lab.cluster import CONTROL_PLANE, LABCLUSTER, PROJECT, condition, in_network, run, run_in_network

from .fleet import NODE_RANGE, POD_RANGE, Api, Fleet

SERVERS = [f"model-{number}" for number in range(5)]
RESOURCES = "/apis/modelet.dev/v1alpha1/namespaces/default"
OPERATOR_PORT = 9091
IDLE_SECONDS = 20
LONGEST_WAIT = 1500


class Operator:
    def __init__(self, binary: str) -> None:
        flags = ["--server-image=none", "--identity=bench", "--namespace=default", f"--port={OPERATOR_PORT}"]
        self.process = subprocess.Popen([binary, "operator", *flags], stderr=subprocess.DEVNULL)

    def total(self, name: str) -> float:
        with urlopen(f"http://127.0.0.1:{OPERATOR_PORT}/metrics") as response:
            text = response.read().decode()
        return sum(map(float, re.findall(rf"^modelet_operator_{name}\b\S* (\S+)$", text, re.MULTILINE)))

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def peak_mebibytes(self) -> float:
        [size] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(size) / 1024


def kubernetes_seconds(cluster: Cluster) -> float:
    """The processor time of every process of the control plane."""
    ticks = 0
    for stat in cluster.file(CONTROL_PLANE, "/proc").glob("[0-9]*/stat"):
        ticks += sum(map(int, stat.read_text().rsplit(")", 1)[1].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def until(check: Callable[[], Awaitable[bool]], interval: float) -> float:
    start = time.monotonic()
    while not await check():
        assert time.monotonic() - start < LONGEST_WAIT, "the fleet did not converge"
        await asyncio.sleep(interval)
    return time.monotonic() - start


def models(version: int) -> Json:
    return {"models": [{"name": "m", "uri": f"https://store.example/v{version}.onnx"}]}


async def measure(fleet: Fleet, operator: Operator, size: int, bad: int) -> Json:
    """`bad` nodes were quarantined at earlier sizes."""

    async def converged(quarantined: int) -> bool:
        return all(
            server["status"]["observedGeneration"] == server["metadata"]["generation"]
            and server["status"].get("updatedReplicas") == size - quarantined
            and condition(server, "UpToDate")["status"] == "True"
            for server in (await fleet.api.call("GET", f"{RESOURCES}/modelservers"))["items"]
        )

    async def quiet() -> bool:
        passes = operator.total("passes_total")
        await asyncio.sleep(5)
        return operator.total("passes_total") == passes

    def counts() -> tuple[float, float, float]:
        return operator.cpu_seconds(), operator.total("writes_total"), operator.total("passes_total")

    await asyncio.gather(*(fleet.add_node() for _ in range(size - len(fleet.nodes))))
    await until(lambda: converged(bad), 2)
    await until(quiet, 0)
    figures: Json = {"Nodes": size}

    before, start = counts(), time.monotonic()
    for node in fleet.nodes[:100]:
        await fleet.heartbeat(node)
    await asyncio.sleep(IDLE_SECONDS)
    cpu, writes, passes = (now - then for now, then in zip(counts(), before, strict=True))
    figures["Idle CPU, % of a core"] = 100 * cpu / (time.monotonic() - start)
    figures |= {"Idle writes": writes, "Passes caused by heartbeats": passes}

    before, cluster = counts(), Cluster()
    kubernetes = kubernetes_seconds(cluster)
    await fleet.api.call("merge", f"{RESOURCES}/modelservers/{SERVERS[0]}", {"spec": models(size)})
    figures["One server's rollout, s"] = await until(lambda: converged(bad), 0.5)
    await until(quiet, 0)
    cpu, writes, _ = (now - then for now, then in zip(counts(), before, strict=True))
    figures["Its CPU in the control plane, s"] = kubernetes_seconds(cluster) - kubernetes
    figures |= {"Its CPU in the operator, s": cpu, "Its writes for each replica": writes / size}

    async def has_left() -> bool:
        return fleet.in_traffic(fleet.nodes[-1]) == 0

    await fleet.set_condition(fleet.nodes[-1], "KernelDeadlock")
    figures["Bad node out of traffic, s"] = await until(has_left, 0.05)
    await until(quiet, 0)
    figures["Peak memory, MiB"] = operator.peak_mebibytes()
    for kind, name in ("ModelServer", SERVERS[0]), ("ModelReplica", f"{SERVERS[0]}.{fleet.nodes[0]}"):
        stored = await fleet.api.call("GET", f"{RESOURCES}/{kind.lower()}s/{name}")
        figures[f"One {kind}, KiB"] = len(json.dumps(stored)) / 1024
    return figures


async def bench(binary: str, sizes: list[int]) -> list[Json]:
    operator, api, results = Operator(binary), Api(), []
    try:
        async with api.http, asyncio.TaskGroup() as tasks:
            earlier = asyncio.all_tasks()
            fleet = Fleet(api, tasks)
            tasks.create_task(fleet.run())
            for name in SERVERS:
                server = {
                    "apiVersion": "modelet.dev/v1alpha1",
                    "kind": "ModelServer",
                    "metadata": {"name": name},
                }
                await api.call("POST", f"{RESOURCES}/modelservers", server | {"spec": models(0)})
            for bad, size in enumerate(sizes):
                results.append(await measure(fleet, operator, size, bad))
                print(results[-1], file=sys.stderr, flush=True)
            for task in asyncio.all_tasks() - earlier:
                task.cancel()
    finally:
        operator.process.terminate()
    return results


def main(binary: str, *sizes: str) -> None:
    cluster = Cluster()
    for addresses in NODE_RANGE, POD_RANGE:
        run("ip", "route", "replace", "local", str(addresses), "dev", "lo")
    cluster.kubectl("apply", "--server-side", "-f", PROJECT / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "-f", PROJECT / "crds")
    results = asyncio.run(bench(binary, [int(size) for size in sizes] or [3, 100, 1000]))
    for index, name in enumerate(results[0]):
        print(f"| {name} | " + " | ".join(f"{round(result[name], 1):g}" for result in results) + " |")
        if index == 0:
            print("|---" * (len(results) + 1) + "|")


if __name__ == "__main__":
    if in_network():
        main(*sys.argv[1:])
    else:
        subprocess.run([LABCLUSTER, "up", "0"], check=True)
        try:
            sys.exit(run_in_network(sys.executable, "-m", "benches.scale", *sys.argv[1:]))
        finally:
            subprocess.run([LABCLUSTER, "down"], check=True)
