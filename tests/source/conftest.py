import os

import pytest

from source.drivers import Pod, User
from source.web import Web
from support.registry import Certificate


@pytest.fixture
def env():
    """Sends whatever is not for loopback to a proxy that forwards nothing, and fails the test for it."""
    with Web() as fence:
        kept = {name: os.environ[name] for name in ("PATH", "ORT_DISABLE_TELEMETRY")}
        yield kept | {"HTTP_PROXY": fence.origin, "HTTPS_PROXY": fence.origin}
        assert fence.requests == [], "modelet asked for a host that nobody named"


@pytest.fixture
def user(tmp_path, env):
    return User(tmp_path / "home", env)


@pytest.fixture
def new_pod(tmp_path, env):
    pods = []

    def new():
        pods.append(Pod(tmp_path / f"pod{len(pods)}", env))
        return pods[-1]

    yield new
    for pod in pods:
        if pod.server:
            pod.server.__exit__()


@pytest.fixture
def pod(new_pod):
    return new_pod()


@pytest.fixture
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("authority") / "ca")


@pytest.fixture
def secure_web(tmp_path, authority):
    with Web(Certificate(tmp_path / "web", "IP:127.0.0.1,DNS:models.test", authority)) as web:
        yield web
