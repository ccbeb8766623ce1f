"""Runs `modelet serve` on ports of its own choosing, and talks to it."""

import http.client
import json
import os
import re
import signal
import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def until(check, what="a condition", timeout=60):
    """The first true result of `check`. The time limit is for hangs, and measures nothing."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.03)
    return result


def replace(path: Path, text: str):
    draft = path.with_name(path.name + ".draft")
    draft.write_text(text)
    draft.replace(path)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def on(cls, connection):
        response = connection.getresponse()
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def data(self):
        assert self.status == 200, self.body
        return self.json["outputs"][0]["data"]


class Server:
    def __init__(self, *arguments, prefix=(), tls: ssl.SSLContext | None = None):
        self.tls = tls
        self.log_file = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*prefix, os.environ["MODELET"], "serve", "--listen=127.0.0.1:0", "--log-format=json"]
        self.process = subprocess.Popen([*command, *map(str, arguments)], stderr=self.log_file)
        self.port = self.status_port = self.listening("inference")
        if any(str(argument).startswith("--status-listen") for argument in arguments):
            self.status_port = self.listening("status")
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log)
        assert "panicked" not in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def until_busy(self):
        """Waits until the server has computed for a fifth of a second more, as it does in an endless run."""

        def seconds():
            fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
            return int(fields[11]) / os.sysconf("SC_CLK_TCK")

        before = seconds()
        self.until(lambda: seconds() >= before + 0.2, "a run")

    def crash_during_a_run(self):
        """Ends the process as a fault in an engine would."""
        self.until_busy()
        self.process.send_signal(signal.SIGFPE)

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @property
    def log(self) -> str:
        return os.pread(self.log_file.fileno(), 1 << 20, 0).decode()

    def until(self, check, what="a condition"):
        def alive_and_true():
            assert self.process.poll() is None, f"the server ended: {self.log}"
            return check()

        return until(alive_and_true, what)

    def listening(self, port: str) -> int:
        line = self.until(lambda: re.search(rf'"port":"{port}","address":"[^"]*:(\d+)"', self.log), "a port")
        return int(line[1])

    def connect(self, status=False) -> http.client.HTTPConnection:
        if self.tls and not status:
            return http.client.HTTPSConnection("localhost", self.port, context=self.tls, timeout=60)
        return http.client.HTTPConnection("127.0.0.1", self.status_port if status else self.port, timeout=60)

    def send(self, path, body=None, headers=None, status=False) -> http.client.HTTPConnection:
        """Sends a request, as JSON unless it is bytes or text, and does not wait for its answer."""
        connection = self.connect(status)
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def ask(self, path, body=None, headers=None, status=False) -> Reply:
        connection = self.send(path, body, headers, status)
        try:
            return Reply.on(connection)
        finally:
            connection.close()

    def infer(self, model, body, headers=None) -> Reply:
        return self.ask(f"/v2/models/{model}/infer", body, headers)

    @property
    def status(self) -> dict:
        return self.ask("/status", status=True).json

    def serving(self, revision=""):
        self.until(
            lambda: (self.status["serving"] or {}).get("revision") == revision, f"revision {revision!r}"
        )
        return self

    def failure(self, revision) -> dict:
        def failed():
            failure = self.status["failure"]
            return failure if failure and failure["revision"] == revision else None

        return self.until(failed, f"revision {revision!r} to fail")

    def metric(self, name, **labels) -> float:
        """The sum of the series that have these labels."""
        text = self.ask("/metrics", status=True).body.decode()
        series = re.findall(rf"^modelet_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for has, value in series if all(label in has for label in wanted))
