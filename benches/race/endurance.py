"""modelet alone: under overload, through many swaps, and converting."""

import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass

import numpy as np

from .load import Load
from .protocol import LOOPBACK, content_length, rest_call, rest_message, rest_request
from .revisions import revisions
from .servers import Server, on_cores
from .throughput import GENERATOR, ONE_CORE, Bench
from .workloads import WORKLOADS

OVERLOAD = 10
SWAPS = 100


@dataclass
class Period:
    """What became of the requests that were sent during one part of an overload."""

    offered_per_second: float
    answered_per_second: float
    answered_p99_ms: float
    refused_p99_ms: float
    resident_mib: float


@dataclass
class Overload:
    capacity_per_second: float
    periods: list[Period]


def overload(bench: Bench, name: str) -> Overload:
    """Requests are sent on a schedule, whether or not earlier ones were answered."""
    with bench.modelet(name, ONE_CORE) as server:
        capacity = Load(GENERATOR, bench.seconds).apply(server, WORKLOADS[name]).per_second
        return Overload(capacity, asyncio.run(flood(server, name, OVERLOAD * capacity, 2 * bench.seconds)))


async def flood(server: Server, name: str, rate: float, period_seconds: int) -> list[Period]:
    message = rest_message(rest_request(WORKLOADS[name]))
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send() -> tuple[int, float]:
        sent = time.monotonic()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(message)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(content_length(reply))
        if b"\nconnection: close" in reply:
            writer.close()
        else:
            idle.append((reader, writer))
        return int(reply.split()[1]), (time.monotonic() - sent) * 1000

    sent_in_periods = []
    for _ in range(3):
        tasks: list[asyncio.Task[tuple[int, float]]] = []
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < period_seconds:
            tasks.append(asyncio.create_task(send()))
            await asyncio.sleep(max(0, len(tasks) / rate - elapsed))
        sent_in_periods.append((tasks, await asyncio.to_thread(server.resident_mib)))

    periods = []
    for tasks, resident_mib in sent_in_periods:
        replies = await asyncio.gather(*tasks)
        answered, refused = ([ms for status, ms in replies if status == wanted] for wanted in (200, 503))
        if len(answered) + len(refused) < len(replies):
            raise RuntimeError(f"the overloaded server answered with {sorted(dict(replies))}")
        rates = len(replies) / period_seconds, len(answered) / period_seconds
        periods.append(Period(*rates, p99(answered), p99(refused), resident_mib))
    for _, writer in idle:
        writer.close()
    return periods


def p99(values: list[float]) -> float:
    return float(np.percentile(values, 99)) if values else float("nan")


def swaps(bench: Bench, name: str) -> list[float]:
    """Resident MiB after each swap. Every revision has a digest of its own, and answers requests."""
    request, levels = rest_request(WORKLOADS[name]), []
    with revisions(bench.binary, ONE_CORE, bench.path(name)) as (server, publish):
        for revision in range(1, SWAPS + 1):
            publish(revision)
            wait_for_revision(server, str(revision))
            for _ in range(3):
                rest_call(server.port, request)
            # The old model is dropped on another thread.
            time.sleep(0.5 if revision in (2, SWAPS) else 0)
            levels.append(server.resident_mib())
    return levels


def wait_for_revision(server: Server, revision: str) -> None:
    deadline = time.monotonic() + 60
    while True:
        with LOOPBACK.open(f"http://127.0.0.1:{server.port}/status", timeout=60) as response:
            status = json.load(response)
        if status["serving"]["revision"] == revision:
            return
        if status.get("failure") or time.monotonic() > deadline:
            raise RuntimeError(f"revision {revision} was not swapped in: {status}")
        time.sleep(0.02)


def conversion_seconds(bench: Bench, name: str) -> float:
    """All of `modelet convert`, on one core."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        command = [*on_cores(ONE_CORE), str(bench.binary), "convert", str(bench.path(name))]
        for _ in range(bench.rounds):
            started = time.monotonic()
            subprocess.run([*command, "-o", f"{folder}/out.onnx"], check=True, capture_output=True)
            times.append(time.monotonic() - started)
    return statistics.median(times)
