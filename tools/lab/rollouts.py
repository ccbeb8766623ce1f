"""Bad and staged rollouts under load. The cluster tests check what comes of them, and the benchmark times it.

Each function fails if its rollout does not end as it must.
"""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

from lab import faulty
from lab.client import Load
from lab.cluster import Json, run
from lab.node import NodeFiles
from lab.resources import ModelServer
from lab.store import Store
from lab.waiting import eventually, steadily

# The good models fail on inputs above this, so whoever sends one is sending rubbish.
RUBBISH = 1_000_000
GATES = {"minAgreement": 0.9, "maxSlowdown": 3}
# A window that ignored this zone would not open in time. It has no daylight saving.
ZONE, ZONE_OFFSET = "Asia/Kolkata", timezone(timedelta(hours=5, minutes=30))


def static_mode(host_port: int) -> Json:
    return {"mode": "StaticPod", "hostPort": host_port, "access": {"anonymous": True}}


def publish(store: Store, name: str, content: bytes) -> list[Json]:
    """Returns `spec.models`."""
    return [{"name": "m", "uri": store.put(f"{name}.onnx", content)}]


def good_models(store: Store, version: int) -> list[Json]:
    return publish(store, f"good-{version}", faulty.failing(version, above=RUBBISH))


def command(server: ModelServer, action: str, *arguments: str) -> str:
    """Runs `modelet rollout`."""
    return run(os.environ["MODELET"], "rollout", action, server.name, "-n", server.namespace.name, *arguments)


def record(server: ModelServer) -> Json:
    return dict(server.get()["status"]["rollout"])


def wait_for_phase(server: ModelServer, phase: str) -> None:
    eventually(lambda: record(server)["phase"] == phase, f"the phase {phase}")


def statuses(server: ModelServer) -> list[Json]:
    return [json.loads(server.read(node, "/status")) for node in server.pods()]


def wait_for_samples(server: ModelServer) -> None:
    eventually(
        lambda: all(status["serving"]["models"][0]["hasSample"] for status in statuses(server)),
        "every replica to have a sample",
    )


def kill_canary(server: ModelServer, store: Store, **spec: object) -> str:
    """Patches the spec, and ends the process that tries the new revision. Returns its node.

    No known model crashes an engine. The revision must hang, and the server must be under load.
    """
    with store.paused():
        server.patch(**spec)
        node: str = eventually(lambda: record(server)["trial"]["canary"]["node"], "a canary")
        # On a busy machine, kube-proxy may take longer to drop the canary than the drain lasts.
        server.wait_until_unused(node)
        # A replay gives up on a hung model within seconds, so all that can be is looked up beforehand.
        process, uid = server.process_id(node), server.pods()[node]["metadata"]["uid"]
        volumes = server.cluster.file(node, f"/var/lib/kubelet/pods/{uid}/volumes")
        [state] = [*volumes.glob("*/cache/state"), *NodeFiles(server, node).state.glob("cache/state")]
    eventually(lambda: any(state.glob("*/attempt")), "the attempt")
    os.kill(process, signal.SIGKILL)
    return node


@dataclass(frozen=True)
class BadRevision:
    name: str
    model: bytes
    # A pattern for the Stalled condition's "reason: message".
    saying: str = "^ReplayFailed: .*a recent request that the old one answers"
    replay: Json | None = None
    crashes: bool = False


BROKEN = [
    BadRevision("nan", faulty.nan(2)),
    BadRevision("error", faulty.failing(3)),
    BadRevision("hang", faulty.hanging(4)),
    BadRevision("crash", faulty.hanging(5), "^PodCrashed: ", crashes=True),
]
# They are version 1 too, so each misses only its own gate.
BELOW_GATES = [
    BadRevision("inaccurate", faulty.inaccurate(1), "^ReplayFailed: .*minAgreement", GATES),
    BadRevision("slow", faulty.slow(1), "^ReplayFailed: .*maxSlowdown", GATES),
]


def stall(server: ModelServer, store: Store, bad: BadRevision) -> None:
    """Needs a load, to fill the replicas' samples."""
    nodes = sorted(server.pods())
    wait_for_samples(server)
    spec = {"models": publish(store, bad.name, bad.model), "rollout": {"replay": bad.replay}}
    if bad.crashes:
        kill_canary(server, store, **spec)
    else:
        server.patch(**spec)
    server.wait("Stalled", saying=bad.saying)
    eventually(lambda: server.in_service() == nodes, "the canary to return")


def fail_in_probation(server: ModelServer, store: Store) -> float:
    """Returns the seconds from a revision's first failure until no replica serves it."""
    good = server.get()["status"]["servingRevision"]
    late = publish(store, "late", faulty.failing(6, above=faulty.LARGE))
    server.patch(models=late, rollout={"replay": None})
    server.settle(len(server.pods()))
    assert (record(server)["phase"], set(server.versions().values())) == ("Probation", {6})

    with server.load(inputs=[2 * faulty.LARGE]) as load:
        eventually(lambda: load.failures, "the first failure")
        eventually(
            lambda: all((status["serving"] or {})["revision"] == good for status in statuses(server)),
            "every replica to go back",
        )
        seconds = time.monotonic() - min(failure.sent for failure in load.failures)
    server.wait("Stalled", saying="^ProbationFailed: ")
    return seconds


def settle_despite_rubbish(server: ModelServer, store: Store) -> None:
    """One caller sends what is no number, and what neither the old model nor the new one can answer."""
    with server.load(inputs=["rubbish", 2 * RUBBISH]) as rubbish:
        server.patch(models=good_models(store, 7), rollout={"replay": None, "probation": "10s"})
        server.settle(len(server.pods()))
        wait_for_phase(server, "Settled")
    assert rubbish.failures and not rubbish.versions
    assert set(server.versions().values()) == {7}


class Arrivals:
    """When a version first answered on each node, to a client that goes straight to the pod."""

    def __init__(self, loads: dict[str, Load]) -> None:
        self._loads = loads

    def of(self, version: int) -> dict[str, float]:
        times = {
            node: [outcome.ended for outcome in load.outcomes if outcome.version == version]
            for node, load in self._loads.items()
        }
        return {node: min(found) for node, found in times.items() if found}


@contextmanager
def watching(server: ModelServer) -> Iterator[Arrivals]:
    with ExitStack() as stack:
        loads = {
            node: Load(server.cluster, server.pod_address(node), [None], interval=0.2)
            for node in server.pods()
        }
        yield Arrivals({node: stack.enter_context(load) for node, load in loads.items()})


def window(opens: datetime) -> Json:
    local = opens.astimezone(ZONE_OFFSET)
    return {"schedule": f"{local.minute} {local.hour} * * *", "duration": "1h", "timeZone": ZONE}


def hold_after_first_node(server: ModelServer, models: list[Json]) -> float:
    """Rolls out to one node, in a window that opens within a minute. Returns the monotonic time of that."""
    stage = {"nodeSelector": {"kubernetes.io/hostname": server.cluster.nodes[0]}, "hold": "Manual"}
    far_off = window(datetime.now(UTC) + timedelta(hours=12))
    server.patch(models=models, rollout={"stages": [stage], "window": far_off})
    server.wait("Reconciling", saying="^WaitingForWindow: ")
    wanted = server.get()["status"]["wantedRevision"]
    eventually(
        lambda: all(
            status["prefetched"]["revision"] == wanted and status["prefetched"]["models"]
            for status in statuses(server)
        ),
        "every node to download the model",
    )
    assert record(server)["phase"] == "Pending"

    soon = (datetime.now(UTC) + timedelta(seconds=63)).replace(second=0, microsecond=0)
    opens = time.monotonic() + (soon - datetime.now(UTC)).total_seconds()
    server.patch(rollout={"window": window(soon)})
    server.wait("Reconciling", saying="^Holding: ")
    steadily(lambda: record(server)["phase"] == "Holding", 3, "the hold")
    return opens


def promote(server: ModelServer) -> float:
    """Returns when it asked, in monotonic time."""
    asked = time.monotonic()
    command(server, "promote")
    server.settle()
    return asked


def count_early(arrivals: dict[str, float], first_node: str, opens: float, promoted: float) -> int:
    return sum(arrived < (opens if node == first_node else promoted) for node, arrived in arrivals.items())


def undo_offline(server: ModelServer, store: Store, version: int) -> float:
    """With the source down and the window closed. Returns the seconds until every node has that version."""
    store.off()
    server.patch(rollout={"window": window(datetime.now(UTC) + timedelta(hours=12))})
    start = time.monotonic()
    command(server, "undo")
    eventually(lambda: set(server.versions().values()) == {version}, "every node to go back")
    seconds = time.monotonic() - start
    server.settle()
    store.on()
    return seconds
