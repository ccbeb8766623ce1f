import json
from contextlib import ExitStack, contextmanager

import pytest

from support.serving import Server


@contextmanager
def serving(folder, models: dict):
    """One server for several models. Each is given as its entry in a config file, with a path for `uri`."""
    entries = [entry | {"name": name, "uri": entry["uri"].as_uri()} for name, entry in models.items()]
    (folder / "server.json").write_text(json.dumps({"models": entries}))
    with Server(f"--config={folder / 'server.json'}", f"--cache-dir={folder / 'cache'}") as server:
        server.until(lambda: server.status["serving"] or server.status["failure"], "the models to load")
        assert not server.status["failure"]
        yield server


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts servers that last until the module's tests end."""
    with ExitStack() as stack:
        yield lambda models: stack.enter_context(serving(tmp_path_factory.mktemp("server"), models))
