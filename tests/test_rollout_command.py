"""`modelet rollout` as a kubectl plugin, against a stand-in for the API server that can lose races on demand.

tests/cluster/test_stages.py runs it against a real one.
"""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from support.programs import program

RELEASED = Path(__file__).parent / "released/resources/settled-daemon.yaml"


class Api:
    """Holds one ModelServer in the namespace `plant`, whose spec has moved on from its settled revision."""

    def __init__(self):
        self.server = next(yaml.safe_load_all(RELEASED.read_text()))
        self.good_models, status = self.server["spec"]["models"], self.server["status"]
        self.good = status["servingRevision"]
        self.server["metadata"] |= {"name": "demo", "resourceVersion": "1"}
        self.server["spec"]["models"] = [{"name": "m", "uri": "https://models.test/bad.onnx"}]
        entry = {"revision": self.good, "outcome": "Settled", "started": "2027-01-01T10:00:00.000000Z"}
        status["rollout"]["history"] = [entry]
        reload = self.server["metadata"]["annotations"].pop("modelet.dev/reload")
        self.kept = json.dumps(
            {"specs": [{"revision": self.good, "models": self.good_models, "reload": reload}]}
        )
        self.patches = []
        # Each is called just before a patch arrives, as another writer.
        self.races = []

    def get(self, path):
        if "/namespaces/plant/modelservers?" in path:
            return 200, {"metadata": {}, "items": [self.server] if path.endswith("demo") else []}
        if path.endswith("/namespaces/plant/configmaps/demo") and self.kept:
            return 200, {"metadata": {}, "data": {"history.json": self.kept}}
        return failure(403, "Forbidden")

    def patch(self, patch):
        metadata = self.server["metadata"]
        if self.races:
            self.races.pop()()
            metadata["resourceVersion"] += "0"
        if patch["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
            return failure(409, "Conflict")
        self.patches.append(patch)
        return 200, self.server


def failure(code, reason):
    return code, {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}


@pytest.fixture
def api():
    return Api()


@pytest.fixture
def rollout(api, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(*api.get(self.path))

        def do_PATCH(self):
            self.answer(*api.patch(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def answer(self, code, document):
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    def run(*arguments):
        command = [program("kubectl"), "modelet", "rollout", *arguments, "--context=lab", "-n", "plant"]
        environment = {"KUBECONFIG": str(tmp_path / "kubeconfig"), "PATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    (tmp_path / "kubectl-modelet").symlink_to(Path(os.environ["MODELET"]).absolute())
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        kubeconfig = {
            "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        yield run
        server.shutdown()


def test_undo_tries_again_after_a_write_of_the_status(api, rollout):
    api.races = [lambda: api.server["status"].update(message="later")] * 2
    done = rollout("undo", "demo")
    assert done.returncode == 0 and "GitOps" in done.stdout, done.stderr
    [patch] = api.patches
    assert patch["spec"] == {"models": api.good_models}
    assert patch["metadata"]["annotations"] == {
        "modelet.dev/reload": "1",
        "modelet.dev/undo": f"{api.good}/{api.good}",
        "modelet.dev/promote": None,
    }


def test_undo_gives_way_to_an_edit_of_the_spec(api, rollout):
    api.races = [lambda: api.server["spec"]["models"][0].update(uri="https://models.test/mended.onnx")]
    done = rollout("undo", "demo")
    assert (done.returncode, api.patches) == (1, []) and "changed meanwhile" in done.stderr


def test_history_does_without_the_config_map(api, rollout):
    assert api.good_models[0]["uri"].split("?")[0] in rollout("history", "demo").stdout
    api.kept = None
    done = rollout("history", "demo")
    assert done.stdout.startswith(f"{api.good}  Settled (current)")
    assert done.returncode == 0 and "warning: cannot read the ConfigMap" in done.stderr


@pytest.mark.parametrize(
    "arguments, clue",
    [
        ("history other", "there is no ModelServer other in the namespace plant"),
        ("promote demo", "the operator has not seen the latest spec"),
        ("undo demo --to zz", 'no recent revision starts with "zz"'),
    ],
)
def test_mistakes(api, rollout, arguments, clue):
    done = rollout(*arguments.split())
    assert (done.returncode, api.patches) == (1, []) and clue in done.stderr, done.stderr
