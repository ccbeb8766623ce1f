"""Clients whose packages conflict with Triton's, each in an environment of its own."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "environment, script",
    [("kserve", "with_kserve.py"), ("mlserver", "with_mlserver.py"), ("kserve", "with_grpc_tools.py")],
)
def test_client(zoo, environment, script):
    command = [HERE.parents[1] / "tools/venv", environment, "python", HERE / "clients" / script, zoo.address]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["done"]), done.stderr
