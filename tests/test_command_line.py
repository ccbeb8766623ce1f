"""Slips at a shell end in an error, never in a panic."""

import os
import subprocess

import pytest

from support.graphs import modelet


@pytest.mark.parametrize("command", ["crds", "completions bash", "supported-operators"])
def test_a_closed_pipe(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([os.environ["MODELET"], *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 1 and b"Broken pipe" in done.stderr


def test_a_scheme_that_only_starts_as_http_does():
    done = modelet("infer", "httpx:a://127.0.0.1", "input.npy")
    assert done.returncode == 1 and "is not HOST:PORT or an HTTP URL" in done.stderr
