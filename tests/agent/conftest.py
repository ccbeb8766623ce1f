"""Runs the agent against a stand-in for the API server, which can send what only a later release's would."""

import json
import os
import queue
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.serving import until


class Node:
    """An agent's folders, its API server, and the status port of its pods."""

    def __init__(self, folder, stack: ExitStack):
        self.folder, self.stack = folder, stack
        self.replicas, self.reports, self.events, self.lists = {}, {}, queue.Queue(), 0
        (folder / "manifests").mkdir()
        node = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path == "/status":
                    self.answer({"identity": "pod", "serving": {"revision": "r1"}})
                elif "watch=true" in self.path:
                    self.watch()
                else:
                    node.lists += 1
                    self.answer({"metadata": {"resourceVersion": "1"}, "items": list(node.replicas.values())})

            def do_PATCH(self):
                server = self.path.split("/")[-2].removesuffix(".n1")
                patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                node.reports[server] = patch["status"]["agent"]
                self.answer(node.replicas[server])

            def answer(self, document):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            def watch(self):
                self.send_response(200)
                self.end_headers()
                with suppress(ConnectionError):
                    while event := node.events.get():
                        self.wfile.write(json.dumps(event).encode() + b"\n")
                        if event["type"] == "ERROR":
                            return

            def log_message(self, *_):
                pass

        api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(api.shutdown)
        stack.callback(self.events.put, None)
        self.host_port = api.server_port - 1
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{api.server_port}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def spec(self, server="demo") -> dict:
        return {
            "server": server,
            "node": "n1",
            "placed": True,
            "traffic": True,
            "staticPod": {"mode": "StaticPod", "image": "modelet:1", "hostPort": self.host_port},
            "config": {"revision": "r1", "models": [{"name": "m", "uri": "https://models.test/m.onnx"}]},
            "peers": {"revision": "r1"},
        }

    def assign(self, spec, **more):
        server = spec["server"]
        owner = {"apiVersion": "modelet.dev/v1alpha1", "kind": "ModelServer", "name": server, "uid": "uid-1"}
        metadata = {"name": f"{server}.n1", "namespace": "edge", "resourceVersion": "1"}
        self.replicas[server] = {"metadata": metadata | {"ownerReferences": [owner]}, "spec": spec} | more
        if self.lists:
            self.events.put({"type": "MODIFIED", "object": self.replicas[server]})

    def start(self):
        flags = "--node=n1 --server-image=modelet:1 --static-namespace=edge --static-port-max=65535"
        flags += (
            " --manifest-dir=manifests --state-dir=state --run-dir=run --cache-limit=1Gi --start-timeout=1h"
        )
        flags = flags.replace("-dir=", f"-dir={self.folder}/")
        log = self.stack.enter_context((self.folder / "log").open("w"))
        environment = {"KUBECONFIG": str(self.folder / "kubeconfig")}
        agent = subprocess.Popen(
            [os.environ["MODELET"], "agent", *flags.split()], env=environment, stderr=log
        )
        self.stack.callback(agent.wait)
        self.stack.callback(agent.kill)

    def report(self, server="demo") -> dict:
        return until(lambda: self.reports.get(server), f"a report on {server}")

    def read(self, path) -> str:
        return (self.folder / path).read_text()


@pytest.fixture
def node(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("the agent needs root, to give a cache folder to the server's user")
    with ExitStack() as stack:
        yield Node(tmp_path, stack)
