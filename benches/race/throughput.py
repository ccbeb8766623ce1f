"""Servers and bare engines side by side. Their rounds alternate, and medians are kept."""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from . import servers
from .load import Load, Speed
from .protocol import grpc_call, rest_call, rest_request
from .servers import Server
from .workloads import WORKLOADS, Tensors, agrees, bare_engines, calls_per_second, own_runtime

Start = Callable[[list[int]], AbstractContextManager[Server]]

CORES = sorted(os.sched_getaffinity(0))
# The generator shares the second core with a two-core server only where there is no third.
ONE_CORE, TWO_CORES, GENERATOR = CORES[:1], CORES[:2], CORES[:3][-1:]
VARIED = ["mlp", "forest", "mobilenet"]


@dataclass
class Bench:
    binary: Path
    models: Path
    seconds: int
    rounds: int
    has_peers: bool
    baseline: Path | None

    def path(self, name: str) -> Path:
        return self.models / WORKLOADS[name].file

    def modelet(self, name: str, cores: list[int], engine: str = "auto") -> AbstractContextManager[Server]:
        return servers.modelet(self.binary, cores, self.path(name), "--name", "m", "--engine", engine)


@dataclass
class Result:
    """Each figure by contender."""

    speed: dict[str, Speed] = field(default_factory=dict)
    bare: dict[str, float] = field(default_factory=dict)
    resident_mib: dict[str, float] = field(default_factory=dict)
    start_seconds: dict[str, float] = field(default_factory=dict)
    # By the name of the variation, then by contender.
    variations: dict[str, dict[str, Speed]] = field(default_factory=dict)


def race(bench: Bench, name: str) -> Result:
    workload, path, result = WORKLOADS[name], bench.path(name), Result()
    reference = own_runtime(path, workload.inputs)[1]()
    starts: dict[str, Start] = {"modelet": partial(bench.modelet, name)}
    if bench.has_peers and workload.is_onnx:
        starts["Triton"] = partial(servers.triton, path, workload=workload, outputs=reference)
    if bench.has_peers and workload.is_small:
        starts["MLServer"] = partial(servers.mlserver, path)

    with ExitStack() as stack:
        started = {who: stack.enter_context(start(ONE_CORE)) for who, start in starts.items()}
        for who, server in started.items():
            require_right(who, rest_call(server.port, rest_request(workload)), reference)
        engines = bare_engines(path, workload.inputs)
        result.speed, result.bare = alternate(bench, name, started, Load(GENERATOR, bench.seconds), engines)
        result.resident_mib = {who: server.resident_mib() for who, server in started.items()}
        result.start_seconds = {who: server.start_seconds for who, server in started.items()}
        if name in VARIED:
            started.pop("MLServer", None)
            for who, server in started.items():
                require_right(who, grpc_call(server.grpc_port, workload)[0], reference)
            for title, load in {
                "gRPC": Load(GENERATOR, bench.seconds, is_grpc=True),
                "one connection": Load(GENERATOR, bench.seconds, connections=1),
            }.items():
                result.variations[title], _ = alternate(bench, name, started, load, {})
    if name in VARIED:
        with ExitStack() as stack:
            started = {who: stack.enter_context(starts[who](TWO_CORES)) for who in started}
            result.variations["two cores"], _ = alternate(
                bench, name, started, Load(GENERATOR, bench.seconds), {}
            )
    if name == "mlp":
        for who, start in starts.items():
            times = [result.start_seconds[who], *(start_seconds(start) for _ in range(bench.rounds - 1))]
            result.start_seconds[who] = statistics.median(times)
    return result


def alternate(
    bench: Bench, name: str, started: dict[str, Server], load: Load, engines: dict[str, Callable[[], Tensors]]
) -> tuple[dict[str, Speed], dict[str, float]]:
    served: dict[str, list[Speed]] = {who: [] for who in started}
    bare: dict[str, list[float]] = {who: [] for who in engines}
    for _ in range(bench.rounds):
        for who, server in started.items():
            served[who].append(load.apply(server, WORKLOADS[name]))
        for who, call in engines.items():
            bare[who].append(calls_per_second(call, bench.seconds, ONE_CORE))
    return (
        {who: Speed.median(rounds) for who, rounds in served.items()},
        {who: statistics.median(rounds) for who, rounds in bare.items()},
    )


def overheads(bench: Bench, name: str) -> dict[str, float]:
    """Requests a second from a config file, as in a pod: with and without replay, and on the baseline."""
    contenders: dict[str, tuple[Path, dict[str, object]]] = {
        "modelet": (bench.binary, {}),
        "no replay": (bench.binary, {"replay": {"requests": 0}}),
    }
    if bench.baseline:
        contenders["baseline"] = bench.baseline, {}
    rates: dict[str, list[float]] = {who: [] for who in contenders}
    # Each round has new processes, since two of the same build can differ by more than is measured here.
    for _ in range(bench.rounds):
        for who, (binary, settings) in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                config, model = Path(folder, "config.json"), {"name": "m", "uri": str(bench.path(name))}
                config.write_text(json.dumps({"models": [model], **settings}))
                with servers.modelet(binary, ONE_CORE, "--config", config, "--cache-dir", folder) as server:
                    rates[who].append(
                        Load(GENERATOR, bench.seconds).apply(server, WORKLOADS[name]).per_second
                    )
    for who, rounds in rates.items():
        print(f"{who}: {' '.join(f'{rate:.0f}' for rate in sorted(rounds))}", file=sys.stderr)
    return {who: statistics.median(rounds) for who, rounds in rates.items()}


def start_seconds(start: Start) -> float:
    with start(ONE_CORE) as server:
        return server.start_seconds


class Differs(RuntimeError):
    pass


def require_right(who: str, answer: Tensors, reference: Tensors) -> None:
    if not all(agrees(answer[output], expected) for output, expected in reference.items()):
        raise Differs(f"{who} answers differently from the format's own runtime")


def compare_engines(bench: Bench, name: str) -> dict[str, tuple[float, float]]:
    """modelet's requests a second and resident MiB on each of its engines, in one round."""
    workload, figures = WORKLOADS[name], {}
    reference = own_runtime(bench.path(name), workload.inputs)[1]()
    for engine in ["tract", "onnxruntime"]:
        try:
            with bench.modelet(name, ONE_CORE, engine) as server:
                require_right(engine, rest_call(server.port, rest_request(workload)), reference)
                speed = Load(GENERATOR, bench.seconds).apply(server, workload)
                figures[engine] = speed.per_second, server.resident_mib()
        except (servers.DidNotStart, Differs) as refusal:
            print(refusal, file=sys.stderr)
    return figures
