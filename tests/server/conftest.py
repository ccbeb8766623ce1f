import hashlib
import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toys

from support.serving import Server, replace


class Site:
    """A folder with a server's files, and a web server for its models."""

    def __init__(self, folder, stack: ExitStack):
        self.folder, self.stack = folder, stack
        self.config, self.cache = folder / "config.json", folder / "cache"
        self.files, self.downloads, self.is_up = {}, [], True
        site = self

        class Store(BaseHTTPRequestHandler):
            def do_GET(self):
                site.downloads.append(self.path)
                content = site.files.get(self.path.split("?")[0]) if site.is_up else None
                self.send_response(200 if content else 404 if site.is_up else 503)
                self.send_header("Content-Length", str(len(content or b"")))
                self.end_headers()
                self.wfile.write(content or b"")

            def log_message(self, *_):
                pass

        store = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Store))
        threading.Thread(target=store.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(store.shutdown)
        self.url = f"http://127.0.0.1:{store.server_port}"

    def publish(self, model, ending=".onnx") -> dict:
        """Puts a model, or any bytes, on the web server, and returns its address and digest."""
        content = model if isinstance(model, bytes) else model.SerializeToString()
        digest = hashlib.sha256(content).hexdigest()
        self.files[f"/{digest}{ending}"] = content
        return {"uri": f"{self.url}/{digest}{ending}", "sha256": digest}

    def want(self, revision, model, file=None, **settings):
        """Writes a config. `model` is a graph or an entry to serve as `m`, or a list of entries."""
        if not isinstance(model, list):
            model = [{"name": "m"} | (model if isinstance(model, dict) else self.publish(model))]
        replace(file or self.config, json.dumps({"revision": revision, "models": model} | settings))

    def want_all(self, models: dict):
        self.want("", [{"name": name} | self.publish(model) for name, model in models.items()])

    def serve(self, *flags, **options) -> Server:
        server = Server(f"--config={self.config}", f"--cache-dir={self.cache}", *flags, **options)
        return self.stack.enter_context(server)


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("site"), stack)


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """One server with every toy model, for the tests that leave it as it was."""
    with ExitStack() as stack:
        site = Site(tmp_path_factory.mktemp("zoo"), stack)
        site.want_all(toys.everything())
        yield site.serve(f"--max-request-bytes={8 << 20}").serving()
