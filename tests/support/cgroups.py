"""Cgroups in which a program runs under limits."""

import itertools
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

DELEGATE = Path(__file__).parents[2] / "tools/delegate"
ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()
LIMIT_FILES = {
    "memory": "memory.max" if IS_V2 else "memory.limit_in_bytes",
    "cpu": "cpu.max" if IS_V2 else "cpu.cfs_quota_us",
}
NUMBERS = itertools.count()


def own_v1_cgroup(controller: str) -> Path:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return ROOT / controller / path.lstrip("/")
    pytest.skip(f"the {controller} controller is not mounted")


@contextmanager
def parent_cgroup(controller: str) -> Iterator[Path]:
    """A cgroup whose children can be limited."""
    if not IS_V2:
        yield own_v1_cgroup(controller)
        return
    # systemd removes the cgroup with its last process, so this one lasts until its input is closed.
    command = [DELEGATE, "sh", "-c", "printenv DELEGATED_CGROUP && exec cat"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if not (folder := holder.stdout.readline().strip()):
            pytest.skip(f"no cgroup can be made: {holder.stderr.read()}")
        yield Path(folder)


@contextmanager
def limited(controller: str, limit: int, on_parent: bool = True) -> Iterator[list]:
    """A command prefix that runs a program in a new cgroup, with the limit on it or on its parent."""
    with parent_cgroup(controller) as parent:
        outer = parent / f"modelet-test-{os.getpid()}-{next(NUMBERS)}"
        inner = outer / "inner"
        try:
            inner.mkdir(parents=True)
        except OSError as error:
            pytest.skip(f"no cgroup can be made: {error}")
        try:
            (outer / LIMIT_FILES[controller]).write_text(str(limit))
            yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', (inner if on_parent else outer) / "cgroup.procs"]
        finally:
            inner.rmdir()
            outer.rmdir()
