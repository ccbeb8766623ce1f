"""A server that follows a config file, as in a pod, and new revisions of its model."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import servers
from .servers import Server


@contextmanager
def revisions(binary: Path, cores: list[int], model: Path) -> Iterator[tuple[Server, Callable[[int], None]]]:
    """Serves revision 0. The function publishes a revision below 128, each with a digest of its own."""
    content = model.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        config, staged = Path(folder, "config.json"), Path(folder, "staged")

        def publish(revision: int) -> None:
            copy = Path(folder, f"{revision}.onnx")
            model_version = bytes([5 << 3, revision])  # a field appended to the ModelProto
            copy.write_bytes(content + model_version)
            staged.write_text(
                json.dumps({"revision": str(revision), "models": [{"name": "m", "uri": str(copy)}]})
            )
            staged.replace(config)
            Path(folder, f"{revision - 2}.onnx").unlink(missing_ok=True)

        publish(0)
        with servers.modelet(binary, cores, "--config", config, "--cache-dir", f"{folder}/cache") as server:
            yield server, publish
