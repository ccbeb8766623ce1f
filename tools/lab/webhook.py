"""Admission webhooks that the cluster's API server calls."""

import base64
import json
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lab.cluster import CLIENT_IP, Json, run
from lab.resources import Namespace
from lab.waiting import eventually

# Takes the object that is being written, and returns a JSON patch for it.
Mutation = Callable[[Json], list[Json]]


@dataclass
class Calls:
    """The operator's writes that reached a webhook, and those that it has let through."""

    received: int = 0
    answered: int = 0


@contextmanager
def webhook(
    namespace: Namespace,
    resources: list[str],
    delay: float = 0,
    mutation: Mutation = lambda _: [],
    labels: dict[str, str] | None = None,
) -> Iterator[Calls]:
    """Mutate every write of those resources in the namespace, and delay the operator's.

    With `labels`, only objects that have them are affected.
    """
    calls, in_force, ended = Calls(), threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            response = {"uid": request["uid"], "allowed": True}
            if request["dryRun"]:
                in_force.set()
            elif patch := mutation(request["object"]):
                response |= {"patchType": "JSONPatch", "patch": encoded(json.dumps(patch).encode())}
            if request["userInfo"]["username"].endswith(":modelet-operator"):
                calls.received += 1
                ended.wait(delay)
                calls.answered += 1
            body = json.dumps(review | {"response": response}).encode()
            with suppress(OSError):  # The caller may have given up.
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    context, certificate = self_signed()
    server = ThreadingHTTPServer((CLIENT_IP, 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    hook = {
        "name": "test.example.com",
        "clientConfig": {
            "url": f"https://{CLIENT_IP}:{server.server_port}",
            "caBundle": encoded(certificate),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "objectSelector": {"matchLabels": labels or {}},
        # The operator writes no service account, so one can show when the webhook is in force.
        "rules": [everything | {"resources": [*resources, "serviceaccounts"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "probe", "labels": labels}}

    def is_in_force() -> bool:
        namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(account))
        return in_force.is_set()

    try:
        namespace.apply(kind | {"metadata": {"name": namespace.name}, "webhooks": [hook]})
        eventually(is_in_force, "the API server to call the webhook")
        yield calls
    finally:
        ended.set()
        namespace.kubectl("delete", kind["kind"], namespace.name, "--ignore-not-found")
        server.shutdown()
        server.server_close()


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def self_signed() -> tuple[ssl.SSLContext, bytes]:
    """A server's TLS context for the clients' address, and its certificate."""
    with tempfile.TemporaryDirectory() as folder:
        key, certificate = Path(folder, "key"), Path(folder, "certificate")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=webhook"
        run(*new.split(), "-addext", f"subjectAltName=IP:{CLIENT_IP}", "-keyout", key, "-out", certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context, certificate.read_bytes()
