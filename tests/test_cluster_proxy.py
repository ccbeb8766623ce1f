"""`modelet status` reaches the API server wherever kubectl would, behind a proxy."""

import base64
import json
import os
import select
import socket
import subprocess
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from source.web import Web
from support.registry import Certificate

# No resolver knows this name, so only a proxy can lead to it.
HIDDEN = "api.invalid:6443"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("certificates") / "ca")


@pytest.fixture(scope="module")
def api(authority):
    own = Certificate(authority.crt.with_name("api"), "DNS:api.invalid,IP:127.0.0.1", authority)
    server = {"metadata": {"namespace": "default", "name": "defects"}, "spec": {"models": []}}
    with Web(own) as api:
        for plural, items in {"modelservers": [server], "modelreplicas": []}.items():
            listed = json.dumps({"metadata": {}, "items": items}).encode()
            api.put(f"apis/modelet.dev/v1alpha1/namespaces/default/{plural}", listed)
        yield api


@pytest.fixture
def proxy(api):
    with Web() as proxy:
        proxy.tunnel = api
        yield proxy


@pytest.fixture
def socks_proxy(api):
    """The address of a SOCKS5 proxy that leads to the API server, whatever name it is asked for."""

    class Handler(StreamRequestHandler):
        def handle(self):
            _version, methods = self.rfile.read(2)
            self.rfile.read(methods)
            self.wfile.write(bytes([5, 0]))
            *_, name_length = self.rfile.read(5)
            self.rfile.read(name_length + 2)
            self.wfile.write(bytes([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))
            with socket.create_connection(("127.0.0.1", api.port)) as far:
                other = {far: self.connection, self.connection: far}
                while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(chunk)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"socks5://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture
def status(tmp_path, authority):
    """Runs the command with only the given environment, and returns all that it printed."""

    def run(address, proxy_url="", **environment):
        cluster = {"server": f"https://{address}", "certificate-authority": str(authority.crt)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster | {"proxy-url": proxy_url}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        environment["KUBECONFIG"] = str(tmp_path / "config")
        command = [os.environ["MODELET"], "status"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("name", "prefix", "no_proxy"),
    [
        ("HTTPS_PROXY", "http://", ""),
        ("https_proxy", "", "*.corp.invalid,10.0.0.0/8"),
        ("HTTPS_PROXY", "http://", ",a.invalid b.invalid,"),
    ],
)
def test_the_environments_proxy_is_used(status, proxy, name, prefix, no_proxy):
    environment = {name: f"{prefix}ann:p%40ss@127.0.0.1:{proxy.port}", "NO_PROXY": no_proxy}
    assert status(HIDDEN, **environment).startswith("default/defects: ")
    seen = {(request.target, request.headers["Proxy-Authorization"]) for request in proxy.requests}
    assert seen == {(HIDDEN, f"Basic {base64.b64encode(b'ann:p@ss').decode()}")}


def test_a_cluster_on_this_machine_is_reached_directly(status, api, proxy):
    assert status(f"127.0.0.1:{api.port}", HTTPS_PROXY=proxy.origin).startswith("default/defects: ")
    assert not proxy.requests


def test_the_kubeconfigs_proxy_wins_over_the_environment(status, proxy, socks_proxy):
    printed = status(HIDDEN, socks_proxy, HTTPS_PROXY=proxy.origin, NO_PROXY="api.invalid")
    assert printed.startswith("default/defects: ") and not proxy.requests


def test_a_mistaken_proxy_is_explained_without_its_password(status, proxy):
    printed = status(HIDDEN, HTTPS_PROXY=f"ftp://ann:secret@127.0.0.1:{proxy.port}")
    assert "write HTTPS_PROXY" in printed and "secret" not in printed
