"""A real registry, and the real programs that fill it."""

import base64
import hashlib
import json
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from lab import eventually
from support.programs import program

USER, PASSWORD = "ann", "correct-horse"
BCRYPT_OF_PASSWORD = "$2b$04$3RY5bRlqD/vu2LO8buw.n.WwfEdeuRayJTU6qTJAieFrC7WUE1Zda"


def free_port(host: str = "127.0.0.1") -> int:
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(host: str, port: int, process: subprocess.Popen) -> None:
    def is_open():
        if process.poll() is not None:
            raise RuntimeError(f"{process.args} ended with {process.returncode}")
        socket.create_connection((host, port)).close()
        return True

    eventually(is_open, f"{process.args[0]} to listen", timeout=120)


def run(name: str, *arguments, **options) -> bytes:
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Certificate:
    """For `names` such as "IP:127.0.0.1". With no issuer it is an authority, signed by itself."""

    def __init__(self, stem: Path, names: str = "", issuer: "Certificate | None" = None, key: str = "ec"):
        self.crt, self.key = stem.with_suffix(".crt"), stem.with_suffix(".key")
        command = ["req", "-x509", "-nodes", "-subj", f"/CN={stem.name}", "-newkey", key]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256"] if key == "ec" else []
        command += ["-addext", f"subjectAltName={names}"] if names else []
        if issuer:
            command += ["-CA", issuer.crt, "-CAkey", issuer.key, "-addext", "basicConstraints=CA:FALSE"]
        run("openssl", *command, "-keyout", self.key, "-out", self.crt)


class Registry:
    """With TLS from a private CA, unless `plain`. It wants USER's password, or else what `auth` says."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", plain: bool = False, auth: dict | None = None):
        self.folder, self.host, self.port = folder, host, free_port(host)
        self.address = f"{host}:{self.port}"
        self.authority = Certificate(folder / "ca")
        self._plain = plain
        self._process = None
        own = Certificate(folder / "server", f"IP:{host}", self.authority)
        (folder / "htpasswd").write_text(f"{USER}:{BCRYPT_OF_PASSWORD}\n")
        tls = {} if plain else {"tls": {"certificate": str(own.crt), "key": str(own.key)}}
        config = {
            "version": "0.1",
            "log": {"formatter": "json", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.address, **tls},
            "auth": auth or {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
        }
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "login.json").write_text(self.login())

    def __enter__(self):
        with open(self.folder / "log", "a") as log:
            command = [program("docker-registry"), "serve", self.folder / "config.json"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for_port(self.host, self.port, self._process)
        return self

    def __exit__(self, *_):
        self.off()

    def off(self) -> None:
        self._process.kill()
        self._process.wait()

    def login(self, password: str = PASSWORD) -> str:
        """What `docker login` writes."""
        pair = base64.b64encode(f"{USER}:{password}".encode()).decode()
        return json.dumps({"auths": {self.address: {"auth": pair}}})

    def secret(self) -> dict[str, str]:
        return {".dockerconfigjson": self.login(), "ca.crt": self.authority.crt.read_text()}

    def push(self, name: str, folder: Path, *arguments) -> str:
        """`oras push` from `folder`. Returns the address."""
        self.oras("push", f"{self.address}/{name}", *arguments, cwd=folder)
        return f"oci://{self.address}/{name}"

    def oras(self, *arguments, **options) -> str:
        transport = ["--plain-http"] if self._plain else ["--ca-file", self.authority.crt]
        login = ["--registry-config", self.folder / "login.json"]
        return run("oras", *arguments, *transport, *login, **options).decode().strip()

    def copy(self, image: str, name: str, *arguments) -> str:
        """`skopeo copy`. Returns the address."""
        trust = self.folder / "trust"
        trust.mkdir(exist_ok=True)
        (trust / "ca.crt").write_bytes(self.authority.crt.read_bytes())
        options = ["--dest-cert-dir", trust, "--dest-authfile", self.folder / "login.json", *arguments]
        run("skopeo", "--insecure-policy", "copy", *options, image, f"docker://{self.address}/{name}")
        return f"oci://{self.address}/{name}"

    def blob_file(self, content: bytes) -> Path:
        digest = hashlib.sha256(content).hexdigest()
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"

    def downloads(self, blob: bytes | str) -> int:
        """How often it has sent the blob with that content or digest, or a part of it."""
        digest = blob if isinstance(blob, str) else f"sha256:{hashlib.sha256(blob).hexdigest()}"
        count = 0
        for line in (self.folder / "log").read_text().splitlines():
            with suppress(json.JSONDecodeError):
                entry = json.loads(line)
                is_sent = entry.get("http.response.status") in (200, 206)
                is_get = entry.get("http.request.method") == "GET"
                count += is_sent and is_get and entry["http.request.uri"].endswith(f"/blobs/{digest}")
        return count
