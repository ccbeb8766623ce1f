"""Cgroups below the test's own, in which a program runs under limits."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()
LIMIT_FILES = {
    "memory": "memory.max" if IS_V2 else "memory.limit_in_bytes",
    "cpu": "cpu.max" if IS_V2 else "cpu.cfs_quota_us",
}
NUMBERS = itertools.count()


def own_cgroup(controller: str) -> Path:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if IS_V2 or controller in controllers.split(","):
            return (ROOT if IS_V2 else ROOT / controller) / path.lstrip("/")
    raise FileNotFoundError(f"the {controller} controller is not mounted")


@contextmanager
def limited(controller: str, limit: int) -> Iterator[list]:
    """A command prefix that runs a program in a cgroup whose parent has the limit."""
    try:
        outer = own_cgroup(controller) / f"modelet-test-{os.getpid()}-{next(NUMBERS)}"
        (outer / "inner").mkdir(parents=True)
    except OSError as error:
        pytest.skip(f"no cgroup can be made: {error}")
    try:
        if not (outer / LIMIT_FILES[controller]).exists():
            pytest.skip(f"the {controller} controller is not delegated to {outer}")
        (outer / LIMIT_FILES[controller]).write_text(str(limit))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', outer / "inner/cgroup.procs"]
    finally:
        (outer / "inner").rmdir()
        outer.rmdir()
