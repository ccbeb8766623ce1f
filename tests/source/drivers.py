"""The two ways of fetching: as a person at a shell, and as the server in a pod."""

import json
import os
import re
import subprocess
from pathlib import Path

from source.samples import write
from support.serving import Server, replace


class User:
    """Someone with an empty home folder, and none of this machine's credentials."""

    def __init__(self, home: Path, env: dict[str, str]):
        self.env = {**env, "HOME": str(home)}
        self.cache = home / ".cache/modelet/models"

    def inspect(self, *arguments, **env) -> subprocess.CompletedProcess:
        command = [os.environ["MODELET"], "inspect", *map(str, arguments)]
        return subprocess.run(command, env=self.env | env, capture_output=True, text=True, timeout=200)

    def digest(self, *arguments, loads: bool = True, **env) -> str:
        done = self.inspect(*arguments, **env)
        found = re.search(r"^sha256: +(\w+)$", done.stdout, re.MULTILINE)
        assert found and (done.returncode == 0 or not loads), done.stderr
        return found[1]

    def refusal(self, *arguments, **env) -> str:
        done = self.inspect(*arguments, **env)
        assert done.returncode == 1 and not done.stdout, done
        return done.stderr


class Pod:
    """`modelet serve` with a pod's files and flags. Its one model is an adder named m."""

    def __init__(self, folder: Path, env: dict[str, str]):
        self.folder, self.env, self.cache = folder, dict(env), folder / "cache"
        self.revision = ""
        self.server = None
        self.cache.mkdir(parents=True)
        replace(folder / "config", "")

    def start(self, *flags: str, prefix=()):
        paths = {"config": "config", "cache-dir": "cache", "secrets-dir": "secrets"}
        flags += tuple(f"--{flag}={self.folder / name}" for flag, name in paths.items())
        prefix = ["env", "-i", *(f"{name}={value}" for name, value in self.env.items()), *prefix]
        self.server = Server("--remote-only", "--status-listen=127.0.0.1:0", *flags, prefix=prefix)
        return self

    def start_with_peers(self):
        return self.start(f"--peers-file={self.folder / 'peers'}")

    def introduce(self, **peers):
        replace(self.folder / "peers", json.dumps(peers))

    def want(self, uri: str, secret: dict[str, str] | None = None, **fields):
        """Name a new revision, and start if need be."""
        self.revision = f"r{int(self.revision[1:] or 0) + 1}"
        if secret:
            fields["credentials"] = write(self.folder / "secrets" / self.revision, secret).name
        model = {"name": "m", "uri": uri, "engine": "tract", **fields}
        replace(self.folder / "config", json.dumps({"revision": self.revision, "models": [model]}))
        return self if self.server else self.start()

    def served(self) -> dict:
        return self.server.serving(self.revision).status["serving"]["models"][0]

    def failure(self) -> str:
        return "{reason}: {message}".format(**self.server.failure(self.revision))

    def version(self) -> float:
        return self.server.infer(
            "m", {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
        ).data[0]

    def all_that_it_shows(self) -> str:
        pages = [self.server.ask(page, status=True).body.decode() for page in ("/status", "/metrics")]
        return "\n".join([self.server.log, *pages])

    def entries(self) -> set[str]:
        return {entry.name for entry in self.cache.glob("entries/*")}
