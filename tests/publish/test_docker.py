"""tools/image with a real Docker engine that has BuildKit turned off."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from lab.cluster import PROJECT
from support.programs import program

# In namespaces of its own, the engine meets no other on this machine and ends with the script.
UNSHARE = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SCRIPT = """
mount -t tmpfs none /run
mount --bind /dev/null "$(readlink -f "$(command -v buildah)")"
dockerd --config-file "$1/daemon.json" >"$1/dockerd.log" 2>&1 &
until docker info >/dev/null 2>&1; do kill -0 $! || { cat "$1/dockerd.log"; exit 1; }; sleep 0.5; done
tools/image "$2" "$1/image.tar"
"""


def test_docker_without_buildkit_builds_the_image(tmp_path):
    program("buildah")
    engine = Path(program("dockerd")).resolve()
    settings = {"storage-driver": "vfs", "data-root": str(tmp_path / "data"), "bridge": "none"}
    settings |= {"iptables": False, "deprecated-key-path": str(tmp_path / "key.json")}
    (tmp_path / "daemon.json").write_text(json.dumps(settings))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")}
    environment |= {"DOCKER_BUILDKIT": "0", "DOCKER_CONFIG": str(tmp_path)}
    environment["PATH"] = f"{engine.parent}:{engine.parents[1]}/bin:{os.environ['PATH']}"

    command = [*UNSHARE, "sh", "-ec", SCRIPT, "sh", tmp_path, shutil.which("true")]
    done = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Step 1/" in done.stdout, "the legacy builder numbers its steps"

    with tarfile.open(tmp_path / "image.tar") as image:
        [manifest] = json.load(image.extractfile("manifest.json"))
        config = json.load(image.extractfile(manifest["Config"]))["config"]
        libraries, own = (tarfile.open(fileobj=image.extractfile(name)) for name in manifest["Layers"])  # noqa: SIM115
        assert "usr/local/lib/libonnxruntime.so" in libraries.getnames()
        assert "usr/local/bin/modelet" in own.getnames()
    assert (config["User"], config["Entrypoint"]) == ("65532:65532", ["/usr/local/bin/modelet"])
