"""How long single answers take: at one offered rate for every server, and straight after a swap."""

import http.client
import os
import random
import select
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from . import servers
from .load import Load
from .protocol import REST_PATH, content_length, rest_message, rest_request
from .revisions import revisions
from .servers import Server
from .throughput import GENERATOR, ONE_CORE, TWO_CORES, Bench
from .workloads import WORKLOADS, own_runtime

# Of the most that Triton can answer.
OFFERED_SHARE = 0.5
SWAPS = 45
# How many requests after the first give a revision's median.
LATER_REQUESTS = 15


@dataclass
class Tail:
    offered_per_second: float
    p99_ms: dict[str, float]


@dataclass
class AfterSwap:
    first_ms: float
    median_ms: float


def tail(bench: Bench, name: str) -> Tail | None:
    """On two cores. A closed loop offers the faster server more, until it fights the generator for a core."""
    if not bench.has_peers:
        return None
    workload, path = WORKLOADS[name], bench.path(name)
    outputs = own_runtime(path, workload.inputs)[1]()
    with (
        bench.modelet(name, TWO_CORES) as ours,
        servers.triton(path, TWO_CORES, workload, outputs) as triton,
    ):
        Load(GENERATOR, 1).apply(ours, workload)
        rate = OFFERED_SHARE * Load(GENERATOR, bench.seconds).apply(triton, workload).per_second
        message = rest_message(rest_request(workload))
        rounds: dict[str, list[float]] = {"modelet": [], "Triton": []}
        with on_the_generators_core():
            for _ in range(bench.rounds):
                for who, server in {"modelet": ours, "Triton": triton}.items():
                    waits = offer(server, message, arrivals(rate, bench.seconds))
                    rounds[who].append(1000 * float(np.percentile(waits, 99)))
    return Tail(rate, {who: statistics.median(tails) for who, tails in rounds.items()})


@contextmanager
def on_the_generators_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, GENERATOR)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def arrivals(rate: float, seconds: int) -> list[float]:
    """When independent callers would send their requests. It is the same for every server."""
    chance = random.Random(0)
    return sorted(chance.uniform(0, seconds) for _ in range(int(rate * seconds)))


def offer(server: Server, message: bytes, times: list[float], connections: int = 32) -> list[float]:
    """Returns the seconds from when each request was due until its answer, so a late send counts too."""
    with ExitStack() as stack:
        address = "127.0.0.1", server.port
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(connections)]
        started = time.monotonic()
        due = [started + offset for offset in reversed(times)]
        waiting: dict[socket.socket, tuple[float, bytearray]] = {}
        waits = []
        while due or waiting:
            while due and idle and due[-1] <= time.monotonic():
                idle[-1].sendall(message)
                waiting[idle.pop()] = due.pop(), bytearray()
            pause = max(0, due[-1] - time.monotonic()) if due and idle else None
            for connection in select.select(waiting, [], [], pause)[0]:
                was_due, reply = waiting[connection]
                reply += connection.recv(1 << 16)
                head, blank_line, body = reply.partition(b"\r\n\r\n")
                if not head.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"a request failed: {bytes(reply)!r}")
                if blank_line and len(body) == content_length(bytes(head)):
                    waits.append(time.monotonic() - was_due)
                    del waiting[connection]
                    idle.append(connection)
        return waits


def after_swap(bench: Bench, name: str) -> AfterSwap:
    """One caller keeps sending, and each answer's header says which revision gave it."""
    request, firsts, later = rest_request(WORKLOADS[name]), [], []
    with (
        revisions(bench.binary, ONE_CORE, bench.path(name)) as (server, publish),
        closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection,
        on_the_generators_core(),
    ):

        def call() -> tuple[str, float]:
            sent = time.monotonic()
            connection.request("POST", REST_PATH, request.body, request.headers)
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                raise RuntimeError(f"a request failed: {body!r}")
            return response.headers["modelet-revision"], 1000 * (time.monotonic() - sent)

        for revision in range(1, SWAPS + 1):
            publish(revision)
            deadline = time.monotonic() + 60
            while (answer := call())[0] != str(revision):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"revision {revision} was not swapped in")
            firsts.append(answer[1])
            later += [call()[1] for _ in range(LATER_REQUESTS)]
    return AfterSwap(statistics.median(firsts), statistics.median(later))
