"""A web server of models, which every pod can reach."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from lab import models
from lab.cluster import CLIENT_IP

CHUNK = 16 * 1024


class Store:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.downloads: Counter[str] = Counter()  # by URL
        self.bytes_per_second: float | None = None
        self._may_send = threading.Event()
        self._may_send.set()
        self._port = 0
        self._server: ThreadingHTTPServer | None = None
        self.on()

    def url(self, name: str) -> str:
        return f"http://{CLIENT_IP}:{self._port}/{name}"

    def put(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return self.url(name)

    def put_folder(self, folder: Path, main: str) -> str:
        """Publish every file in a folder, and return the address of the one named `main`."""
        for file in filter(Path.is_file, folder.rglob("*")):
            self.put(str(file.relative_to(folder.parent)), file.read_bytes())
        return self.url(f"{folder.name}/{main}")

    def model(self, version: int, ballast: int = 0) -> dict[str, str]:
        """Publish that version of the adder, and return its entry for `spec.models`."""
        return {"name": "m", "uri": self.put(f"v{version}.onnx", models.adder(version, ballast=ballast))}

    def on(self) -> None:
        store = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    store._answer(self)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer((CLIENT_IP, self._port), Handler)
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def off(self) -> None:
        """Refuse connections, and cut the downloads that are under way."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Downloads wait until the block ends. A server gives one up after 30 s."""
        self._may_send.clear()
        try:
            yield
        finally:
            self._may_send.set()

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        name = urlsplit(request.path).path.lstrip("/")
        if (content := self.files.get(name)) is None:
            request.send_error(404)
            return
        self.downloads[self.url(name)] += 1
        request.send_response(200)
        request.send_header("Content-Length", str(len(content)))
        request.end_headers()
        for start in range(0, len(content), CHUNK):
            self._may_send.wait()
            if self._server is not request.server:
                return
            request.wfile.write(content[start : start + CHUNK])
            if rate := self.bytes_per_second:
                time.sleep(CHUNK / rate)
