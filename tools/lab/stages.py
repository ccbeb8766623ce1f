"""The clusters that the demo can run on: the test cluster, or kind where that cannot run."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from lab.cluster import CONTROL_PLANE, LABCLUSTER, PROJECT, Cluster, run
from lab.installation import IMAGE_ARCHIVE
from lab.store import Store

KIND_NAME = "modelet-demo"


class Stage(Protocol):
    """kubectl and helm are set up for it."""

    def on(self, host: str, *command: str, stdin: str = "") -> str: ...

    def boot(self, host: str) -> None: ...

    def off(self, host: str) -> None: ...

    def publish(self, folder: Path, main: str, origin: str) -> str:
        """The address at which pods find the model `main`, whose folder was downloaded from `origin`."""

    def lose_control_plane(self) -> str:
        """Returns what is now gone."""


class LabStage(Cluster):
    def __init__(self) -> None:
        super().__init__()
        self._store = Store()
        run(LABCLUSTER, "load", IMAGE_ARCHIVE)

    def publish(self, folder: Path, main: str, origin: str) -> str:
        return self._store.put_folder(folder, main)  # This cluster has no route out.

    def lose_control_plane(self) -> str:
        self._store.off()
        self.off(CONTROL_PLANE)
        return "the control plane and the model store"


class KindStage:
    def on(self, host: str, *command: str, stdin: str = "") -> str:
        return run("docker", "exec", "--interactive", host, *command, stdin=stdin)

    def boot(self, host: str) -> None:
        run("docker", "start", host)

    def off(self, host: str) -> None:
        run("docker", "kill", host)

    def publish(self, folder: Path, main: str, origin: str) -> str:
        return origin

    def lose_control_plane(self) -> str:
        self.off(f"{KIND_NAME}-control-plane")
        return "the control plane"


def why_no_kind() -> str | None:
    if missing := [program for program in ("kind", "docker") if not shutil.which(program)]:
        return f"{' and '.join(missing)} cannot be found"
    return (
        "Docker is not running"
        if subprocess.run(["docker", "info"], capture_output=True).returncode
        else None
    )


@contextmanager
def kind() -> Iterator[KindStage]:
    run(PROJECT / "tools/install", "kubectl", "helm")
    nodes = [{"role": role} for role in ("control-plane", "worker", "worker", "worker")]
    config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KUBECONFIG"] = f"{folder}/kubeconfig"  # kind would otherwise switch the user's context.
        run(
            "kind",
            "create",
            "cluster",
            "--name",
            KIND_NAME,
            "--wait=3m",
            "--config=-",
            stdin=json.dumps(config),
        )
        try:
            run("kind", "load", "image-archive", IMAGE_ARCHIVE, "--name", KIND_NAME)
            yield KindStage()
        finally:
            run("kind", "delete", "cluster", "--name", KIND_NAME)
