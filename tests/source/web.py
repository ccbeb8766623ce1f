"""A web server on loopback that misbehaves on request, and that can stand in for a proxy."""

import hashlib
import select
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Message


@dataclass
class Fault:
    """What happens to one GET: it is refused, or is cut after so many bytes, or has one flipped."""

    status: int | None = None
    after: int | None = None
    # In place of the cut, go silent until `Web.release` is set, and then go on.
    hold: bool = False
    flip: int | None = None


def flipped(content: bytes, at: int) -> bytes:
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


class Web:
    def __init__(self, certificate=None):
        self.files: dict[str, bytes] = {}
        self.redirects: dict[str, str] = {}
        self.headers: dict[str, dict[str, str]] = {}
        self.faults: deque[Fault] = deque()
        self.authorization: str | None = None
        self.ranges = self.etags = self.heads = True
        # Where CONNECT leads, whatever it asks for. With none, it is refused.
        self.tunnel: Web | None = None
        self.release = threading.Event()
        self.requests: list[Request] = []
        self.sent = 0

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.web = self
        self.port = self._server.server_port
        self.origin = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.crt, certificate.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.off()

    def off(self):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def url(self, name: str) -> str:
        return f"{self.origin}/{name}"

    def put(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return self.url(name)

    def gets(self) -> list[Request]:
        return [request for request in self.requests if request.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass

    def begin(self, status, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self):
        web = self.server.web
        web.requests.append(Request(self.command, self.path, self.headers))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path).lstrip("/")
        with_query = f"{path}?{urlsplit(self.path).query}"
        name = with_query if with_query in web.files else path
        fault = web.faults.popleft() if web.faults and self.command == "GET" else Fault()
        if web.authorization and self.headers["Authorization"] != web.authorization:
            self.begin(401)
        elif self.command == "HEAD" and not web.heads:
            self.begin(403)
        elif name in web.redirects:
            self.begin(302, {"Location": web.redirects[name]})
        elif fault.status or name not in web.files:
            self.begin(fault.status or 404)
        else:
            self.send_file(web, name, fault)

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def send_file(self, web, name, fault):
        content, headers, start = web.files[name], dict(web.headers.get(name, {})), 0
        if web.etags:
            headers["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        if web.ranges and self.headers["Range"] == "bytes=0-0":
            self.begin(206, {"Content-Length": 1, "Content-Range": f"bytes 0-0/{len(content)}", **headers})
            return self.send(web, content[:1])
        if web.ranges and self.headers["Range"]:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(content):
                return self.begin(416)
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        body = content[start:] if fault.flip is None else flipped(content[start:], fault.flip)
        self.begin(206 if start else 200, {"Content-Length": len(body), **headers})
        if self.command == "HEAD":
            return
        self.send(web, body[: fault.after])
        if fault.hold:
            web.release.wait()
            self.send(web, body[fault.after :])

    def send(self, web, part):
        web.sent += len(part)
        self.wfile.write(part)

    def do_CONNECT(self):
        web = self.server.web
        web.requests.append(Request(self.command, self.path, self.headers))
        self.begin(200 if web.tunnel else 403)
        if web.tunnel:
            with socket.create_connection(("127.0.0.1", web.tunnel.port)) as far:
                other = {far: self.connection, self.connection: far}
                while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(chunk)
