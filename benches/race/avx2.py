"""The race against the bare engines once more, as on a processor with only AVX2."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from .load import Load
from .protocol import rest_call, rest_request
from .servers import TOOLS
from .throughput import GENERATOR, ONE_CORE, Bench, Result, alternate, require_right
from .workloads import WORKLOADS, bare_engines, own_runtime


def race(bench: Bench, name: str) -> Result | None:
    """Returns None on a processor that has only AVX2, or that cannot hide its other instructions."""
    flags = Path("/proc/cpuinfo").read_text().split()
    if not {"avx512f", "avx_vnni"} & set(flags):
        return None
    if "cpuid_fault" not in flags:
        print("this processor cannot hide AVX-512, so there is no race with only AVX2", file=sys.stderr)
        return None
    # Each engine asks for the processor's instructions as it loads, so this race needs a new process.
    with tempfile.NamedTemporaryFile() as file:
        command = [str(TOOLS / "as-avx2"), sys.executable, "-m", __name__, name, file.name]
        subprocess.run(command, input=pickle.dumps(bench), check=True)
        result: Result = pickle.load(file)
    return result


def race_in_this_process(bench: Bench, name: str) -> Result:
    workload, path = WORKLOADS[name], bench.path(name)
    with bench.modelet(name, ONE_CORE) as server:
        reference = own_runtime(path, workload.inputs)[1]()
        require_right("modelet", rest_call(server.port, rest_request(workload)), reference)
        load, engines = Load(GENERATOR, bench.seconds), bare_engines(path, workload.inputs)
        return Result(*alternate(bench, name, {"modelet": server}, load, engines))


if __name__ == "__main__":
    raced = race_in_this_process(pickle.load(sys.stdin.buffer), sys.argv[1])
    Path(sys.argv[2]).write_bytes(pickle.dumps(raced))
