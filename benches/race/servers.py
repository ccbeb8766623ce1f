"""Starting modelet and its peers on loopback, each serving one model named `m`."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tritonclient.utils import np_to_triton_dtype

from .protocol import LOOPBACK
from .workloads import Tensors, Workload

TOOLS = Path(__file__).parents[2] / "tools"

SESSION = """
import os, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
names = [output.name for output in session.get_outputs()]
"""
MLSERVER_MODEL = """
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Model(MLModel):
    async def predict(self, request):
        values = session.run(names, {t.name: NumpyCodec.decode_input(t) for t in request.inputs})
        return InferenceResponse(model_name="m", outputs=list(map(NumpyCodec.encode_output, names, values)))
"""
TRITON_MODEL = """
import numpy as np, triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        rows = [{t.name(): t.as_numpy() for t in request.inputs()} for request in requests]
        values = session.run(names, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
        return [pb.InferenceResponse([pb.Tensor(n, v[i : i + 1]) for n, v in zip(names, values)])
                for i in range(len(requests))]
"""


class DidNotStart(Exception):
    pass


@dataclass
class Server:
    port: int
    grpc_port: int
    pid: int
    start_seconds: float

    def resident_mib(self) -> float:
        """Of all its processes."""
        sizes = subprocess.check_output(["ps", "-o", "rss=", "-s", str(self.pid)], text=True)
        return sum(map(int, sizes.split())) / 1024

    def peak_mib(self) -> float:
        """The most that each of its processes has had resident, loading included."""
        pids = subprocess.check_output(["ps", "-o", "pid=", "-s", str(self.pid)], text=True).split()
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


def on_cores(cores: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@cache
def environment(name: str) -> Path:
    """The folder of one of tools/venv's environments, which is installed if it is missing."""
    prefix = subprocess.check_output([TOOLS / "venv", name, "python", "-c", "import sys; print(sys.prefix)"])
    return Path(prefix.decode().strip())


@contextmanager
def running(
    command: list[str], port: int, grpc_port: int, env: dict[str, str], ready: str = "/v2/models/m/ready"
) -> Iterator[Server]:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.monotonic()
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | env, start_new_session=True
        )
        try:
            while not is_ready(port, ready):
                waited = time.monotonic() - started
                if process.poll() is not None or waited > 120:
                    log.seek(0)
                    raise DidNotStart(f"{command} did not start: {log.read()[-2000:]}")
                time.sleep(max(0.001, waited / 100))
            yield Server(port, grpc_port, process.pid, time.monotonic() - started)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def is_ready(port: int, path: str) -> bool:
    with suppress(OSError), LOOPBACK.open(f"http://127.0.0.1:{port}{path}", timeout=2):
        return True
    return False


def modelet(binary: Path, cores: list[int], *arguments: str | Path) -> AbstractContextManager[Server]:
    port = free_port()
    command = [*on_cores(cores), binary, "serve", "--listen", f"127.0.0.1:{port}", *arguments]
    return running(list(map(str, command)), port, port, {})


@contextmanager
def mlserver(path: Path, cores: list[int]) -> Iterator[Server]:
    port, grpc_port = free_port(), free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": grpc_port, "metrics_port": free_port()}
    program = str(environment("mlserver") / "bin/mlserver")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(SESSION + MLSERVER_MODEL)
        Path(folder, "settings.json").write_text(
            json.dumps({**settings, "debug": False, "parallel_workers": 0})
        )
        Path(folder, "model-settings.json").write_text('{"name": "m", "implementation": "model.Model"}')
        command = ["env", "-C", folder, *on_cores(cores), program, "start", "."]
        with running(command, port, grpc_port, {"MODEL": str(path)}) as server:
            yield server


@contextmanager
def infinity(model: Path, cores: list[int]) -> Iterator[Server]:
    """On its torch engine, with OpenAI's routes where OpenAI has them."""
    port = free_port()
    command = [
        *on_cores(cores),
        *(str(environment("infinity") / "bin/infinity_emb"), "v2"),
        *("--host", "127.0.0.1", "--port", str(port), "--url-prefix", "/v1", "--log-level", "warning"),
        *("--model-id", str(model), "--served-model-name", "m"),
        *("--engine", "torch", "--device", "cpu", "--pooling-method", "mean"),
    ]
    settings = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": str(len(cores))}
    with (
        tempfile.TemporaryDirectory() as home,
        running(command, port, port, settings | {"INFINITY_HOME": home}, "/health") as server,
    ):
        yield server


def triton_config(workload: Workload, outputs: Tensors, instances: int) -> str:
    lines = [f'backend: "python" max_batch_size: 8 instance_group {{kind: KIND_CPU count: {instances}}}']
    if workload.is_small:
        lines.append("dynamic_batching {}")
    for side, tensors in {"input": workload.inputs, "output": outputs}.items():
        for name, array in tensors.items():
            dims = f"{list(array.shape[1:])}" if array.ndim > 1 else "[1] reshape {shape: []}"
            datatype = np_to_triton_dtype(array.dtype)
            lines.append(f'{side} {{name: "{name}" data_type: TYPE_{datatype} dims: {dims}}}')
    return "\n".join(lines)


@contextmanager
def triton(path: Path, cores: list[int], workload: Workload, outputs: Tensors) -> Iterator[Server]:
    """One instance of the model for each core."""
    packages = next(environment("triton").glob("lib/python*/site-packages"))
    home, port, grpc_port = packages / "pytriton/tritonserver", free_port(), free_port()
    stubs = home / "python_backend_stubs" / packages.parent.name.removeprefix("python")
    stub = home / "backends/python/triton_python_backend_stub"
    stub.unlink(missing_ok=True)  # The last Triton's may still be running, and then cannot be written.
    shutil.copy(stubs / stub.name, stub)
    libraries = f"{sysconfig.get_config_var('LIBDIR')}:{packages}/nvidia_pytriton.libs"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m/1").mkdir(parents=True)
        imports = f"import sys; sys.path.insert(0, {str(packages)!r})"
        Path(folder, "m/1/model.py").write_text(imports + SESSION + TRITON_MODEL)
        Path(folder, "m/config.pbtxt").write_text(triton_config(workload, outputs, len(cores)))
        command = [
            *on_cores(cores),
            str(home / "bin/tritonserver"),
            f"--model-repository={folder}",
            f"--backend-directory={home}/backends",
            f"--backend-config=python,shm-region-prefix-name=race{port}_",
            *("--http-address=127.0.0.1", f"--http-port={port}"),
            *("--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"),
            "--allow-metrics=false",
        ]
        try:
            with running(
                command, port, grpc_port, {"MODEL": str(path), "LD_LIBRARY_PATH": libraries}
            ) as server:
                yield server
        finally:
            for region in Path("/dev/shm").glob(f"race{port}_*"):
                region.unlink()
