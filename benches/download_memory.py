"""How much a 1 GiB download raises modelet's peak memory, over the same fetch of a few bytes.

    tools/venv client python benches/download_memory.py target/release/modelet

The model is served from loopback, and needs 4 GiB of room in the temporary folder. Every fetch names
a wrong digest, so it downloads, unpacks and hashes all of the model and stops short of loading it.
"""

import hashlib
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lab.models import adder

MIB = 1 << 20
ALLOWED = 64 * MIB
# GNU time. Python cannot measure this itself: a child's peak starts at its parent's size.
PEAK_OF = ["/usr/bin/time", "--format=peak=%M"]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def publish(folder: Path, size: int) -> str:
    """Write the model, bare and packed, and return its digest."""
    folder.mkdir()
    model = adder(1, ballast=size)
    (folder / "m.onnx").write_bytes(model)
    with (
        tarfile.open(folder / "m.tar", "w") as plain,
        tarfile.open(folder / "m.tgz", "w:gz", compresslevel=1) as packed,
    ):
        for archive in plain, packed:
            archive.add(folder / "m.onnx", "m.onnx")
    return hashlib.sha256(model).hexdigest()


def peak_bytes(binary: str, url: str, digest: str) -> int:
    with tempfile.TemporaryDirectory() as cache:
        command = [*PEAK_OF, binary, "inspect", url, "--sha256", "0" * 64]
        done = subprocess.run(
            command, env=os.environ | {"XDG_CACHE_HOME": cache}, capture_output=True, text=True
        )
    if digest not in done.stderr:
        sys.exit(f"{url} was not fetched whole: {done.stderr}")
    return 1024 * int(re.findall(r"peak=(\d+)", done.stderr)[-1])


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        digests = {
            name: publish(Path(folder, name), size) for name, size in [("small", 0), ("large", 1024 * MIB)]
        }
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print("| 1 GiB model | Peak, MiB | Rise, MiB |\n|---|---|---|")
        rises = []
        for file in "m.onnx", "m.tar", "m.tgz":
            small, large = (
                peak_bytes(binary, f"http://127.0.0.1:{server.server_port}/{name}/{file}", digest)
                for name, digest in digests.items()
            )
            rises.append(large - small)
            print(f"| {file} | {large / MIB:.1f} | {rises[-1] / MIB:.1f} |")
    if max(rises) >= ALLOWED:
        sys.exit(f"a download may raise memory by less than {ALLOWED // MIB} MiB")


if __name__ == "__main__":
    main(sys.argv[1])
