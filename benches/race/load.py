"""Closed-loop load, from wrk for REST and h2load for gRPC. Any failed request stops the benchmark."""

import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .protocol import GRPC_PATH, REST_PATH, Request, grpc_call, grpc_request, rest_call, rest_request
from .servers import Server, on_cores
from .workloads import Workload


@dataclass
class Speed:
    per_second: float
    p99_ms: float

    @staticmethod
    def median(rounds: list["Speed"]) -> "Speed":
        rates, tails = [speed.per_second for speed in rounds], [speed.p99_ms for speed in rounds]
        return Speed(statistics.median(rates), statistics.median(tails))


@dataclass
class Load:
    cores: list[int]
    seconds: int
    connections: int = 8
    is_grpc: bool = False

    def apply(self, server: Server, workload: Workload) -> Speed:
        with tempfile.TemporaryDirectory() as folder:
            measure = self.grpc if self.is_grpc else self.rest
            speed = measure(server, workload, Path(folder))
        # This waits for the requests that the generator left behind.
        rest_call(server.port, rest_request(workload))
        return speed

    def generate(self, command: list[str], request: Request, url: str) -> str:
        headers = [flag for name, value in request.headers.items() for flag in ("-H", f"{name}: {value}")]
        command = [*on_cores(self.cores), *command, "-t1", f"-c{self.connections}", *headers, url]
        return subprocess.check_output(command, text=True)

    def rest(self, server: Server, workload: Workload, folder: Path) -> Speed:
        return self.post(f"http://127.0.0.1:{server.port}{REST_PATH}", rest_request(workload), folder)

    def post(self, url: str, request: Request, folder: Path) -> Speed:
        (folder / "body").write_bytes(request.body)
        (folder / "post.lua").write_text(
            f'wrk.method = "POST"; wrk.body = io.open([[{folder}/body]], "rb"):read("*a")\n'
            'function done(_, latency) print("p99 " .. latency:percentile(99)) end'
        )
        command = ["wrk", f"-d{self.seconds}s", "--timeout", "30s", "-s", f"{folder}/post.lua"]
        report = self.generate(command, request, url)
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"some requests failed:\n{report}")
        rate, p99 = re.findall(r"(?:Requests/sec:|p99)\s+([\d.]+)", report)
        return Speed(float(rate), float(p99) / 1000)

    def grpc(self, server: Server, workload: Workload, folder: Path) -> Speed:
        request = grpc_request(workload)
        _, answer_bytes = grpc_call(server.grpc_port, workload)
        (folder / "body").write_bytes(request.body)
        command = ["h2load", f"-D{self.seconds}", f"--data={folder}/body", f"--log-file={folder}/log"]
        report = self.generate(command, request, f"http://127.0.0.1:{server.grpc_port}{GRPC_PATH}")
        _, statuses, microseconds = np.loadtxt(folder / "log", ndmin=2).T
        # h2load does not read gRPC's status, but a failed call has no body.
        received = int(re.findall(r"\((\d+)\) data", report)[0])
        if (statuses != 200).any() or received < len(statuses) * answer_bytes:
            raise RuntimeError(f"some calls failed:\n{report}")
        return Speed(len(statuses) / self.seconds, float(np.percentile(microseconds, 99)) / 1000)
