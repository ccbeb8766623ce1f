import subprocess
from functools import cache
from pathlib import Path

import pytest

INSTALL = Path(__file__).parents[2] / "tools/install"


@cache
def program(name: str) -> str:
    """The path of a program that tools/install knows. It is installed if it is missing."""
    done = subprocess.run([INSTALL, name], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"{name} is missing: {done.stderr[-500:]}")
    return done.stdout.strip()
