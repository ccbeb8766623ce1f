"""What a static replica keeps on its node."""

from contextlib import suppress
from pathlib import Path

from lab.cluster import LAB_DIR, Cluster
from lab.resources import ModelServer


def processes(cluster: Cluster, node: str, subcommand: str) -> list[Path]:
    """The /proc folders, as the node sees them, of its processes that run `modelet SUBCOMMAND`."""
    found = []
    for folder in cluster.file(node, "/proc").glob("[0-9]*"):
        try:
            command = (folder / "cmdline").read_text().split("\0")
        except OSError:  # It has just ended.
            continue
        if command[:2] == ["/usr/local/bin/modelet", subcommand]:
            found.append(folder)
    return found


class NodeFiles:
    def __init__(self, server: ModelServer, node: str) -> None:
        self._cluster = server.cluster
        self._node = node
        self.key = f"{server.namespace.name}.{server.name}"

    @property
    def manifest(self) -> Path:
        return self._cluster.file(self._node, f"/etc/kubernetes/manifests/modelet.{self.key}.json")

    @property
    def state(self) -> Path:
        """It is on the node's disk, so it can be reached while the power is off."""
        return LAB_DIR / self._node / "var-lib/modelet" / self.key

    def present(self) -> list[Path]:
        live = self._cluster.file(self._node, f"/run/modelet/{self.key}")
        return [path for path in (self.manifest, self.state, live) if path.exists()]

    def process(self) -> Path:
        own = []
        for folder in processes(self._cluster, self._node, "serve"):
            with suppress(OSError):  # Another test's server has just ended.
                if f"/{self.key}/" in (folder / "mountinfo").read_text():
                    own.append(folder)
        assert len(own) == 1, own
        return own[0]

    def arguments(self) -> list[str]:
        return (self.process() / "cmdline").read_text().split("\0")
