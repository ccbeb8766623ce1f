"""Stand-ins for the clouds' hosts. One server on loopback is their proxy, and answers for them all."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from urllib.parse import parse_qsl, urlsplit

from source.web import Handler, Web
from support.registry import Certificate

Answer = tuple[int, dict[str, str], bytes]


@dataclass
class Call:
    method: str
    host: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))


class StandIns(Web):
    """`hosts` has a function for each host. Nothing is forwarded; a call to another host fails the test."""

    def __init__(self, folder, authority, hosts: dict[str, Callable[[Call], Answer]]):
        super().__init__()
        self.hosts = hosts
        self.calls: list[Call] = []
        self.strays: list[str] = []
        own = Certificate(folder / "stand-ins", ",".join(f"DNS:{host}" for host in hosts), authority)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(own.crt, own.key)
        self._server.RequestHandlerClass = StandInHandler
        proxies = {"HTTP_PROXY": self.origin, "HTTPS_PROXY": self.origin}
        self.secret = proxies | {"ca.crt": authority.crt.read_text()}
        self.env = proxies | {"MODELET_CA_FILE": str(authority.crt)}

    def __exit__(self, *_):
        self.off()
        assert self.strays == []


class StandInHandler(Handler):
    def do_CONNECT(self):
        web = self.server.web
        if self.path.removesuffix(":443") not in web.hosts:
            web.strays.append(self.path)
            return self.begin(403)
        self.begin(200)
        with web.context.wrap_socket(self.connection, server_side=True) as inner:
            StandInHandler(inner, self.client_address, self.server)

    def answer(self):
        web, target = self.server.web, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(target.query))
        call = Call(self.command, self.headers["Host"], target.path, query, self.headers, body)
        if call.host not in web.hosts:
            web.strays.append(call.host)
            return self.begin(403)
        web.calls.append(call)
        status, headers, content = web.hosts[call.host](call)
        self.begin(status, {"Content-Length": len(content), **headers})
        if self.command != "HEAD":
            self.send(web, content)

    do_GET = do_HEAD = do_PUT = do_POST = answer
