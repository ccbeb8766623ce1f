"""The libraries that tools/bundle.py puts in the image."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import bundle


def test_the_loader_is_kept_when_ldd_prints_it_with_an_arrow(tmp_path, monkeypatch):
    """Arch Linux's ldd starts the loader by another path than the one that programs name."""
    if not shutil.which("ldd"):
        pytest.skip("images are assembled only on Linux")
    program = Path(shutil.which("true"))
    [loader] = re.findall(r"interpreter: (.+)\]", bundle.output("readelf", "--program-headers", program))
    (tmp_path / "ld.so").symlink_to(loader)
    ldd = tmp_path / "ldd"
    ldd.write_text(f'#!/bin/sh\nfor file; do echo "$file:"; {tmp_path}/ld.so --list "$file"; done\n')
    ldd.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert f"{loader} => {tmp_path}/ld.so" in bundle.output("ldd", program)

    root = tmp_path / "root"
    bundle.write_libraries(root, program)
    shutil.copy(program, root / "true")
    unshare = ["unshare", *["--map-root-user"] * (os.geteuid() != 0), f"--root={root}"]
    done = subprocess.run([*unshare, "/true"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
