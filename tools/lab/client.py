"""Clients of the adder models. None of them ever retries."""

import json
import random
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple, Self

from lab.cluster import Cluster, CommandFailed

LONGEST_LOAD = 3600
USUAL_INPUTS = range(1000)


class Address(NamedTuple):
    ip: str
    port: int


class Refused(HTTPException):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"{status} {body[:200].decode(errors='replace')}")
        self.status = status


class Client(HTTPConnection):
    """One connection, kept until the server closes it. A Service's address needs a `node`."""

    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        node: str | None = None,
        token: str | None = None,
        timeout: float = 5,
    ) -> None:
        super().__init__(*address, timeout=timeout)
        self._cluster = cluster
        self._node = node
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.revision: str | None = None  # of the last answer

    def connect(self) -> None:
        self.sock = self._cluster.socket_on(self._node) if self._node else socket.socket()
        self.sock.settimeout(self.timeout)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self.sock.connect((self.host, self.port))
        except TimeoutError:
            port = self.sock.getsockname()[1]
            raise TimeoutError(f"no answer to a connection from port {port}{self._route(port)}") from None

    def _route(self, port: int) -> str:
        """The node's record of the connection, which names the pod that the Service chose for it."""
        if self._node:
            with suppress(CommandFailed):  # The node may be off.
                record = ["--proto=tcp", f"--orig-dst={self.host}", f"--orig-port-src={port}"]
                return f" ({self._cluster.on(self._node, 'conntrack', '--dump', *record).strip()})"
        return ""

    def call(self, path: str, body: object = None) -> bytes:
        """GET the path, or POST `body` to it as JSON. Any answer but 200 raises Refused."""
        try:
            if body is None:
                self.request("GET", path, headers=self._headers)
            else:
                headers = {"Content-Type": "application/json", **self._headers}
                self.request("POST", path, json.dumps(body).encode(), headers)
            response = self.getresponse()
            content = response.read()
        except (OSError, HTTPException):
            self.close()
            raise
        self.revision = response.headers["modelet-revision"]
        if response.status != 200:
            raise Refused(response.status, content)
        return content

    def version(self, model: str = "m", inputs: Sequence[Any] = USUAL_INPUTS) -> float:
        """Which adder answers, when it is sent one of the inputs."""
        x = random.choice(inputs)
        return self.infer(model, [x], [1])[0] - float(x)

    def infer(self, model: str, x: Sequence[float], shape: Sequence[int]) -> list[float]:
        """The model's first output."""
        request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": x}]}
        answer = json.loads(self.call(f"/v2/models/{model}/infer", request))
        return [float(value) for value in answer["outputs"][0]["data"]]


@dataclass(frozen=True)
class Outcome:
    sent: float  # time.monotonic()
    node: str | None
    keep_alive: bool
    version: float | None = None
    error: str | None = None
    revision: str | None = None
    ended: float = field(default_factory=time.monotonic)


class Load:
    """Steady requests for as long as its `with` block runs.

    Each node has one client that keeps its connection and one that opens a fresh one each time.
    """

    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        nodes: Sequence[str | None],
        token: str | None = None,
        interval: float = 0.05,
        inputs: Sequence[Any] = USUAL_INPUTS,
    ) -> None:
        self.outcomes: list[Outcome] = []
        self._interval = interval
        self._inputs = inputs
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(
                target=self._send, args=[Client(cluster, address, node, token), node, keep_alive]
            )
            for node in nodes
            for keep_alive in (True, False)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    @property
    def versions(self) -> set[float]:
        return {outcome.version for outcome in self.outcomes if outcome.version is not None}

    @property
    def revisions(self) -> set[str | None]:
        return {outcome.revision for outcome in self.outcomes if not outcome.error}

    def _send(self, client: Client, node: str | None, keep_alive: bool) -> None:
        deadline = time.monotonic() + LONGEST_LOAD
        with closing(client):
            while (sent := time.monotonic()) < deadline:
                try:
                    version = client.version(inputs=self._inputs)
                    self.outcomes.append(Outcome(sent, node, keep_alive, version, revision=client.revision))
                except Exception as error:  # An answer that cannot be read is a failure too.
                    self.outcomes.append(Outcome(sent, node, keep_alive, error=repr(error)))
                if not keep_alive:
                    client.close()
                if self._stop.wait(self._interval):
                    return
